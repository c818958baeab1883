"""What the routes share: request bodies, query parameters, JSON responses and error handling."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterator, Collection
from dataclasses import replace
from email.message import Message
from typing import Annotated, Any, TypeVar

from fastapi import Depends, HTTPException, Query, Request, Response
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect

from cbr.data.errors import InputError, Option, to_flag
from cbr.data.infer.mapping.headers import OptionsWithMemory
from cbr.data.options import ReadOptions
from cbr.data.text import quote_text, suggest_name, to_json
from cbr.db.file import BusyError, DamagedError
from cbr.db.writer import StorageError
from cbr.monitor.monitor import Monitor
from cbr.monitor.sources.intake import BODY_BYTES, BacklogError
from cbr.retain.settings import informed_by
from cbr.service.options import find_help, list_parameters, text_type

from .middleware import MAX_NAME

M = TypeVar("M", bound=BaseModel)

TOTAL_BODY_BYTES = 32 * BODY_BYTES
STALL_S = 30.0
MAX_INTEGER = 2**62
# The query parameter that sets each option, for error messages.
_PARAMETERS = {
    role: f"{role}_column" for role in ("case", "activity", "time", "resource", "milestone")
}
_PARAMETERS |= {name: name for name in (
    "time_format", "time_unit", "timezone", "encoding", "at", "deadline", "measure", "k", "state",
    "delay", "note", "barred", "by", "window", "sla", "show", "where", "sort", "due_within",
    "within", "target", "period", "since", "until", "weeks", "staff", "arrivals",
)}  # fmt: skip

LOG_BODY = {
    "requestBody": {
        "required": True,
        "description": "Events as a JSON list, NDJSON, CSV, XES or MXML. The format is detected.",
        "content": {
            "application/json": {
                "schema": {"type": ["array", "object"], "items": {"type": "object"}},
                "example": [{"case": "T-1", "activity": "Open", "time": "2025-01-06T09:00:00Z"}],
            },
            **{
                kind: {"schema": {"type": "string"}}
                for kind in ("application/x-ndjson", "text/csv", "application/xml")
            },
        },
    }
}


class Json(Response):
    """A response that is encoded by `to_json`, without validation."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return to_json(content).encode()


def attachment(content: bytes, name: str, media_type: str) -> Response:
    """Return a response that a browser saves as a file with this name."""
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, headers=headers, media_type=media_type)


def describe_body(model: type[BaseModel]) -> dict[str, Any]:
    """Describe a JSON body that a route reads with `parse_body`."""
    return {"requestBody": {"content": {"application/json": {"schema": model.model_json_schema()}}}}


def parse_body(model: type[M], body: bytes) -> M:
    """Parse a JSON body, whatever its declared media type."""
    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{', '.join(map(str, first['loc'])) or 'body'}: {first['msg']}") from None


async def _get_author(
    request: Request,
    by: Annotated[str | None, Query(max_length=MAX_NAME, description="Who does this.")] = None,
) -> str | None:
    """Return the name to record with a change, from the most reliable source that has one."""
    address = request.client.host if request.client else None
    return request.state.proxy_user or request.state.user or by or address


async def _get_monitor(request: Request) -> Monitor:
    monitor: Monitor = request.app.state.monitor
    monitor.shared.check()
    return monitor


async def _read_body(request: Request) -> AsyncIterator[bytes]:
    """Read the request's body, within the limits for one request and for all at once."""
    state, data = request.app.state, bytearray()
    too_large = HTTPException(413, f"a body is limited to {BODY_BYTES >> 20} MB; send it in parts")
    if int(request.headers.get("content-length", 0)) > BODY_BYTES:
        raise too_large
    parts = request.stream()
    try:  # Only bytes that have arrived are counted, so a stalled upload blocks no other.
        while part := await asyncio.wait_for(anext(parts, b""), STALL_S):
            data += part
            state.body_bytes += len(part)
            if len(data) > BODY_BYTES:
                raise too_large
            if state.body_bytes > TOTAL_BODY_BYTES:
                raise BacklogError("too many bodies are being read; try again shortly")
        yield bytes(data)
    except (TimeoutError, ClientDisconnect):
        headers = {"Connection": "close"}
        raise HTTPException(408, "the body stalled; send it again", headers) from None
    finally:
        state.body_bytes -= len(data)


MonitorDep = Annotated[Monitor, Depends(_get_monitor)]
Author = Annotated[str | None, Depends(_get_author)]
Body = Annotated[bytes, Depends(_read_body)]
Columns = Annotated[list[str] | None, Query()]
Limit = Annotated[int, Query(ge=0, le=100_000)]
Offset = Annotated[int, Query(ge=0, le=MAX_INTEGER)]
AlertId = Annotated[int | None, Query(ge=0, le=MAX_INTEGER)]
SlaName = Annotated[str | None, Query(description="The name of an SLA, or `all`.")]
Repeated = Annotated[list[str] | None, Query(description="May be repeated.")]
SearchText = Annotated[str, Query(max_length=500, description="Letter case is ignored.")]


def _parse_read_options(
    monitor: MonitorDep,
    request: Request,
    timezone: str | None = None,
    time_format: str | None = None,
    time_unit: str | None = None,
    encoding: str | None = None,
    case_column: str | None = None,
    activity_column: str | None = None,
    time_column: Columns = None,
    resource_column: str | None = None,
    milestone_column: Columns = None,
) -> OptionsWithMemory:
    """Return the options for reading a body. A request cannot set any that names a file or URL."""
    declared = Message()
    declared["Content-Type"] = request.headers.get("content-type", "")
    encoding = encoding or declared.get_content_charset()
    zone = timezone or monitor.options.reading.timezone
    options = ReadOptions(case_column, activity_column, time_column, resource_column, timezone=zone)
    options = replace(options, time_format=time_format, time_unit=time_unit, encoding=encoding)
    return informed_by(monitor.path, replace(options, milestone=milestone_column))


ReadingDep = Annotated[OptionsWithMemory, Depends(_parse_read_options)]


async def handle_input_error(_: Request, error: Exception) -> Response:
    """Turn an `InputError` into a response with the right status."""
    if isinstance(error, BacklogError | StorageError | BusyError | DamagedError):
        status = 429 if isinstance(error, BacklogError) else 503
        return Json({"detail": str(error)}, status, {"Retry-After": "1"})
    assert isinstance(error, InputError)
    return Json({"detail": error.message.spell(_to_parameter, ["skip_bad_rows"])}, 422)


def _to_parameter(option: Option) -> str:
    """Spell an option as a query parameter, or else as a flag of `cbr serve`."""
    if option.name not in _PARAMETERS:
        return to_flag(option)
    name, values = _PARAMETERS[option.name], option.value or ()
    values = (values,) if isinstance(values, str) else values
    return "&".join(f"{name}={value}" for value in values) or name


def query_options(keywords: type, names: Collection[str]) -> Any:
    """Return a dependency that reads these declared options from the query into a dictionary."""

    def collect(**values: object) -> dict[str, object]:
        return values

    parameters = []
    for parameter in list_parameters(keywords):
        if parameter.name in names and (described := find_help(parameter)):
            hint = Annotated[text_type(parameter) | None, Query(description=described.text)]  # type: ignore[valid-type]
            parameters.append(parameter.replace(annotation=hint))
    collect.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return Depends(collect)


async def check_parameters(request: Request) -> None:
    """Refuse an unknown query parameter, or several values for one that takes a single value."""
    if not request.query_params:
        return
    operations = request.app.openapi()["paths"].get(request.scope["route"].path_format, {})
    described = operations.get(request.method.lower(), {}).get("parameters", ())
    schemas = {entry["name"]: entry["schema"] for entry in described if entry["in"] == "query"}
    for name in request.query_params:
        if name not in schemas:
            hint = suggest_name(name, list(schemas))
            raise HTTPException(422, f"unknown parameter {quote_text(name)}{hint}")
        is_list = any(s.get("type") == "array" for s in schemas[name].get("anyOf", [schemas[name]]))
        if not is_list and len(set(request.query_params.getlist(name))) > 1:
            raise HTTPException(422, f"the parameter {quote_text(name)} takes one value")
