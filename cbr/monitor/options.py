"""How a monitor runs. Each field is a flag of `cbr serve`."""

from __future__ import annotations

import ipaddress
import re
from dataclasses import dataclass, field

from cbr.data.errors import InputError, Option
from cbr.data.options import ReadOptions
from cbr.kernels.backends import Backend, require


@dataclass(frozen=True)
class MonitorOptions:
    host: str = "127.0.0.1"
    port: int = 8000
    token: str | None = None
    allow_host: tuple[str, ...] = ()
    clock: str = "wall"
    alert_at: float = 0.8
    follow: tuple[str, ...] = ()
    poll_s: float = 2.0
    webhook: str | None = None
    webhook_secret: str | None = None
    backend: Backend = "auto"
    reading: ReadOptions = field(default_factory=ReadOptions)

    def __post_init__(self) -> None:
        require(self.backend)
        if not is_loopback(self.host) and not self.token:
            raise InputError(
                f"others can reach {self.host}: give ", Option("token"), ", or set CBR_TOKEN"
            )
        if self.token and not re.fullmatch("[!-~]+", self.token):
            raise InputError(Option("token"), " may hold only ASCII letters, digits and signs")
        if not 0 < self.alert_at <= 1:
            raise InputError(Option("alert_at"), " is a chance above 0 and up to 1, like 0.8")
        if self.webhook:
            check_url("webhook", self.webhook)


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def is_url(text: str) -> bool:
    return bool(re.match(r"https?://[^/\s]\S*$", text, re.IGNORECASE))


def check_url(option: str, url: str) -> None:
    if not is_url(url):
        raise InputError(Option(option), " takes a URL that begins with http:// or https://")
