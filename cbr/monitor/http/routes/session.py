"""Routes for signing in to the dashboard, and out again."""

from typing import Any

from fastapi import APIRouter, HTTPException, Request
from pydantic import BaseModel, ConfigDict, Field

from cbr.data.errors import InputError
from cbr.monitor.http import schemas
from cbr.monitor.http.dependencies import Body, Json, describe_body, parse_body
from cbr.monitor.http.middleware import MAX_NAME
from cbr.monitor.http.schemas import WITH_BODY, describe_errors
from cbr.monitor.http.sessions import LIFETIME_S, Access, Sessions

router = APIRouter()
_OPEN: dict[str, Any] = {"security": [{}]}  # no token is needed in the header


class SignInRequest(BaseModel):
    """One of the monitor's tokens, and the name to record with notes and acknowledgements."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)
    token: str = Field(max_length=10_000)
    name: str = Field("", max_length=MAX_NAME)


@router.get("/session", response_model=schemas.SessionState, openapi_extra=_OPEN)
async def get_session(request: Request) -> Json:
    """Say who is asking, and whether she may read, write, or neither."""
    state = request.state
    return _describe(request, state.access, state.user, bool(state.cookie))


@router.post(
    "/session",
    response_model=schemas.SessionState,
    responses=describe_errors(*WITH_BODY),
    openapi_extra=_OPEN | describe_body(SignInRequest),
)
def sign_in(request: Request, body: Body) -> Json:
    """Exchange a token for a cookie, which serves all tabs of a browser for 30 days."""
    sessions: Sessions = request.app.state.sessions
    given = parse_body(SignInRequest, body)
    if not request.app.state.monitor.options.token:
        raise InputError("this monitor has no token, so nobody needs to sign in")
    if not (access := sessions.check_token(given.token.encode())):
        raise HTTPException(401, "that token is wrong", {"WWW-Authenticate": "Bearer"})
    name = " ".join(given.name.split())
    if access == "write" and not (name or request.state.proxy_user):
        raise InputError("give your name, which is recorded with notes and acknowledgements")
    cookie = sessions.start(access, name, replaces=request.state.cookie)
    response = _describe(request, access, name, True)
    _set_cookie(request, response, cookie, LIFETIME_S)
    return response


@router.delete("/session", response_model=schemas.SessionState, openapi_extra=_OPEN)
def sign_out(request: Request) -> Json:
    """End the session, so that its cookie is no longer accepted from anyone."""
    if request.state.cookie:
        request.app.state.sessions.end(request.state.cookie)
    response = _describe(request, None, None, False)
    _set_cookie(request, response, "", 0)
    return response


def _describe(request: Request, access: Access | None, name: str | None, signed_in: bool) -> Json:
    name = request.state.proxy_user or name or None
    return Json({"access": access, "name": name, "signed_in": signed_in})


def _set_cookie(request: Request, response: Json, value: str, lifetime_s: int) -> None:
    # Behind a proxy that handles TLS, only the browser's `Origin` may show it.
    origin = request.headers.get("origin", "").lower()
    response.set_cookie(
        request.app.state.sessions.cookie_name,
        value,
        max_age=lifetime_s,
        secure=request.scope["scheme"] == "https" or origin.startswith("https:"),
        httponly=True,
        samesite="strict",
    )
