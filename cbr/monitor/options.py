"""How a monitor runs. Each field is a flag of `cbr serve`."""

from __future__ import annotations

import ipaddress
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from cbr.data.errors import InputError, Option
from cbr.data.infer.zones import DAY
from cbr.data.options import ReadOptions
from cbr.data.text import quoted
from cbr.kernels.backends import Backend, require
from cbr.measures.registry import Choice
from cbr.retain.settings import id_prefix

from .channels.routes import Route
from .sources.specs import SourceSpec

_TICKET_URL = re.compile(r"(?i:https?)://[^/\\?#\s{}]+[/?#].*\{case\}.*")


@dataclass(frozen=True, repr=False)  # many fields hold secrets
class MonitorOptions:
    host: str = "127.0.0.1"
    port: int = 8000
    token: str | None = None
    allow_host: tuple[str, ...] = ()
    clock: str = "wall"
    alert_at: float = 0.8
    follow: tuple[str, ...] = ()
    poll_s: float = 2.0
    webhook_secret: str | None = None
    backend: Backend = "auto"
    reading: ReadOptions = field(default_factory=ReadOptions)
    notify: tuple[Route, ...] = ()  # with `--webhook`
    public_url: str | None = None
    cursor: str | None = None
    look_back_s: float = 300.0
    read_token: str | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    backup_to: Path | None = None
    backup_every_us: int = DAY
    backup_keep: int = 7
    retain_us: int | None = None
    measure: Choice = field(default_factory=Choice)  # with `--weights`
    ticket_url: str | None = None
    branch_ids: str | None = None  # `shared` or `prefixed`; by default what the base remembers
    trusted_proxy: tuple[str, ...] = ()

    def ticket_of(self, case: str) -> str | None:
        """Return the link to a case in its own system, which knows it without a source's prefix."""
        prefixes = (id_prefix(SourceSpec.parse(text).branch) for text in self.follow)
        case = case.removeprefix(next(filter(case.startswith, prefixes), ""))
        return self.ticket_url and self.ticket_url.replace("{case}", quote(case, safe=""))

    def __post_init__(self) -> None:
        require(self.backend)
        if not is_loopback(self.host) and not self.token:
            raise InputError(
                f"others can reach {self.host}: give ", Option("token"), ", or set CBR_TOKEN"
            )
        for name, token in {"token": self.token, "read_token": self.read_token}.items():
            if token and not re.fullmatch("[!-~]+", token):
                raise InputError(Option(name), " may hold only ASCII letters, digits and signs")
        if self.read_token and self.token in (None, "", self.read_token):
            raise InputError(Option("read_token"), " needs another ", Option("token"), " beside it")
        if self.tls_key and not self.tls_cert:
            raise InputError(Option("tls_key"), " needs ", Option("tls_cert"))
        if self.backup_keep < 1:
            raise InputError(Option("backup_keep"), " must be at least 1")
        if not 0 < self.alert_at <= 1:
            raise InputError(Option("alert_at"), " is a chance above 0 and up to 1, like 0.8")
        for address in self.trusted_proxy:
            try:
                ipaddress.ip_network(address, strict=False)
            except ValueError:
                raise InputError(
                    Option("trusted_proxy"),
                    f" takes an IP address or a network like 10.0.0.0/24, not {quoted(address)}",
                ) from None
        if self.public_url:
            check_url("public_url", self.public_url)
        if self.ticket_url and not _TICKET_URL.fullmatch(self.ticket_url):
            raise InputError(
                Option("ticket_url"),
                " takes an http:// or https:// URL with {case} after its host, "
                "like https://desk.example.com/browse/{case}",
            )


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def is_url(text: str) -> bool:
    return bool(re.match(r"https?://[^/\s]", text, re.IGNORECASE))


def check_url(option: str, url: str) -> None:
    if not is_url(url):
        raise InputError(Option(option), " takes a URL that begins with http:// or https://")
