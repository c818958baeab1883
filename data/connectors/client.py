"""The HTTP client that all connectors share: logins, retries, rate limits and paging."""

from __future__ import annotations

import json
import logging
import threading
import time
from base64 import b64encode
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from email.utils import mktime_tz, parsedate_tz
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from cbr.data.errors import InputError
from cbr.data.infer.zones import SECOND
from cbr.data.network.addresses import mask_secrets
from cbr.data.network.logins import Credentials
from cbr.data.network.web import get_retry_after_s, open_client
from cbr.data.text import error_text, sanitize

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")
U = TypeVar("U")
Parameters = Mapping[str, Any]

TIMEOUT_S = 60
FIRST_PAUSE_S = 0.5  # it doubles with each further failure
ATTEMPTS = 6
THROTTLED_ATTEMPTS = 20
MAX_WAIT_S = 300  # a longer wait ends the fetch, which can be resumed
PARALLEL_REQUESTS = 4
_ANNOUNCED_WAIT_S = 5
_RENEW_BEFORE_S = 30
_TRANSIENT = (408, 500, 502, 503, 504)


class ApiError(InputError):
    """A request has failed for good.

    Attributes:
        status: The HTTP status, or 0 if there was no answer.
        wait_s: How long the server wants to be left alone.
    """

    def __init__(self, message: str, status: int = 0, wait_s: float = 0.0) -> None:
        super().__init__(message)
        self.status, self.wait_s = status, wait_s


class LoginScheme(NamedTuple):
    """How a system takes credentials.

    Attributes:
        example: What `CBR_FOLLOW_LOGIN` looks like, for messages.
        token_header: The header, and the text before the value, for a token that is given alone.
        token_url: Where an OAuth client gets its tokens, as a URL or a path on the server.
        token_scope: The scope to ask for, if the system needs one.
        failure_header: A header, and its values that mean a failed login whatever the status.
    """

    example: str
    token_header: tuple[str, str] = ("Authorization", "Bearer ")
    token_url: str | None = None
    token_scope: str | None = None
    failure_header: tuple[str, Collection[str]] = ("", ())


class Reply(NamedTuple):
    """The JSON and the headers of an answer."""

    body: Any
    headers: Mapping[str, str]


class ApiClient:
    """Sends requests to one server. It follows no redirect, so the login goes nowhere else.

    Attributes:
        now_us: The server's time at its last answer. Our own clock may be wrong.
    """

    def __init__(self, url: str, credentials: Credentials, scheme: LoginScheme) -> None:
        self.url, self.now_us = url, time.time_ns() // 1000
        self._credentials, self._scheme = credentials, scheme
        self._secrets = credentials.secrets
        self._http = open_client(url, TIMEOUT_S)
        self._lock = threading.Lock()
        self._token: str | None = None
        self._renew_at_s = self._resume_at_s = 0.0
        self._has_connected = False

    def close(self) -> None:
        self._http.close()

    def get(self, path: str, parameters: Parameters | None = None) -> Any:
        """Return the JSON at a path below the server's address."""
        return self.request(path, parameters).body

    def find(
        self, path: str, parameters: Parameters | None = None, absent: Collection[int] = (403, 404)
    ) -> Any:
        """Return the JSON at a path, or None if the status says that it is absent or hidden."""
        try:
            return self.get(path, parameters)
        except ApiError as error:
            if error.status in absent:
                return None
            raise

    def pages(
        self,
        path: str,
        first: Parameters,
        find_next: Callable[[Reply, Parameters], Parameters | None],
        is_post: bool = False,
    ) -> Iterator[Reply]:
        """Yield each page. An empty or short page is not taken to be the last.

        Args:
            first: The parameters of the first request.
            find_next: Takes a page and its parameters. Returns those that change for the next
                page, with None for any to leave out, or else None after the last.
            is_post: Whether the parameters go in a JSON body, as some searches need.
        """
        parameters, asked = dict(first), set[str]()
        while True:
            asked.add(repr(parameters))
            reply = self.request(path, parameters, is_post)
            yield reply
            if (changes := find_next(reply, parameters)) is None:
                return
            parameters = {k: v for k, v in (parameters | dict(changes)).items() if v is not None}
            if repr(parameters) in asked:
                raise ApiError(f"the server keeps giving the same page of {path}")

    def map(self, read: Callable[[T], U], items: Iterable[T]) -> list[U]:
        """Call a function that sends requests on each item, for a few items at a time."""
        pool = ThreadPoolExecutor(PARALLEL_REQUESTS)
        try:
            return list(pool.map(read, items))
        finally:
            pool.shutdown(cancel_futures=True)

    def request(
        self, path: str, parameters: Parameters | None = None, is_post: bool = False
    ) -> Reply:
        """Send a request until it succeeds or fails for good. An OAuth token is renewed once."""
        method, content = ("POST", "json") if is_post else ("GET", "params")
        for may_renew in (bool(self._credentials.oauth), False):
            headers = self._login_headers()
            options = {"headers": headers, content: parameters}
            response, body = self._send(method, f"{self.url}/{path}", options)
            name, failures = self._scheme.failure_header
            reasons = {reason.strip() for reason in response.headers.get(name, "").split(",")}
            if response.status_code != 401 and reasons.isdisjoint(failures):
                break
            if not may_renew:
                raise self.login_error()
            self._discard_token(headers)
        if not response.is_success or body is None:
            raise ApiError(self._explain(path, response, body), response.status_code)
        return Reply(body, response.headers)

    def login_error(self) -> ApiError:
        """Return the error for a login that the server does not accept."""
        credentials, example = self._credentials, self._scheme.example
        if credentials.oauth:
            problem = "the server refuses the token of the OAuth client: check its scopes"
        elif credentials.login or credentials.headers:
            problem = f"the login is wrong or has expired; CBR_FOLLOW_LOGIN takes {example}"
        else:
            problem = f"it needs a login: set CBR_FOLLOW_LOGIN to {example}"
        return ApiError(problem, 401)

    def _send(self, method: str, url: str, options: dict[str, Any]) -> tuple[httpx.Response, Any]:
        """Return the response and its JSON, after any retries. All threads wait together."""
        import httpx

        failures = throttled = 0
        while True:
            time.sleep(max(0.0, self._resume_at_s - time.monotonic()))
            status, wait_s = 0, 0.0
            try:
                response = self._http.request(method, url, **options)
            except (httpx.InvalidURL, httpx.LocalProtocolError, UnicodeError):
                raise ApiError(
                    "the address or the login has a character that HTTP forbids"
                ) from None
            except httpx.HTTPError as error:
                problem = mask_secrets(f"cannot reach it: {error_text(error)}", self._secrets)
                if isinstance(error, httpx.ConnectError) and not self._has_connected:
                    raise ApiError(problem) from None
            else:
                self._note_answer(response)
                status, body = response.status_code, _parse_json(response)
                is_json = "json" in response.headers.get("Content-Type", "")
                is_cut_off = status == 200 and body is None and is_json
                if status not in (429, *_TRANSIENT) and not is_cut_off:
                    return response, body
                problem = (
                    "its answer is cut off" if is_cut_off else f"it answers with HTTP {status}"
                )
                wait_s = get_retry_after_s(response.headers)
            throttled, failures = throttled + (status == 429), failures + (status != 429)
            if wait_s > MAX_WAIT_S or throttled == THROTTLED_ATTEMPTS:
                when = f"in {wait_s / 60:.0f} minutes" if wait_s > MAX_WAIT_S else "later"
                raise ApiError(f"its rate limit is reached: try again {when}", status, wait_s)
            if failures == ATTEMPTS:
                raise ApiError(problem, status, wait_s)
            self._pause(wait_s or FIRST_PAUSE_S * 2 ** min(failures + throttled - 1, 6))

    def _pause(self, wait_s: float) -> None:
        with self._lock:
            resume_at_s = time.monotonic() + wait_s
            if resume_at_s - max(self._resume_at_s, time.monotonic()) > _ANNOUNCED_WAIT_S:
                logging.getLogger("cbr").info("waiting %.0f s for %s", wait_s, self.url)
            self._resume_at_s = max(self._resume_at_s, resume_at_s)

    def _note_answer(self, response: httpx.Response) -> None:
        date, self._has_connected = parsedate_tz(response.headers.get("Date")), True
        self.now_us = mktime_tz(date) * SECOND if date else time.time_ns() // 1000
        self._http.cookies.clear()  # a session would hide that the login has expired

    def _login_headers(self) -> dict[str, str]:
        credentials, headers = self._credentials, {"Accept": "application/json"}
        if credentials.oauth:
            headers["Authorization"] = f"Bearer {self._get_token(*credentials.oauth)}"
        elif credentials.login and credentials.login[1]:
            encoded = b64encode(":".join(credentials.login).encode()).decode()
            headers["Authorization"] = f"Basic {encoded}"
            self._add_secret(encoded)
        elif credentials.login:
            name, prefix = self._scheme.token_header
            headers[name] = prefix + credentials.login[0].strip()
        given = {name.lower() for name in credentials.headers}
        return {k: v for k, v in headers.items() if k.lower() not in given} | credentials.headers

    def _get_token(self, client_id: str, secret: str) -> str:
        """Return an access token, and get a new one shortly before the old one expires."""
        if self._token and time.monotonic() < self._renew_at_s:
            return self._token
        if not (url := self._scheme.token_url):
            raise ApiError("this system has no OAuth client credentials: use CBR_FOLLOW_LOGIN")
        form = {"grant_type": "client_credentials", "client_id": client_id, "client_secret": secret}
        url = url if "://" in url else f"{self.url}/{url}"
        form |= {"scope": self._scheme.token_scope} if self._scheme.token_scope else {}
        response, body = self._send("POST", url, {"data": form})
        if not (response.is_success and isinstance(body, dict) and body.get("access_token")):
            reason = self._find_reason(body) or f"HTTP {response.status_code}"
            raise ApiError(f"the OAuth client in CBR_FOLLOW_OAUTH is refused: {reason}", 401)
        lifetime_s = float(body.get("expires_in") or "inf")
        self._add_secret(token := str(body["access_token"]))
        self._renew_at_s = time.monotonic() + max(lifetime_s - _RENEW_BEFORE_S, lifetime_s / 2)
        self._token = token
        return token

    def _discard_token(self, used: Mapping[str, str]) -> None:
        if used.get("Authorization") == f"Bearer {self._token}":  # or another thread has renewed it
            self._token = None

    def _add_secret(self, secret: str) -> None:
        if secret not in self._secrets:
            self._secrets = [*self._credentials.secrets, *self._secrets[-2:], secret]

    def _explain(self, path: str, response: httpx.Response, body: Any) -> str:
        status, reason = response.status_code, self._find_reason(body)
        detail = f": {reason}" if reason else ""
        if response.next_request:
            host = response.next_request.url.host
            return f"it redirects to {sanitize(host)}: give the address that its API answers at"
        if status == 403:
            return f"the login has no permission for {path}{detail}"
        if status in (400, 422):
            return f"the server refuses the request{detail}"
        if status == 404 or response.is_success:
            return f"there is no API at {path}{detail}; give the address of the server, not a page"
        return f"it answers with HTTP {status} for {path}{detail}"

    def _find_reason(self, body: Any) -> str:
        return sanitize(mask_secrets(" ".join(_iter_messages(body)), self._secrets)[:300])


def _parse_json(response: httpx.Response) -> Any:
    try:
        return json.loads(response.content)
    except (ValueError, RecursionError):
        return None


def _iter_messages(body: Any) -> Iterator[str]:
    """Yield the texts in an error's JSON, which every system arranges in its own way."""
    if isinstance(body, str):
        yield body
    elif isinstance(body, dict | list):
        parts = [v for k, v in body.items() if k != "status"] if isinstance(body, dict) else body
        for part in parts:
            yield from _iter_messages(part)
