"""Keep the stored segments and the default deadline in line with the rules of a base."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from cbr.data.columns import latest
from cbr.data.errors import Message, Option
from cbr.data.log import SNAPSHOT
from cbr.data.profiles.vocabulary import is_named
from cbr.data.text import words
from cbr.db import segments
from cbr.db.writer import Writer
from cbr.model.cases import Cases
from cbr.model.checks import Contents, check_rules, values_of
from cbr.model.clock import now_us
from cbr.model.deadlines import Deadline, check_deadlines, default_deadline_us
from cbr.model.rules import Rules
from cbr.model.slas import about
from cbr.model.survey import Survey, ages_us

from .ends import stored_sample
from .segment_builder import SegmentBuilder
from .settings import drop_fits, headers_of, rules_of
from .zones import change_zone

# Whether a case is finished, and its row in `cases`, follow from these rules.
_FILING = {"end", "reopen", "start", "quiet_after", "label", "ticket_system", "inferred_end"}
_FILING |= {"hours", "holidays", "timezone"}
_LIVE_SPANS = 3  # a live feed must have run for this many times the default deadline
_log = logging.getLogger("cbr")


def adopt_rules(writer: Writer, changes: Mapping[str, Any], newest_us: int | None = None) -> None:
    """Store changed rules, and file the stored cases again if they need it."""
    old = rules_of(writer)
    rules = old.changed(changes)
    check_deadlines(rules)
    writer.remember("rules", rules.to_stored())
    if rules.shaping() != old.shaping() or rules.sla != old.sla:
        drop_fits(writer)
    changed = {name for name in _FILING if getattr(rules, name) != getattr(old, name)}
    if rules.zone != old.zone:
        change_zone(writer, old.zone, rules.zone)
    if "quiet_after" in changed or rules.zone != old.zone:
        writer.remember("judged_us", None)
    builder = builder_of(writer, newest_us)
    if changed:
        writer.refile(writer.segment_infos(), builder.segments)
    timing = changed - {"label"} - (set() if rules.hours or rules.holidays else {"timezone"})
    if timing or rules.pause != old.pause:
        writer.remember("default_deadline_us", None)
    if rules.sla != old.sla or (
        rules.deadline != old.deadline and Deadline.parse(rules, None).column
    ):
        for log in writer.current(writer.segment_infos()):
            builder.survey(log)


def builder_of(
    writer: Writer, newest_us: int | None = None, until_us: int | None = None
) -> SegmentBuilder:
    """Return a builder as of the base's present, which is its newest event and never moves back."""
    rules = rules_of(writer)
    at_us = latest(newest_us, writer.newest_us(until_us or now_us()), writer.setting("judged_us"))
    writer.remember("judged_us", at_us if rules.quiet_after else None)
    return SegmentBuilder(rules, now_us() if at_us is None else at_us)


def tidy(writer: Writer, builder: SegmentBuilder) -> None:
    """Join small segments, and let the open cases that have fallen quiet finish."""
    for finished in (False, True):
        infos = [info for info in writer.segment_infos() if info.finished == finished]
        small = [info for info in infos if info.events < segments.EVENTS // 4]
        if not finished and builder.rules.quiet_after:
            writer.refile(infos, builder.segments)
        elif len(small) > 3:
            writer.refile(small, builder.segments)


def check_new_rules(writer: Writer, old: Rules, survey: Survey | None) -> None:
    """Refuse new rules that do not fit the stored cases, whose `survey` may be at hand."""
    rules, infos = rules_of(writer), writer.segment_infos()
    if not infos:
        return
    contents = Contents(
        [*writer.names("activities"), *headers_of(writer).milestones],
        writer.names("attributes"),
        SNAPSHOT in writer.names("reserved"),
        lambda columns: (values_of(columns, log) for log in writer.current(infos)),
        partial(stored_sample, writer),
    )
    check_rules(rules, old, contents, any(info.finished for info in infos))
    for sla in rules.each():
        is_new = sla.scope not in old.sla if sla.scope else sla.deadline != old.deadline
        if is_new and (deadline := Deadline.parse(sla, None)).by_value:
            parts = map(deadline.values, writer.current(infos))
            values = survey.mapped if survey and not sla.scope else set().union(*parts)
            with about(sla.scope):
                deadline.check_values(values, strict=True)


def settle_deadline(
    writer: Writer, builder: SegmentBuilder, survey: Survey | None, live: bool = False
) -> None:
    """Set the default deadline, unless the base has one: it must not drift."""
    rules, at_us, catalogue = *builder, writer.catalogue()
    if writer.setting("default_deadline_us") or not catalogue.finished:
        return
    if survey is None:
        survey = Survey()
        for log in writer.current(catalogue.infos):
            survey.add(Survey.of(Cases.at(log, rules, at_us)))
    ended_us, counts = np.unique(np.concatenate(survey.ended_us), return_counts=True)
    running = (Cases.at(log, rules, at_us) for log in writer.current(catalogue.open))
    open_us = np.concatenate([ages_us(cases, at_us) for cases in running])
    length_us = default_deadline_us(ended_us, counts, open_us)
    if live and length_us:  # a young feed has seen only its quick cases finish
        span_us = np.ptp(rules.clock.read([writer.first_start_us(), at_us]))
        longer = counts[ended_us > length_us].sum() + (open_us > length_us).sum()
        if span_us < _LIVE_SPANS * length_us or longer > (counts.sum() + len(open_us)) / 4:
            return
    writer.remember("default_deadline_us", length_us)
    if length_us and not rules.deadline:
        notice = f"the deadline is {rules.clock.show(length_us)}, which three cases in four meet"
        due = [name for name in writer.names("attributes") if is_named("due", name)]
        dates = [name for name in due if not re.search(r"\bsla\b", words(name))]
        _log.info(Message(notice, "; ", Option("deadline", *dates[:1]), " sets another"))
