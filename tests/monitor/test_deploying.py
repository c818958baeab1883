"""What a monitor needs in production: tokens, TLS, logs, backups and a true description."""

import re
import ssl
from datetime import UTC, datetime

import httpx
import schemathesis
import trustme
from hypothesis import HealthCheck, Phase, given, settings
from making import exported, table
from monitoring import as_json, eventually, post, process, running
from schemathesis.specs.openapi import checks

import cbr

EVENTS = as_json([("x", "open", 400)])


def test_the_read_only_token_changes_nothing(desk):
    with running(desk, token="write", read_token="read") as client:
        client.headers["Authorization"] = "Bearer read"
        assert client.get("/cases").is_success and client.post("/classify", json=EVENTS).is_success
        changes = (
            client.post("/events", json=EVENTS),
            client.post("/alerts/1/ack"),
            client.patch("/cases/t0", json={"note": "x"}),
        )
        assert [answer.status_code for answer in changes] == [403] * 3


def test_tls_and_the_lines_of_the_log(desk, run, tmp_path):
    authority, pem = trustme.CA(), tmp_path / "server.pem"
    pem.write_text("junk")
    assert "--tls-cert" in run("serve", desk.path, "--port", 0, "--tls-cert", pem).err
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(pem)
    issued.private_key_pem.write_to_path(key := tmp_path / "key.pem")
    authority.configure_trust(trust := ssl.create_default_context())
    flags = "--tls-cert", pem, "--tls-key", key, "--backup-to", tmp_path / "backups"
    with process("serve", desk.path, *flags, "--token", "key") as (child, client):
        assert client.base_url.scheme == "https"
        url, body = client.base_url.join("/session"), {"token": "key", "name": "Ann"}
        signed_in = httpx.post(url, json=body, verify=trust, trust_env=False)
        assert "Secure" in signed_in.headers["set-cookie"]
        line = next(line for line in child.stderr if "backed up" in line)
    assert re.match(r"\d{4}-\d\d-\d\dT[\d:]{8}[+-][\d:]{5} INFO backed up", line)


def test_backups_are_rotated_and_retention_keeps_open_and_young_cases(desk, tmp_path):
    folder, log = tmp_path / "backups", tmp_path / "log.csv"
    folder.mkdir()
    for name in ("base-20200101T000000Z.db", "base-20210101T000000Z.db", "base-mine.db"):
        (folder / name).write_text("old")
    desk.load(table(("open one", "open", 0)))
    log.write_text(f"case,activity,time\nold,close,2024-01-01\nyoung,close,{datetime.now(UTC)}\n")
    options = {"backup_to": folder, "backup_keep": 2, "retain": "30d", "follow": (str(log),)}
    for _ in range(2):
        with running(desk, **options) as client:
            eventually(lambda: client.get("/healthz").json()["backed_up"] > "2022")
            eventually(lambda: client.get("/cases/young").is_success)
    older, newest, mine = sorted(folder.iterdir())
    assert (older.name, mine.name) == ("base-20210101T000000Z.db", "base-mine.db")
    assert sorted(exported(desk)) == ["open one", "young"]
    assert not cbr.CaseBase(newest).check() and "t0" not in exported(cbr.CaseBase(newest))


def test_every_answer_is_as_the_openapi_document_says(desk):
    wanted = [
        schemathesis.checks.not_a_server_error,
        checks.status_code_conformance,
        checks.content_type_conformance,
        checks.response_schema_conformance,
    ]
    with running(desk, token="key", alert_at=0.5) as client:
        client.headers["Authorization"] = "Bearer key"
        post(client, ("h", "open", 400, {"kind": "hard"}))
        document = client.get("/openapi.json").json()
        assert document["components"]["securitySchemes"]["bearer"]["scheme"] == "bearer"
        schema = schemathesis.openapi.from_dict(document)
        schema.validate()
        sending = {"base_url": str(client.base_url), "headers": {"Authorization": "Bearer key"}}
        for path, methods in document["paths"].items():
            for method in methods if path != "/stream" else ():
                operation = schema[path][method]
                known = {n: v for n, v in (("case", "h"), ("number", 2)) if f"{{{n}}}" in path}
                body = {"post": EVENTS, "patch": {"note": "x"}}.get(method)
                body = {"token": "key", "name": "Ann"} if path == "/session" else body
                takes_body = "requestBody" in methods[method]
                body = {"body": body, "media_type": "application/json"} if takes_body else {}
                query = {"target": "next"} if path == "/predict" else {}
                good = operation.Case(path_parameters=known, query=query, **body)
                described = methods[method]["responses"]["200"]["content"].values()
                assert all(one["schema"] for one in described), path
                assert good.call_and_validate(checks=wanted, **sending).status_code == 200

                @settings(
                    max_examples=10,
                    phases=[Phase.generate],
                    suppress_health_check=list(HealthCheck),
                )
                @given(operation.as_strategy())
                def fuzz(case):
                    case.call_and_validate(checks=wanted, **sending)

                fuzz()
