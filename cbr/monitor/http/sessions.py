"""Keep track of who is signed in to the dashboard.

A cookie holds only a random number. The base stores its hash, so a session outlasts a restart,
together with a slow hash of the token, so a session ends when that token changes.
"""

from __future__ import annotations

import hashlib
import hmac
import secrets
import threading
from collections.abc import Collection
from contextlib import suppress
from typing import Literal

from cbr.data.infer.zones import SECOND
from cbr.db.sessions import Session, add_session, read_sessions, remove_sessions
from cbr.db.writer import SharedWriter, StorageError
from cbr.monitor.options import MonitorOptions
from cbr.sla.clock import now_us

Access = Literal["read", "write"]
LIFETIME_S = 30 * 86_400
MAX_SESSIONS = 2000  # for each token; beyond that, the oldest end
_SALT = "monitor:session_salt"
_HASH_ROUNDS = 100_000


class Sessions:
    """A monitor's sessions. They are kept in memory too, so that checking one reads no file."""

    def __init__(self, shared: SharedWriter, options: MonitorOptions) -> None:
        self._shared, self._lock = shared, threading.Lock()
        tokens: dict[Access, str | None] = {"write": options.token, "read": options.read_token}
        self._tokens = {access: token.encode() for access, token in tokens.items() if token}
        # Browsers send a cookie to every port of a host, so each base needs a name of its own.
        self.cookie_name = f"cbr_{hashlib.sha256(bytes(shared.path.resolve())).hexdigest()[:12]}"
        with shared.reading() as snapshot:
            self._salt: str = snapshot.get_setting(_SALT) or secrets.token_hex(16)
            self._sessions = read_sessions(snapshot.connection)
        self._token_hashes = {
            access: hashlib.pbkdf2_hmac("sha256", token, self._salt.encode(), _HASH_ROUNDS)
            for access, token in self._tokens.items()
        }
        if ended := self._list_ended():
            with suppress(StorageError):  # they are refused anyway, and the next change tries again
                self._change(ended)

    def check_token(self, given: bytes) -> Access | None:
        """Return what a token allows, or None if it is wrong."""
        matches = (x for x, token in self._tokens.items() if hmac.compare_digest(given, token))
        return next(matches, None)

    def find(self, cookie: str) -> tuple[Access, str] | None:
        """Return what a cookie allows and whose it is, or None if its session has ended."""
        session = self._sessions.get(_hash_cookie(cookie))
        return (access, session.name) if session and (access := self._get_access(session)) else None

    def start(self, access: Access, name: str, replaces: str | None) -> str:
        """Start a session in place of the browser's earlier one, and return its cookie."""
        cookie, token_hash = secrets.token_urlsafe(32), self._token_hashes[access]
        session = Session(token_hash, name, now_us() + LIFETIME_S * SECOND)
        with self._lock:
            others = [key for key, x in self._sessions.items() if x.token_hash == token_hash]
            others.sort(key=lambda key: -self._sessions[key].expires_us)
            ended = [*self._list_ended(), *others[MAX_SESSIONS - 1 :], _hash_cookie(replaces or "")]
            self._change(ended, {_hash_cookie(cookie): session})
        return cookie

    def end(self, cookie: str) -> None:
        with self._lock:
            self._change([_hash_cookie(cookie)])

    def _get_access(self, session: Session) -> Access | None:
        if session.expires_us <= now_us():
            return None
        return next((x for x, at in self._token_hashes.items() if at == session.token_hash), None)

    def _list_ended(self) -> list[bytes]:
        return [key for key, session in self._sessions.items() if not self._get_access(session)]

    def _change(self, ended: Collection[bytes], new: dict[bytes, Session] | None = None) -> None:
        """Remove and add sessions in the base, and only then in memory."""
        with self._shared.writing() as writer:
            writer.set_setting(_SALT, self._salt)
            remove_sessions(writer.connection, ended)
            for key, session in (new or {}).items():
                add_session(writer.connection, key, session)
        kept = self._sessions.keys() - set(ended)
        self._sessions = {key: self._sessions[key] for key in kept} | (new or {})


def _hash_cookie(cookie: str) -> bytes:
    return hashlib.sha256(cookie.encode()).digest()
