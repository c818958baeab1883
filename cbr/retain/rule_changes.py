"""Apply changed or inferred rules to a base: its ends, its segments and its default deadline."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from cbr.cases.cases import Cases
from cbr.cases.deadlines import Deadline, check_deadlines, default_deadline_us
from cbr.cases.inferred_ends import with_inferred_ends
from cbr.cases.rule_checks import LogContents, check_rules, distinct_values
from cbr.cases.survey import CaseSurvey, ages_us
from cbr.data.columns import max_time
from cbr.data.errors import Message, Option
from cbr.data.infer.mapping.ends import EndEvidence, count_end_evidence
from cbr.data.infer.mapping.headers import HeaderMemory
from cbr.data.log import SNAPSHOT, EventLog
from cbr.data.merge import extend
from cbr.data.profiles.vocabulary import is_named
from cbr.data.text import to_words
from cbr.db import segments
from cbr.db.snapshot import Snapshot, without_cases
from cbr.db.writer import Writer
from cbr.sla.clock import now_us
from cbr.sla.rules import Rules, naming_sla_in_errors

from .segment_builder import SegmentBuilder
from .settings import read_headers, read_rules, unpin_models
from .staging import EndSummary, StagedCases
from .zones import change_zone

# Whether a case is finished, and its row in `cases`, follow from these rules.
_FILING = {"end", "reopen", "start", "quiet_after", "label", "ticket_system", "inferred_end"}
_DECLINED = "ends_declined"
_SAMPLED_SEGMENTS = 16
_FILING |= {"hours", "holidays", "timezone"}
_LIVE_SPANS = 3  # a live feed must have run for this many times the default deadline
_log = logging.getLogger("cbr")


def adopt_rules(writer: Writer, changes: Mapping[str, Any], newest_us: int | None = None) -> None:
    """Store changed rules, and file the stored cases again if they need it."""
    old = read_rules(writer)
    rules = old.with_changes(changes)
    check_deadlines(rules)
    writer.set_setting("rules", rules.to_stored())
    if rules.training_settings() != old.training_settings() or rules.sla != old.sla:
        unpin_models(writer)
    changed = {name for name in _FILING if getattr(rules, name) != getattr(old, name)}
    if rules.zone != old.zone:
        change_zone(writer, old.zone, rules.zone)
    if "quiet_after" in changed or rules.zone != old.zone:
        writer.set_setting("judged_us", None)
    builder = make_builder(writer, newest_us)
    if changed:
        writer.rebuild_segments(writer.list_segments(), builder.segments)
    timing = changed - {"label"} - (set() if rules.hours or rules.holidays else {"timezone"})
    if timing or rules.pause != old.pause:
        writer.set_setting("default_deadline_us", None)
    if rules.sla != old.sla or (
        rules.deadline != old.deadline and Deadline.parse(rules, None).column
    ):
        for log in writer.iter_cases(writer.list_segments()):
            builder.survey(log)


def make_builder(
    writer: Writer, newest_us: int | None = None, until_us: int | None = None
) -> SegmentBuilder:
    """Return a builder as of the base's present, which is its newest event and never moves back."""
    rules = read_rules(writer)
    at_us = max_time(
        newest_us, writer.find_newest_us(until_us or now_us()), writer.get_setting("judged_us")
    )
    writer.set_setting("judged_us", at_us if rules.quiet_after else None)
    return SegmentBuilder(rules, now_us() if at_us is None else at_us)


def tidy_segments(writer: Writer, builder: SegmentBuilder) -> None:
    """Join small segments, and let the open cases that have fallen quiet finish."""
    for finished in (False, True):
        infos = [info for info in writer.list_segments() if info.finished == finished]
        small = [info for info in infos if info.events < segments.EVENTS // 4]
        if not finished and builder.rules.quiet_after:
            writer.rebuild_segments(infos, builder.segments)
        elif len(small) > 3:
            writer.rebuild_segments(small, builder.segments)


def check_new_rules(writer: Writer, old: Rules, survey: CaseSurvey | None) -> None:
    """Refuse new rules that do not fit the stored cases, whose `survey` may be at hand."""
    rules, infos = read_rules(writer), writer.list_segments()
    if not infos:
        return
    contents = LogContents(
        [*writer.list_names("activities"), *read_headers(writer).milestones],
        writer.list_names("attributes"),
        SNAPSHOT in writer.list_names("reserved"),
        lambda columns: (distinct_values(columns, log) for log in writer.iter_cases(infos)),
        partial(stored_sample, writer),
    )
    check_rules(rules, old, contents, any(info.finished for info in infos))
    for sla in rules.for_slas():
        is_new = sla.scope not in old.sla if sla.scope else sla.deadline != old.deadline
        if is_new and (deadline := Deadline.parse(sla, None)).by_value:
            parts = map(deadline.values, writer.iter_cases(infos))
            values = survey.mapped if survey and not sla.scope else set().union(*parts)
            with naming_sla_in_errors(sla.scope):
                deadline.check_values(values, strict=True)


def settle_deadline(
    writer: Writer, builder: SegmentBuilder, survey: CaseSurvey | None, live: bool = False
) -> None:
    """Set the default deadline if the base has none. Once set, it must not drift."""
    rules, at_us, catalogue = *builder, writer.get_catalogue()
    if writer.get_setting("default_deadline_us") or not catalogue.finished:
        return
    if survey is None:
        survey = CaseSurvey()
        for log in writer.iter_cases(catalogue.infos):
            survey.add(CaseSurvey.from_cases(Cases.at(log, rules, at_us)))
    ended_us, counts = np.unique(np.concatenate(survey.ended_us), return_counts=True)
    running = (Cases.at(log, rules, at_us) for log in writer.iter_cases(catalogue.open))
    open_us = np.concatenate([ages_us(cases, at_us) for cases in running])
    length_us = default_deadline_us(ended_us, counts, open_us)
    if live and length_us:  # a young feed has seen only its quick cases finish
        span_us = np.ptp(rules.clock.read([writer.find_first_start_us(), at_us]))
        longer = counts[ended_us > length_us].sum() + (open_us > length_us).sum()
        if span_us < _LIVE_SPANS * length_us or longer > (counts.sum() + len(open_us)) / 4:
            return
    writer.set_setting("default_deadline_us", length_us)
    if length_us and not rules.deadline:
        length = rules.clock.format_duration(length_us)
        notice = f"the deadline is {length}, which three cases in four meet"
        due = [name for name in writer.list_names("attributes") if is_named("due", name)]
        dates = [name for name in due if not re.search(r"\bsla\b", to_words(name))]
        _log.info(Message(notice, "; ", Option("deadline", *dates[:1]), " sets another"))


def with_ends_of_load(
    writer: Writer, staged: StagedCases | None, memory: HeaderMemory, changes: Mapping[str, Any]
) -> Mapping[str, Any]:
    """Return the changes of rules with what the new and the stored cases show."""
    changes = with_declined_ends(writer, changes)
    if writer.get_setting(_DECLINED):
        return changes

    @cache
    def summary() -> EndSummary:
        counts, new = staged.summarise_ends(memory) if staged else (EndEvidence(), EventLog.empty())
        new, stored = extend(writer.read_stored_cases(new.ids), new), stored_sample(writer)
        counts += count_end_evidence(memory.products, stored)
        return EndSummary(counts, EventLog.concat([new, without_cases(stored, new.ids)]))

    is_fresh = not writer.list_segments()
    lookups = (lambda: summary().evidence), (lambda: summary().sample)
    return with_inferred_ends(read_rules(writer), changes, memory, *lookups, is_fresh)


def with_declined_ends(writer: Writer, changes: Mapping[str, Any]) -> Mapping[str, Any]:
    """Remember an empty `end`, which says that nothing ends a case, not even a ticket's status."""
    if changes.get("end") is None and not (
        changes.get("quiet_after") or changes.get("ticket_system")
    ):
        return changes
    rules = read_rules(writer).with_changes(changes)
    is_declined = not (rules.end or rules.quiet_after or changes.get("ticket_system"))
    writer.set_setting(_DECLINED, is_declined or None)
    return {**changes, "ticket_system": "", "inferred_end": ()} if is_declined else changes


def stored_sample(snapshot: Snapshot) -> EventLog:
    """Return the cases of some segments, spread evenly and with the newest among them."""
    infos = snapshot.list_segments()[::-1]
    step = -(-len(infos) // _SAMPLED_SEGMENTS) or 1
    return EventLog.concat([snapshot.read_segment(info.id) for info in infos[::step]])
