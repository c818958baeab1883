"""Checks of requests and responses against Jira Cloud's OpenAPI specification."""

import json
import re
from functools import cache

import jsonschema_rs

from .jira_cloud import GATEWAY
from .server import split_list


@cache
def read_spec(path):
    return json.loads(path.read_bytes())


def parse_parameter(text, schema):
    """Convert a query parameter to its schema's type, or leave it for validation to reject."""
    if schema["type"] == "array":
        return [parse_parameter(item, schema["items"]) for item in split_list(text)]
    is_literal = schema["type"] != "string" and re.fullmatch(r"0|-?[1-9]\d*|true|false", text)
    return json.loads(text) if is_literal else text


class JiraSpec:
    """The specification in the folder that the `shared` fixture gives."""

    def __init__(self, shared):
        self.spec = read_spec(shared / "apis" / "jira-cloud-v3.openapi.json")
        self._validators = {}

    def validate_requests(self, requests):
        """Validate a mock's recorded requests, except those to APIs that have other specs."""
        for request in requests:
            if "/rest/api/3/" in request.path:
                self.validate_request(request.method, request.path, request.query, request.body)

    def validate_request(self, method, path, query, body=None):
        operation = self._find_operation(method, path)
        declared = [entry for entry in operation.get("parameters", []) if entry["in"] == "query"]
        schemas = {entry["name"]: entry["schema"] for entry in declared}
        for name, text in query.items():
            assert name in schemas, f"{method} {path} has no parameter {name}"
            self._validate(parse_parameter(str(text), schemas[name]), schemas[name])
        if "requestBody" in operation:
            self._validate(body, operation["requestBody"]["content"]["application/json"]["schema"])
        else:
            assert body is None, f"{method} {path} takes no body"

    def validate_response(self, method, path, status, body):
        responses = self._find_operation(method, path)["responses"]
        assert str(status) in responses, f"{method} {path} does not answer {status}"
        if (
            schema := responses[str(status)]
            .get("content", {})
            .get("application/json", {})
            .get("schema")
        ):
            self._validate(body, schema)

    def _find_operation(self, method, path):
        path, paths = path.removeprefix(GATEWAY), self.spec["paths"]
        template = path if path in paths else re.sub("/issue/[^/]+", "/issue/{issueIdOrKey}", path)
        assert method.lower() in paths.get(template, {}), f"{method} {path} is not in the spec"
        return paths[template][method.lower()]

    def _validate(self, value, schema):
        key = json.dumps(schema)
        if key not in self._validators:
            document = {
                "allOf": [schema],
                "components": {"schemas": self.spec["components"]["schemas"]},
            }
            # Jira's times, with offsets like +0100, are not in the format that the spec names.
            self._validators[key] = jsonschema_rs.Draft4Validator(document, validate_formats=False)
        errors = [
            f"{error.instance_path}: {error.message}"
            for error in self._validators[key].iter_errors(value)
        ]
        assert not errors, "\n".join(errors)
