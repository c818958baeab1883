"""How a monitor runs. Each field with a `Help` is a flag of `cbr serve`."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import quote

from cbr.data.errors import InputError, Option
from cbr.data.infer.zones import SECOND
from cbr.data.network.addresses import SourceSpec, is_loopback
from cbr.data.options import ReadOptions
from cbr.data.text import quote_text
from cbr.kernels.backends import require_backend
from cbr.measures.registry import MeasureChoice
from cbr.retain.settings import id_prefix
from cbr.service.options import AlertAtOption, BackendOption, Help
from cbr.service.scoring import ScoringOptions
from cbr.sla.clock import Clock

from .channels.routes import Route

_TICKET_URL = re.compile(r"(?i:https?)://[^/\\?#\s{}]+[/?#].*\{case\}.*")


PortOption = Annotated[int, Help("The monitor's port. 0 takes a free one.")]
TokenOption = Annotated[str | None, Help("The monitor's secret token.", envvar="CBR_TOKEN")]
WebhookSecretOption = Annotated[
    str | None, Help("The key that signs webhooks.", envvar="CBR_WEBHOOK_SECRET")
]


@dataclass(frozen=True, repr=False)  # many fields hold secrets
class MonitorOptions:
    """The settings of a monitor, which are checked when they are made."""

    port: PortOption = 8000
    host: Annotated[str, Help("The address to listen on. Beyond loopback, it needs --token.")] = (
        "127.0.0.1"
    )
    token: TokenOption = None
    read_token: Annotated[
        str | None, Help("A second token, which may only read.", envvar="CBR_READ_TOKEN")
    ] = None
    tls_cert: Annotated[Path | None, Help("Serve HTTPS with this PEM certificate.")] = None
    tls_key: Annotated[Path | None, Help("The certificate's private key.")] = None
    allow_host: Annotated[Sequence[str], Help("A further host name to answer to. Repeatable.")] = ()
    trusted_proxy: Annotated[
        Sequence[str],
        Help("Trust X-Forwarded-User from this address or network. Repeatable.", metavar="ADDRESS"),
    ] = ()
    clock: Annotated[
        Literal["wall", "events"], Help("What counts as now: real time, or the newest event.")
    ] = "wall"
    alert_at: AlertAtOption = 0.8
    follow: Annotated[
        Sequence[str],
        Help(
            "Read new events from a file, a ticket system like jira+https://HOST, "
            "or an HTTP, SQLAlchemy or kafka:// URL. Repeatable.",
            metavar="[BRANCH=]SOURCE",
        ),
    ] = ()
    branch_ids: Annotated[
        Literal["shared", "prefixed"] | None,
        Help("Whether an id in two sources is one case, or is prefixed with each source's name."),
    ] = None
    poll: Annotated[
        str | None, Help("The time between polls. Default: 2s, or 1m for a ticket system.")
    ] = None
    cursor: Annotated[
        str | None, Help("In a followed table, an id or time that grows.", metavar="COLUMN")
    ] = None
    look_back: Annotated[str, Help("How late a row of that table may be committed.")] = "5m"
    webhook_secret: WebhookSecretOption = None
    public_url: Annotated[
        str | None, Help("The dashboard's address, for links in alerts.", metavar="URL")
    ] = None
    ticket_url: Annotated[
        str | None, Help("A case's page in its own system, with {case} for the id.", metavar="URL")
    ] = None
    backup_to: Annotated[Path | None, Help("Keep backups in this folder.", metavar="FOLDER")] = None
    backup_every: Annotated[str, Help("The time between backups.")] = "1d"
    backup_keep: Annotated[int, Help("How many backups to keep.")] = 7
    retain: Annotated[
        str | None, Help("Forget finished cases older than this, like 730d.", metavar="AGE")
    ] = None
    backend: BackendOption = "auto"
    measure: MeasureChoice = field(default_factory=MeasureChoice)
    reading: ReadOptions = field(default_factory=ReadOptions)  # for followed sources
    routes: tuple[Route, ...] = ()  # from `--notify` and `--webhook`

    @property
    def scoring(self) -> ScoringOptions:
        return ScoringOptions(measure=self.measure, backend=self.backend)

    @property
    def poll_s(self) -> float | None:
        """The time between polls, if it is given. It may be given as bare seconds."""
        if self.poll is None:
            return None
        return (Clock().duration_us(f"{self.poll}s") or self.duration_us("poll")) / SECOND

    @property
    def retain_us(self) -> int | None:
        return self.duration_us("retain") if self.retain else None

    def duration_us(self, name: str) -> int:
        """Parse the option of this name as a duration."""
        if length_us := Clock().duration_us(text := getattr(self, name)):
            return length_us
        raise InputError(Option(name), f" takes a duration like 30s or 2d, not {text!r}")

    def ticket_link(self, case: str) -> str | None:
        """Return the link to a case in its own system, which knows it without a source's prefix."""
        prefixes = (id_prefix(SourceSpec.parse(text).branch) for text in self.follow)
        case = case.removeprefix(next(filter(case.startswith, prefixes), ""))
        return self.ticket_url and self.ticket_url.replace("{case}", quote(case, safe=""))

    def __post_init__(self) -> None:
        require_backend(self.backend)
        _ = self.poll_s, self.retain_us, *map(self.duration_us, ("look_back", "backup_every"))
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
                    " takes an IP address or a network like 10.0.0.0/24, "
                    f"not {quote_text(address)}",
                ) from None
        if self.public_url:
            check_url("public_url", self.public_url)
        if self.ticket_url and not _TICKET_URL.fullmatch(self.ticket_url):
            raise InputError(
                Option("ticket_url"),
                " takes an http:// or https:// URL with {case} after its host, "
                "like https://desk.example.com/browse/{case}",
            )


def is_url(text: str) -> bool:
    return bool(re.match(r"https?://[^/\s]", text, re.IGNORECASE))


def check_url(option: str, url: str) -> None:
    if not is_url(url):
        raise InputError(Option(option), " takes a URL that begins with http:// or https://")
