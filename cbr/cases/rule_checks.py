"""Check new rules against what a log holds, since a typo would silently change verdicts.

Only names that are new are checked, so the rules that a base has stored never block a load.
"""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from cbr.data.columns import trim_dictionary
from cbr.data.errors import InputError, Message, MessagePart, Option
from cbr.data.infer.roles import match_column
from cbr.data.log import SNAPSHOT, EventLog
from cbr.data.profiles.vocabulary import find_status_column, is_closing, is_usual_status
from cbr.data.text import find_near_miss, fold_case, quote_all, quote_text, suggest_name
from cbr.sla.calendars import OTHERS
from cbr.sla.conditions import Condition, require_column
from cbr.sla.rules import Rules, naming_sla_in_errors

from .deadlines import Deadline
from .inferred_ends import sample_by_hash, sampled_parts, shows_ends

Values = dict[str, set[str]]  # by column
_STEP = "activity"


class LogContents(NamedTuple):
    """What occurs in a log.

    Attributes:
        steps: The activities, and the milestones of lists even if no case has reached them.
        has_lists: Whether the values of a status column can be steps too.
        scan: Given some columns, yields their values in each part of the log.
        sample: Gives some whole cases.
    """

    steps: Sequence[str]
    columns: list[str]
    has_lists: bool
    scan: Callable[[list[str]], Iterable[Values]]
    sample: Callable[[], EventLog]

    @staticmethod
    def from_log(log: EventLog, milestones: Iterable[str]) -> LogContents:
        steps = [*log.names(_STEP).to_pylist(), *milestones]
        has_lists = SNAPSHOT in log.events.column_names
        sample = partial(sample_by_hash, sampled_parts(len(log.case)), log)
        return LogContents(
            steps, log.attributes, has_lists, lambda x: [distinct_values(x, log)], sample
        )


def distinct_values(columns: list[str], log: EventLog) -> Values:
    """Return the distinct values of each of these columns."""
    return {name: set(trim_dictionary(log.column(name)).dictionary.to_pylist()) for name in columns}


class _NamingRule(NamedTuple):
    """A rule that names steps or values. A step is a condition without a column."""

    option: MessagePart
    names: list[Condition]
    may_match_nothing: bool = False


def check_rules(rules: Rules, old: Rules, contents: LogContents, has_finished: bool = True) -> None:
    """Refuse new columns that the log lacks, and new steps or values that look mistyped."""
    _check_columns(rules, old, contents, has_finished)
    if profile := rules.profile:
        synonyms = (other for step in contents.steps for other in profile.synonyms(step))
        contents = contents._replace(steps=[*contents.steps, *synonyms])
    for sla_rules in rules.for_slas():
        with naming_sla_in_errors(scope := sla_rules.scope):
            if scope and scope not in old.sla:
                Deadline.parse(sla_rules, None).check(contents.columns)
            before = [*old.for_slas(), *[rules] * bool(scope)]
            known = {
                name for earlier in before for rule in _naming_rules(earlier) for name in rule.names
            }
            for rule in _naming_rules(sla_rules):
                if new := [name for name in rule.names if name not in known]:
                    _check_names(rule, new, contents)


def _check_columns(rules: Rules, old: Rules, contents: LogContents, has_finished: bool) -> None:
    """Refuse new rules that name a column which the log lacks."""
    columns = contents.columns
    if rules.deadline != old.deadline:
        due = Deadline.parse(rules, None).column or ""
        if match_column(due, contents.steps) and not match_column(due, columns):
            raise InputError(
                f"{quote_text(due)} was read as a step: load a new base with ",
                Option("deadline", due),
            )
        Deadline.parse(rules, None).check(columns)
    wanted = [
        (rule, name)
        for rule in ("ignore", "use")
        for name in getattr(rules, rule)
        if name not in getattr(old, rule)
    ]
    if rules.label and rules.label != old.label and has_finished:
        wanted.append(("label", rules.label))
    for rule, name in wanted:
        if not match_column(name, ["resource", *columns]):
            raise InputError(
                Option(rule), f" {name!r} is no column; there are {quote_all(columns) or 'none'}"
            )
    for name in set(rules.show) - set(old.show):
        require_column(Option("show"), name, columns)


def _naming_rules(rules: Rules) -> Iterator[_NamingRule]:
    """Yield the rules of one SLA that name steps or values."""

    def steps(names: Iterable[str]) -> list[Condition]:
        return [Condition("", name) for name in names]

    def events(entries: Iterable[str], option: MessagePart) -> list[Condition]:
        return [part for entry in entries for part in Condition.parse_event(entry, option)]

    yield _NamingRule(Option("end"), steps(rules.named_ends))
    # Any open status reopens a ticket, so the rule changes nothing there until its step occurs.
    is_inferred = bool(rules.end) and rules.ends_are_inferred
    yield _NamingRule(Option("reopen"), steps(rules.reopen), bool(rules.profile) or is_inferred)
    yield _NamingRule(Option("start"), steps(rules.start))
    yield _NamingRule(Option("pause"), events(rules.pause, Option("pause")))
    yield _NamingRule(Option("keep_paused"), events(rules.keep_paused, Option("keep_paused")))
    yield _NamingRule(Option("working"), events(rules.working, Option("working")))
    for column, settings in rules.calendars.parts:
        values = [Condition(column, value) for value in settings if column and value != OTHERS]
        yield _NamingRule("the calendar's", values, OTHERS in settings)
    if sla := rules.scope:
        yield _NamingRule("from", events(sla.begin, "from"))
        yield _NamingRule("to", events(sla.to, "to"))
        yield _NamingRule("where", sla.conditions, all(x.negated for x in sla.conditions))


def _check_names(rule: _NamingRule, new: list[Condition], contents: LogContents) -> None:
    """Refuse new steps or values that never occur, unless they may well occur later."""
    column_of = {name: _column(rule, name, contents, name in new) for name in rule.names}
    occurring = _occurring(column_of, contents)
    matched = [name for name in rule.names if _occurs(name, occurring[column_of[name]])]
    for name in (name for name in new if name not in matched):
        values = sorted(occurring[column_of[name]])
        where = f" in {quote_text(name.column)}" if name.column else ""
        absent = Message(rule.option, f" {quote_text(name.value)} never occurs{where}")
        if not is_usual_status(name.value) and (meant := find_near_miss(name.value, values)):
            raise InputError(absent, f": did you mean {quote_text(meant)}?")
        if not (matched or rule.may_match_nothing or _is_yet_to_end(rule, contents)):
            raise InputError(absent, suggest_name(name.value, values))
        logging.getLogger("cbr").warning(Message(absent, "; it is kept, since it may occur later"))


def _is_yet_to_end(rule: _NamingRule, contents: LogContents) -> bool:
    """Return whether the rule names ends, and no case seems to have ended so far."""
    if rule.option != Option("end") or any(map(is_closing, contents.steps)):
        return False
    return not shows_ends(contents.sample())


def _column(rule: _NamingRule, name: Condition, contents: LogContents, is_new: bool) -> str:
    if not name.column or f"{name.column}={name.value}" in contents.steps:
        return _STEP
    try:
        return require_column(rule.option, name.column, contents.columns)
    except InputError:
        if is_new:
            raise
        return name.column


def _occurs(name: Condition, values: set[str]) -> bool:
    spellings = {fold_case(name.value), fold_case(f"{name.column}={name.value}")}
    return not name.value or not spellings.isdisjoint(map(fold_case, values))


def _occurring(column_of: dict[Condition, str], contents: LogContents) -> Values:
    """Collect the values of these columns, but only until all the names have turned up."""
    occurring: Values = defaultdict(set, {_STEP: set(contents.steps)})
    status = find_status_column(contents.columns) if contents.has_lists else None

    def lacking() -> list[str]:
        columns = (x for name, x in column_of.items() if not _occurs(name, occurring[x]))
        return sorted(set(filter(None, (status if x == _STEP else x for x in columns))))

    for values in contents.scan(lacking()) if lacking() else ():
        for column, column_values in values.items():
            occurring[column] |= column_values
            occurring[_STEP] |= column_values if column == status else set()
        if not lacking():
            break
    return occurring
