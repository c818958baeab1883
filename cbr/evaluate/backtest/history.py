"""Read a history into memory, with the rules and the cases that a new base would give it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from cbr.cases.deadlines import check_deadlines
from cbr.cases.endings import has_finished
from cbr.cases.inferred_ends import with_inferred_ends
from cbr.cases.missing_tickets import ListedTickets, StoredCases, reconcile
from cbr.cases.rule_checks import LogContents, check_rules
from cbr.data.infer.mapping.ends import count_end_evidence
from cbr.data.log import EventLog
from cbr.data.merge.snapshots import TicketListing, find_newest_seen_us
from cbr.data.reading.read import read_log
from cbr.db.snapshot import select_cases
from cbr.service.options import BacktestKeywords, LoadKeywords, split_options
from cbr.service.settings_file import with_settings
from cbr.sla.clock import now_us
from cbr.sla.rules import Rules


def read_history(logs: Sequence[Any], keywords: BacktestKeywords) -> tuple[EventLog, Rules]:
    """Read the logs into memory, with the events and the rules that a new base would have."""
    values = with_settings({**keywords, "sla": None}, LoadKeywords)  # here `sla` is only a name
    options, changes = split_options(values, Rules())
    check_deadlines(Rules().with_changes(changes).for_sla(keywords["sla"]))
    listings, memory = list[TicketListing](), options.memory
    log = read_log(logs, options, listings=listings)
    counted = partial(count_end_evidence, memory.products, log)
    contents = LogContents.from_log(log, memory.milestones)
    rules = Rules().with_changes(
        with_inferred_ends(Rules(), changes, memory, counted, contents.sample)
    )
    check_rules(rules, Rules(), contents)
    if len(listings) > 1 and rules.has_ends:
        at_us = find_newest_seen_us(log.events, now_us()) or now_us()
        cases = StoredCases(log.take(~has_finished(log, rules, at_us)), partial(select_cases, log))
        log = reconcile(ListedTickets(), listings, cases, options.missing).applied_to(log)
    return log, rules
