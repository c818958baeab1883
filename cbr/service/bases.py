"""What users do with a base as a whole: load logs, change rules, revise, forget and describe."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from cbr.cases.deadlines import Deadline, check_deadlines
from cbr.data.columns import to_datetime, trim_dictionary
from cbr.data.errors import InputError
from cbr.data.infer.mapping.headers import HeaderMemory
from cbr.data.infer.zones import SECOND
from cbr.data.log import EventLog
from cbr.data.network.addresses import SourceSpec
from cbr.data.options import ReadOptions
from cbr.data.reading.pipeline import Progress
from cbr.data.sources.locate import flatten_logs, is_ticket_system, prefix_errors, without_secrets
from cbr.db import file
from cbr.db.snapshot import Snapshot, open_snapshot
from cbr.db.writer import write
from cbr.retain import forget as erasing
from cbr.retain import live
from cbr.retain import load as pipeline
from cbr.retain.fetch import Fetcher
from cbr.retain.history import SqliteHistory
from cbr.retain.remote_sources import read_remote_sources
from cbr.retain.settings import WAITING_RULES, read_headers, read_rules
from cbr.retain.staged_tickets import StagedTickets
from cbr.retrieve.cache import Cache
from cbr.reuse.survival import SelfTest
from cbr.sla.rules import Rules
from cbr.training.train import LEARNED_ENCODER, SURVIVAL

from .options import LoadKeywords, split_options
from .settings_file import with_settings


@dataclass(frozen=True)
class Counts:
    """How many cases, open cases, events and distinct activities a base holds."""

    cases: int
    open: int
    events: int
    activities: int


@dataclass(frozen=True)
class Info(Counts):
    """A base's counts, rules and model.

    Attributes:
        deadline_s: The deadline of the cases that have none of their own.
        features: Each feature's mean share of the weight.
        left_out: The columns that are not features, each with the reason.
        self_test: How the model did on the base's recent past, if that is long enough.
    """

    newest_event: datetime | None
    rules: dict[str, Any]
    deadline_s: float | None
    features: dict[str, float]
    left_out: dict[str, str]
    self_test: SelfTest | None = None


def stored_rules(path: Path) -> Rules:
    """Return the rules of a base."""
    with open_snapshot(path) as snapshot:
        return read_rules(snapshot)


def is_base(source: Any) -> bool:
    """Return whether something that was given as a log is the path of a case base."""
    return isinstance(source, str | os.PathLike) and file.is_case_base(source)


def read_base(source: str | os.PathLike[str]) -> tuple[EventLog, Rules]:
    """Read all events of a base into memory, and its rules."""
    with open_snapshot(Path(source)) as snapshot:
        log = EventLog.concat(list(snapshot.iter_cases(snapshot.list_segments())))
        rules = read_rules(snapshot)
    if not len(log):
        raise InputError("the case base is empty: fill it with cbr load")
    return log, rules


def read_rules_and_headers(path: Path) -> tuple[Rules, HeaderMemory]:
    """Return what decides how logs are read for a base, which need not exist yet."""
    if file.is_absent(path):
        return Rules(), HeaderMemory()
    with open_snapshot(path) as snapshot:
        return read_rules(snapshot), read_headers(snapshot)


def load(
    path: Path,
    logs: Sequence[Any],
    keywords: Mapping[str, Any],
    replace_cases: bool = False,
    lift_tombstones: bool = False,
    progress: Progress | None = None,
) -> Counts:
    """Create or extend a base, all or nothing, under `LoadKeywords`. Return its new counts."""
    rules, headers = read_rules_and_headers(path)
    options, changes = split_options(with_settings(keywords, LoadKeywords), rules, headers)
    check_deadlines(rules.with_changes(changes))
    logs = flatten_logs(logs)
    addresses = [SourceSpec.parse(log) for log in logs if is_ticket_system(log)]
    if not logs:
        if not (addresses := _list_remembered(path, options)):
            raise InputError("name at least one log to load")
        changes = with_waiting_rules(path, changes)
    tickets = None
    if addresses:
        stored = rules.with_changes(changes).to_dict()
        waiting = {name: stored[name] or "" for name, value in changes.items() if value is not None}
        fetch = partial(Fetcher, lifts_tombstones=lift_tombstones, rules=waiting)
        tickets = _fetch(path, addresses, options, fetch, replace_cases or lift_tombstones)
    if (logs := [log for log in logs if not is_ticket_system(log)]) or tickets:
        request = pipeline.LoadRequest(
            logs, options, rules, changes, replace_cases, lift_tombstones, tickets
        )
        pipeline.load(path, request, progress)
    else:
        configure(path, changes)
    with open_snapshot(path) as snapshot:
        return count(snapshot)


def with_waiting_rules(path: Path, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Add the rules that were given with an interrupted fetch, unless others replace them."""
    if file.is_absent(path):
        return dict(changes)
    with open_snapshot(path) as snapshot:
        given = {name: value for name, value in changes.items() if value is not None}
        return {**changes, **(snapshot.get_setting(WAITING_RULES) or {}), **given}


def _list_remembered(path: Path, options: ReadOptions) -> list[SourceSpec]:
    """Return the addresses of the ticket systems that a base has read."""
    if file.is_absent(path):
        return []
    with open_snapshot(path) as snapshot:
        specs = {source.address: source.spec for source in read_remote_sources(snapshot)}
    if len(specs) > 1 and (options.query or options.table):
        raise InputError("the base reads several ticket systems: name the one that you mean")
    return list(specs.values())


def _fetch(
    path: Path,
    addresses: list[SourceSpec],
    options: ReadOptions,
    make_fetcher: Callable[..., Fetcher],
    refetches: bool,
) -> StagedTickets | None:
    """Fetch what is new in ticket systems. Return it for loading, or None if there is nothing."""
    sources = []
    for spec in addresses:
        fetcher = make_fetcher(path, spec, addresses, options, partial(write, path, create=True))
        with prefix_errors(without_secrets(spec.location)):
            for source in fetcher.list_sources():
                fetcher.fetch(source, refetches=refetches)
                sources.append(source)
    tickets = StagedTickets(path, sources)
    return None if tickets.is_empty else tickets


def configure(path: Path, changes: Mapping[str, Any], create: bool = False) -> Rules:
    """Change any rules that are given, and return them all. `create` allows a new base."""
    if any(value is not None for value in changes.values()):
        write(path, lambda writer: live.configure(writer, changes), create)
    return stored_rules(path)


def revise(
    path: Path, case: str, delay: str | None, note: str | None, barred: bool | None, sla: str | None
) -> None:
    """Store a correction, note or bar for a case."""
    write(path, lambda writer: live.revise(writer, case, delay, note, barred, sla))


def lift_tombstones(path: Path, ids: Sequence[str]) -> int:
    """Allow forgotten cases to be loaded again, and return their number."""
    write(path, lambda writer: erasing.lift(writer, ids))
    return len(set(ids))


def count(snapshot: Snapshot) -> Counts:
    """Count what a base holds, including its inbox."""
    infos, pending = snapshot.list_segments(), snapshot.pending
    replaced = snapshot.read_stored_cases(
        pending.ids
    )  # the inbox's cases include these stored events
    cases = SqliteHistory(snapshot, Cache(None)).current_stores().cases
    activities = trim_dictionary(pending.column("activity")).dictionary.to_pylist()
    return Counts(
        sum(info.cases for info in infos) + len(pending) - len(replaced),
        cases.count_unfinished() if cases.rules.has_ends else 0,
        sum(info.events for info in infos) + len(pending.events) - len(replaced.events),
        len({*snapshot.list_names("activities"), *activities}),
    )


def describe(history: SqliteHistory) -> Info:
    """Describe a base, and train its default model if that is not stored."""
    models, newest_us = history.current_stores().models, history.newest_us()
    encoder = models.load_or_train(LEARNED_ENCODER).value
    usual_us = Deadline.parse(history.rules, history.default_deadline_us()).usual_us
    return Info(
        **vars(count(history.snapshot)),
        newest_event=None if newest_us is None else to_datetime(newest_us),
        rules=history.rules.to_dict(),
        deadline_s=usual_us / SECOND if usual_us else None,
        features=encoder.importance(),
        left_out=encoder.left_out,
        self_test=models.load_or_train(SURVIVAL).value.test,
    )
