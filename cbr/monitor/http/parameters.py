"""Refuse query parameters that a route would ignore, before the route does anything."""

from __future__ import annotations

from fastapi import HTTPException, Request

from cbr.data.text import nearest_name, quoted


async def check_parameters(request: Request) -> None:
    """Answer 422 to an unknown parameter, and to several values for one that takes a single."""
    if not request.query_params:
        return
    operations = request.app.openapi()["paths"].get(request.scope["route"].path_format, {})
    described = operations.get(request.method.lower(), {}).get("parameters", ())
    schemas = {entry["name"]: entry["schema"] for entry in described if entry["in"] == "query"}
    for name in request.query_params:
        if name not in schemas:
            hint = nearest_name(name, list(schemas))
            raise HTTPException(422, f"unknown parameter {quoted(name)}{hint}")
        is_list = any(s.get("type") == "array" for s in schemas[name].get("anyOf", [schemas[name]]))
        if not is_list and len(set(request.query_params.getlist(name))) > 1:
            raise HTTPException(422, f"the parameter {quoted(name)} takes one value")
