"""The public surface of the installed cbr, as lists of facts, found as a user would find them.

To record a release, with it on the path: python tests/release/surface.py > COMMIT.json
"""

import csv
import inspect
import io
import json
import os
import queue
import re
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import chdir, closing, contextmanager, redirect_stderr, redirect_stdout, suppress
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest import mock

import httpx
import pyarrow as pa
import sklearn  # noqa: F401 - loads the OpenMP that `collect` limits
from threadpoolctl import threadpool_limits

import cbr
from cbr.cli import main

# What a ** parameter stood for in 03c0f3d.
READING = (
    "case activity time resource lifecycle start_time timezone encoding time_format time_unit "
    "separator sheet table query case_attributes object_type skip_bad_rows rejects jobs"
)
RULES = "end reopen start quiet_after deadline bounds label ignore hours holidays timezone"
HIDDEN = {"reading": READING, "rules": RULES}
BUILT_BY_USERS = ("CaseBase", "SparkHistory")
PROTOCOLS = {"__len__", "__iter__", "__getitem__", "__enter__", "__exit__"}
KEYED_BY_DATA = {"features", "left_out", "steps", "break_even", "inputs", "outputs", "attributes"}
DOCUMENTED_COLUMNS = {"id", "start_us", "end_us", "status", "label", "corrected", "note", "barred"}
REQUIRES = " requires "
PATIENCE_S = 300
REPORTS = [
    "load desk.db log.csv --end Deliver --deadline 4d --ignore delay",
    "config desk.db",
    "info desk.db",
    "check desk.db",
    "backtest log.csv --end Deliver --queries 40",
    "evaluate --sizes 20 --queries 5 --backend cpu",
]
ROWS = [
    "classify desk.db",
    "discover log.csv",
    "discover log.csv --each-case --reference other.csv",
    "discover log.csv --by file --window 30d --reference other.csv",
]
OTHER = "case,activity,time\nx,New order,2024-01-01T09:00Z\nx,Lose,2024-01-01T10:00Z\n"


def broken(floor, found):
    """What would break a program written against `floor`: a fact gone, or a new demand."""
    faults = []
    for subject, facts in floor.items():
        now = set(found.get(subject, ()))
        faults += [f"{subject}: lost {f}" for f in facts if f not in now and REQUIRES not in f]
        faults += [
            f"{subject}: {fact}"
            for fact in sorted(now.difference(facts))
            if REQUIRES in fact and fact.partition(REQUIRES)[0] in facts
        ]
    return faults


def collect():
    # On so small a log, OpenMP's threads would mostly wait for each other.
    with tempfile.TemporaryDirectory() as folder, chdir(folder), threadpool_limits(1, "openmp"):
        cbr.generate("log.csv", 200, running=30)
        Path("other.csv").write_text(OTHER, encoding="utf-8")
        found = {**_commands(), **_exports(), **_outputs(), **_results(), **_monitor()}
        with closing(sqlite3.connect("desk.db")) as base:
            columns = {column[0] for column in base.execute("SELECT * FROM cases").description}
    found["table cases"] = columns & DOCUMENTED_COLUMNS
    return {subject: sorted(set(facts)) for subject, facts in found.items()}


def key_paths(value, path=""):
    """Like `.cases[].precedents[].vote`."""
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            inner = f"{path}.{'*' if path.rpartition('.')[2] in KEYED_BY_DATA else key}"
            yield inner
            yield from key_paths(item, inner)


def parameters(name, function):
    yield name
    listed = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, one in enumerate(listed):
        if one.kind == one.VAR_KEYWORD:
            hidden = HIDDEN.get(one.name, f"{READING} {RULES}")
            yield from (f"{name}({keyword}=)" for keyword in hidden.split())
        elif one.kind == one.VAR_POSITIONAL:
            yield f"{name}(* from {place})"
        else:
            if one.kind != one.KEYWORD_ONLY:
                yield f"{name}({place})"
            if one.kind != one.POSITIONAL_ONLY:
                yield f"{name}({one.name}=)"
            if one.kind == one.POSITIONAL_OR_KEYWORD:
                yield f"{name}({one.name} at {place})"
            if one.default is one.empty:
                yield f"{name}{REQUIRES}{one.name if one.kind == one.KEYWORD_ONLY else place}"


def _run(line):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    wide = mock.patch.dict(os.environ, COLUMNS="1000")
    with wide, redirect_stdout(out), redirect_stderr(err):
        try:
            main(line.split())
        except SystemExit as ended:
            assert not ended.code, f"cbr {line}: {err.buffer.getvalue().decode()}"
    return re.sub(r"\x1b\[[\d;]*m", "", out.buffer.getvalue().decode())


def _rows(page):
    """The rows of a help page: the title of the panel, whether it is required, and the text."""
    for title, body in re.findall(r"╭─ (\w+)(.*?)╰", page, re.S):
        for star, row in re.findall(r"^│ (\*?) *(\S.*?) *│$", body, re.M):
            yield title, bool(star), row


def _commands():
    names = [row.split()[0] for title, _, row in _rows(_run("--help")) if title == "Commands"]
    return {f"cbr {name}".strip(): list(_command(name)) for name in ["", *names]}


def _command(name):
    yield "command"
    page = _run(f"{name} --help")
    rows, usage = list(_rows(page)), re.search(r"\[OPTIONS\](.*)", page)[1].split()
    for place, (_, required, _) in enumerate(row for row in rows if row[0] == "Arguments"):
        yield f"argument {place}"
        yield from [f"argument {place} repeats"] * ("..." in usage[place])
        yield from [f"command{REQUIRES}argument {place}"] * required
    for _, required, row in rows:
        if spelled := re.match(r"((?:--?[\w-]+[, ]+)+)[<\[]?(\w+(?:\|\w+)+(?=[>\]]))?", row):
            flags = re.findall(r"[\w-]+", spelled[1])
            yield from flags
            yield from (f"{flags[0]} {one}" for one in (spelled[2] or "").split("|") if one)
            yield from (f"{flags[0]} from {one}" for one in re.findall(r"env var: (\w+)", row))
            yield from [f"command{REQUIRES}{flags[0]}"] * required


def _exports():
    return {f"cbr.{name}": list(_export(name, getattr(cbr, name))) for name in cbr.__all__}


def _export(name, thing):
    if not inspect.isclass(thing) or name in BUILT_BY_USERS:
        yield from parameters(name, thing)
    if inspect.isclass(thing):
        yield "class"
        built_in = [kind for kind in thing.__mro__ if kind.__module__ == "builtins"]
        yield from (f"is a {kind.__name__}" for kind in built_in[:-1])
        yield from getattr(thing, "__dataclass_fields__", ())
        yield from PROTOCOLS.intersection(dir(thing))
        for member in _public(thing) - _public(built_in[0]):
            value = getattr(thing, member)
            yield from parameters(member, value) if inspect.isfunction(value) else [member]


def _public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def _outputs():
    found = {}
    for line in [*REPORTS, *ROWS]:
        found[f"cbr {line} --format json"] = key_paths(json.loads(_run(f"{line} --format json")))
    for line in ROWS:
        found[f"cbr {line} --format csv"] = _header(_run(f"{line} --format csv"))
    explained = _run(f"classify desk.db --explain {_a_case()} --format json")
    found["cbr classify --explain --format json"] = key_paths(json.loads(explained))
    _run("export desk.db out.csv")
    found["columns of export"] = _header(Path("out.csv").read_text(encoding="utf-8-sig"))
    found["columns of generate"] = _header(Path("log.csv").read_text(encoding="utf-8-sig"))
    return found


def _header(text):
    return next(csv.reader(io.StringIO(text)))


def _a_case():
    """The youngest: with most of its way ahead, every part of its explanation is filled."""
    return max(cbr.CaseBase("desk.db").classify(), key=lambda verdict: verdict.started).case


def _results():
    """Attributes that only an instance has, and the columns of its tables."""
    base = cbr.CaseBase("desk.db")
    verdicts, found = base.classify(), cbr.discover("log.csv", by="file", window="30d")
    tables = {name: getattr(found, name) for name in _public(found)}
    tables = {name: table for name, table in tables.items() if isinstance(table, pa.Table)}
    return {
        "a CaseBase": _public(base),
        "a Verdicts": _public(verdicts),
        "a Discovery": _public(found),
        "Verdicts.to_arrow()": verdicts.to_arrow().column_names,
        "Discovery.relations": _public(found.relations) & found.to_dict()["relations"].keys(),
        "Discovery.conformance": _public(found.conformance) & found.to_dict()["conformance"].keys(),
        **{f"Discovery.{name}": table.column_names for name, table in tables.items()},
    }


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.posted.put((self.headers, body))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def _serving():
    """A client of `cbr serve`, and a queue of what its webhook posts."""
    Path("north.csv").write_text("case,activity,time\n", encoding="utf-8")
    with HTTPServer(("127.0.0.1", 0), _Hook) as hook:
        hook.posted = queue.Queue()
        threading.Thread(target=hook.serve_forever, args=(0.02,), daemon=True).start()
        line = "-m cbr serve desk.db --port 0 --clock events --alert-at 0.01 --follow north.csv"
        command = [sys.executable, *line.split(), f"--webhook=http://127.0.0.1:{hook.server_port}"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8") as process:
            try:
                urls = (re.search(r"http://127.0.0.1:\d+", said) for said in process.stderr)
                url = next(filter(None, urls))[0]
                with httpx.Client(base_url=url, timeout=PATIENCE_S) as client:
                    yield client, hook.posted
            finally:
                process.terminate()
                hook.shutdown()
                with suppress(subprocess.TimeoutExpired):
                    process.communicate(timeout=30)
                process.kill()


def _monitor():
    case, found = _a_case(), {}
    with _serving() as (client, posted):

        def ask(route, **request):
            method, path = route.replace("{case}", case).split()
            answer = client.request(method, path, **request).raise_for_status().json()
            found[f"answer to {route}"] = list(key_paths(answer))
            return answer

        def tell(*events):
            """Returns once the monitor has judged them."""
            rows = [{"case": c, "activity": a, "time": time} for c, a, time in events]
            ask("POST /events", json=rows)
            for _ in range(PATIENCE_S * 10):
                if ask("GET /healthz")["settled"]:
                    return
                time.sleep(0.1)
            raise TimeoutError("the monitor never settled")

        found["routes"] = list(_routes(client.get("/openapi.json").json()))
        found["routes"] += [f"GET {p}" for p in ("/", "/map") if client.get(p).is_success]
        deliveries = [posted.get(timeout=PATIENCE_S)]  # the digest
        board = ask("GET /cases")
        tell(("new", "New order", board["at"]))
        ask("GET /cases/{case}")
        ask("PATCH /cases/{case}", json={"note": "Called", "delay": "minor", "barred": False})
        ask("POST /classify", json=[{"case": "x", "activity": "New order", "time": board["at"]}])
        later = (datetime.fromisoformat(board["at"]) + timedelta(days=5)).isoformat()
        tell(*((one["case"], "Deliver", later) for one in board["cases"]))
        while (delivery := posted.get(timeout=PATIENCE_S))[1]["kind"] == "bottleneck":
            pass  # a later kind, which is about no case
        deliveries.append(delivery)
        for route in ("/alerts", "/record", "/conformance?by=delay&window=30d"):
            ask(f"GET {route}")
        ask("POST /alerts/1/ack")
        found["a refusal"] = key_paths(client.get("/cases/none").json())
        found["metrics"] = _metrics(client.get("/metrics").text)
        found |= _stream(client)
    found["webhook body"] = [path for _, body in deliveries for path in key_paths(body)]
    found["webhook headers"] = [h.lower() for h in deliveries[0][0] if "cbr" in h.lower()]
    return found


def _routes(openapi):
    for path, methods in openapi["paths"].items():
        for method, operation in methods.items():
            yield (route := f"{method.upper()} {re.sub('{.*?}', '{}', path)}")
            for one in operation.get("parameters", ()):
                if one["in"] != "path":
                    yield f"{route} {one['in']} {one['name']}"
                    yield from [f"{route}{REQUIRES}{one['name']}"] * one.get("required", False)


def _metrics(text):
    yield from re.findall(r"^# TYPE (cbr_\w+ \w+)", text, re.M)
    for name, labels in re.findall(r"^(cbr_\w+)(\{.*\})? ", text, re.M):
        yield name
        yield from (f"{name} by {label}" for label in re.findall(r'(\w+)="', labels))


def _stream(client):
    found, event = {}, {}
    with client.stream("GET", "/stream", headers={"Last-Event-ID": "1"}) as answer:
        for line in answer.iter_lines():
            if line:
                name, _, value = line.partition(":")
                event[name] = value.strip()
            elif "event" in event and json.loads(event["data"]).get("kind") == "bottleneck":
                event = {}  # a later kind, which is about no case
            elif "event" in event:
                paths = key_paths(json.loads(event["data"]))
                found[f"stream event {event['event']}"], event = [*filter(None, event), *paths], {}
                if {"stream event alert", "stream event verdicts"} <= found.keys():
                    break
    return found


if __name__ == "__main__":
    print(json.dumps(collect(), indent=1, sort_keys=True))
