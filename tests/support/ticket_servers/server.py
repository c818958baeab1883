"""What all mocks share: HTTP, routing, logins and planned failures."""

import base64
import json
import re
import socket
import threading
import traceback
from collections import deque, namedtuple
from contextlib import suppress
from datetime import UTC, timedelta
from email.utils import format_datetime
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

Response = namedtuple("Response", "status body headers", defaults=[None])


class Request(namedtuple("Request", "method path query headers")):
    """A received request. The values of a repeated parameter are joined with commas."""

    body = None  # parsed from JSON or a form


class HttpError(Exception):
    """Raised with the arguments of the `Response` to send."""


def parse_query(text):
    return {name: ",".join(values) for name, values in parse_qs(text, True).items()}


def split_list(value):
    """Return the items of a parameter, which is a list or text with commas."""
    text = ",".join(map(str, value)) if isinstance(value, list) else value or ""
    return [item.strip() for item in text.split(",") if item.strip()]


def encode_base64(text):
    return base64.b64encode(text.encode()).decode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        with suppress(ConnectionError):  # tests kill their clients
            super().handle()
        self.server.connections.discard(self.connection)

    def answer(self):
        mock, url = self.server.mock, urlsplit(self.path)
        request = Request(self.command, unquote(url.path), parse_query(url.query), self.headers)
        if text := self.rfile.read(int(self.headers.get("Content-Length", 0))).decode():
            is_json = "json" in self.headers.get("Content-Type", "")
            with suppress(ValueError):
                request.body = json.loads(text) if is_json else parse_query(text)
        response = mock.respond(request)
        if response is None:
            self.close_connection = True
            return
        is_html = isinstance(response.body, str)
        content = (response.body if is_html else json.dumps(response.body)).encode()
        headers = {
            "Date": format_datetime(mock.desk.now.astimezone(UTC), usegmt=True),
            "Content-Type": f"{'text/html' if is_html else 'application/json'};charset=UTF-8",
            "Content-Length": len(content),
        } | (response.headers or {})
        lines = [f"HTTP/1.1 {response.status} {HTTPStatus(response.status).phrase}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        self.wfile.write("\r\n".join([*lines, "", ""]).encode() + content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *arguments):
        pass


class MockServer:
    """Serves a desk on a loopback port. Keywords set the attributes of the same name.

    Leaving the context fails the test if a client tried to write, or if the mock or its
    `before_request(request)` raised an exception.
    """

    scheme = login = query = token_path = None
    oauth = "client-id:client-secret-5150"
    routes = ()  # (methods, pattern of the path, name of the method that answers)
    before_request = None
    max_page = None
    index_lag = timedelta(0)

    def __init__(self, desk, **settings):
        self.desk = desk
        self.requests = []
        self.sla_records = {}
        self.errors = []
        self.forbidden = {}  # path fragment: whether the refusal is silent
        self._failures = deque()
        self._tokens = {}  # access token: its scope, or None once it has expired
        self._login_expired = False
        self._cache = {}
        for name, value in settings.items():
            assert hasattr(self, name), f"unknown setting: {name}"
            setattr(self, name, value)

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.mock, self._server.connections = self, set()
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.address = f"{self.scheme}+{self.url}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._server.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        assert not self.errors, "\n".join(self.errors)

    @property
    def authorization(self):
        """The Authorization header that `login` stands for."""
        return f"Basic {encode_base64(self.login)}" if ":" in self.login else f"Bearer {self.login}"

    def fail_next(self, *statuses):
        """Answer the next requests with these statuses. "drop" closes the connection."""
        self._failures.extend(statuses)

    def expire_login(self):
        """Reject the login, the OAuth client and its tokens until `restore_login`."""
        self._login_expired = True

    def restore_login(self):
        self._login_expired = False

    def expire_tokens(self):
        """Reject the OAuth access tokens issued so far."""
        self._tokens = dict.fromkeys(self._tokens)

    def forbid(self, path_fragment):
        self.forbidden[path_fragment] = False

    def respond(self, request):
        """Return the response to a request, or None to close the connection."""
        self.requests.append(request)
        try:
            if self.before_request:
                self.before_request(request)
            with self.desk.lock:
                return (
                    self._fail(self._failures.popleft()) if self._failures else self._route(request)
                )
        except HttpError as error:
            return Response(*error.args)
        except BaseException:  # pytest's own failures are not Exceptions
            self.errors.append(traceback.format_exc())
            return Response(500, "<html>The mock has failed</html>")

    def _fail(self, status):
        if status == "drop":
            return None
        if status == 429:
            return Response(429, self.error_body("Rate limit exceeded"), {"Retry-After": 0})
        return Response(status, f"<html><h1>{HTTPStatus(status).phrase}</h1></html>")

    def _route(self, request):
        if (request.method, request.path) == ("POST", self.token_path):
            return self._issue_token(request)
        for methods, pattern, name in self.routes:
            if request.method in methods and (match := re.fullmatch(pattern, request.path)):
                headers = self.authenticate(request, name) or {}
                if any(
                    part in request.path and not silent for part, silent in self.forbidden.items()
                ):
                    return Response(403, self.error_body("You do not have permission"))
                try:
                    result = getattr(self, name)(request, *match.groups())
                except HttpError as error:
                    result = Response(*error.args)
                result = result if isinstance(result, Response) else Response(200, result)
                return result._replace(headers=headers | (result.headers or {}))
        if self.is_write(request):
            self.errors.append(f"A client tried to write: {request.method} {request.path}")
            return Response(405, self.error_body("Method not allowed"))
        return self.unknown_path(request)

    def _issue_token(self, request):
        form = request.body or {}
        in_body = f"{form.get('client_id')}:{form.get('client_secret')}" == self.oauth
        in_header = request.headers.get("Authorization") == f"Basic {encode_base64(self.oauth)}"
        if form.get("grant_type") != "client_credentials":
            return Response(400, {"error": "unsupported_grant_type"})
        if self._login_expired or not (in_body or in_header):
            return Response(401, {"error": "invalid_client"})
        token = f"access-token-{len(self._tokens) + 1}"
        self._tokens[token] = scope = form.get("scope", "")
        body = {"access_token": token, "token_type": "bearer", "expires_in": 1800, "scope": scope}
        return Response(200, body)

    def has_login(self, request):
        return (
            not self._login_expired and request.headers.get("Authorization") == self.authorization
        )

    def token_scope(self, request):
        """Return the scope of the request's access token, or None if it has no valid one."""
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        return (
            self._tokens.get(token)
            if scheme.lower() == "bearer" and not self._login_expired
            else None
        )

    def authenticate(self, request, route):
        """Refuse a request that lacks a login. May return headers for the response."""
        raise NotImplementedError

    def error_body(self, message):
        raise NotImplementedError

    def is_write(self, request):
        return request.method != "GET"

    def unknown_path(self, request):
        return Response(404, "<html><h1>Not Found</h1></html>")

    def error(self, status, message):
        return HttpError(status, self.error_body(message))

    def integer(self, parameters, name, default):
        value = parameters.get(name, default)
        if not str(value).isdecimal():
            raise self.error(400, f"Invalid value for {name}: {value}")
        return int(value)

    def page_size(self, parameters, name, default, limit):
        return min(self.integer(parameters, name, default), limit, self.max_page or limit)

    def encode_cursor(self, position):
        return encode_base64(json.dumps(position))

    def decode_cursor(self, cursor):
        try:
            return tuple(json.loads(base64.b64decode(cursor, validate=True)))
        except (ValueError, TypeError):
            raise self.error(400, "The page token is invalid or has expired") from None

    def cached(self, name, key, compute):
        """Return `compute()`, reusing the last result while the key and the desk are unchanged."""
        key = (self.desk.revision, key)
        if name not in self._cache or self._cache[name][0] != key:
            self._cache[name] = (key, compute())
        return self._cache[name][1]
