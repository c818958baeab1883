"""Declare a route's query parameters, and refuse those that it would ignore."""

from __future__ import annotations

import inspect
from collections.abc import Collection
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Query, Request

from cbr.data.text import quote_text, suggest_name
from cbr.service.options import find_help, list_parameters, text_type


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
