"""The routes' answers, beside the response models that `/openapi.json` publishes."""

import fastapi.routing
from monitoring import post, running

ROUTES = "/cases", "/cases/{case}", "/columns", "/search", "/outlook", "/alerts", "/healthz"
ROUTES += "/conformance", "/record", "/report", "/tickets", "/session"


def undeclared_fields(answer, schema, components):
    """Return the fields, at any depth, that no alternative of a schema names."""
    if "$ref" in schema:
        schema = components[schema["$ref"].rpartition("/")[2]]
    if "anyOf" in schema:
        kind = {dict: "object", list: "array"}.get(type(answer))
        options = [option for option in schema["anyOf"] if option.get("type", "object") == kind]
        results = [undeclared_fields(answer, option, components) for option in options]
        return min(results, key=len, default=set())
    if isinstance(answer, list) and "items" in schema:
        return set().union(*(undeclared_fields(row, schema["items"], components) for row in answer))
    if not isinstance(answer, dict) or "properties" not in schema:
        return set()
    declared = schema["properties"]
    inner = (undeclared_fields(answer.get(name), declared[name], components) for name in declared)
    return (answer.keys() - declared.keys()).union(*inner)


def test_the_schemas_name_every_field_of_the_answers(desk):
    with running(desk, alert_at=0.5) as client:
        post(client, ("h", "open", 400, {"kind": "hard"}))
        document = client.get("/openapi.json").json()
        for path in ROUTES:
            content = document["paths"][path]["get"]["responses"]["200"]["content"]
            answer = client.get(path.format(case="h")).raise_for_status().json()
            schema, components = content["application/json"]["schema"], document["components"]
            assert undeclared_fields(answer, schema, components["schemas"]) == set(), path


def test_answers_are_not_validated_row_by_row(desk, monkeypatch):
    monkeypatch.delattr(fastapi.routing, "serialize_response")  # which does the validation
    with running(desk) as client:
        post(client, ("h", "open", 400, {"kind": "hard"}))
        assert {client.get(path.format(case="h")).status_code for path in ROUTES} == {200}
