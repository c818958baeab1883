"""A query parameter that a route does not know is passed over, and the answer says so."""

from __future__ import annotations

import json
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute

from cbr.data.text import nearest_name, quoted

from .bodies import Json

_MOST = 5


class WarningRoute(APIRoute):
    """It warns in the header `X-CBR-Warning`, and in `warnings` where the answer is an object."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def warned(request: Request) -> Response:
            response = await handle(request)
            if not request.query_params:
                return response
            described = request.app.openapi()["paths"][self.path_format][request.method.lower()]
            known = [one["name"] for one in described.get("parameters", ()) if one["in"] == "query"]
            warnings = [
                f"the unknown parameter {quoted(name)} was passed over{nearest_name(name, known)}"
                for name in [name for name in request.query_params if name not in known][:_MOST]
            ]
            if warnings and isinstance(response, Json) and response.body[:1] == b"{":
                said = json.loads(bytes(response.body))
                said["warnings"] = [*said.get("warnings", ()), *warnings]
                response = Json(said, response.status_code)
            for warning in warnings:
                response.headers.append(
                    "X-CBR-Warning", warning.encode("ascii", "backslashreplace").decode()
                )
            return response

        return warned
