"""Decide which case a followed source means by an id, when other sources may use the same id."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cbr.data.columns import Flags, to_arrow, to_strings
from cbr.data.errors import InputError, Option
from cbr.data.log import CORE, EventLog
from cbr.data.text import quote_all, quote_text
from cbr.db import case_records
from cbr.db.snapshot import Snapshot, select_cases
from cbr.db.writer import Writer
from cbr.retain.forget import without_erased
from cbr.retain.settings import id_prefix


@dataclass(frozen=True)
class BranchIds:
    """The case ids of one source. A stored case keeps its id, whatever the mode is later."""

    branch: str
    other_branches: frozenset[str]  # the other sources that are being followed
    mode: str | None  # `shared`, `prefixed`, or None if a clash is an error

    def assign(self, snapshot: Snapshot, log: EventLog) -> tuple[EventLog, Flags]:
        """Return the log under the base's ids and without erased events.

        Also flag the cases that this source has not delivered before.
        """
        prefix = id_prefix(self.branch)
        log = without_erased(snapshot, log, prefix)
        if self.mode != "prefixed":
            log = without_erased(snapshot, log)
        ids = log.ids.to_pylist()
        owners = case_records.find_sources(snapshot.connection, ids)
        unknown = [case for case in ids if self.branch not in owners.get(case, ())]
        prefixed_ids = [prefix + case for case in unknown]
        prefixed = case_records.find_sources(snapshot.connection, prefixed_ids)
        renamed = {case for case in unknown if self.branch in prefixed.get(prefix + case, ())}
        new = set(unknown) - renamed
        if self.mode == "prefixed":
            renamed |= new - self._find_stored(snapshot, log, new, owners)
        elif not self.mode:
            taken = new & owners.keys()
            clashes = taken - self._find_stored(snapshot, log, taken, owners)
            self._refuse({case: owners[case] for case in clashes})
            if self.other_branches:
                self._refuse_second_starts(snapshot, log, new - taken)
        if renamed:
            log = replace(log, ids=to_strings([prefix * (case in renamed) + case for case in ids]))
        return log, np.array([case in new for case in ids], np.bool_)

    def claim(self, writer: Writer, ids: Sequence[str]) -> None:
        """Record that this source delivered these cases, in the transaction that stores them.

        Another source may have claimed one since `assign`, so that is checked again.
        """
        owners = case_records.find_sources(writer.connection, ids)
        new = [case for case in ids if self.branch not in owners.get(case, ())]
        if self.mode != "shared":
            rivals = {case: owners[case] & self.other_branches for case in owners.keys() & new}
            self._refuse({case: names for case, names in rivals.items() if names})
        case_records.add_source(writer.connection, self.branch, new)

    def _find_stored(
        self, snapshot: Snapshot, log: EventLog, ids: set[str], owners: Mapping[str, set[str]]
    ) -> set[str]:
        """Return those of these cases that share an event with the stored case of the same id.

        That happens after loading an export or renaming a source. Other sources' cases do not
        count.
        """
        free = [case for case in ids if self.other_branches.isdisjoint(owners.get(case, ()))]
        if not free:
            return set()
        stored = snapshot.read_cases(to_strings(free))
        return {case for case, *_ in _events(stored) & _events(select_cases(log, stored.ids))}

    def _refuse_second_starts(self, snapshot: Snapshot, log: EventLog, ids: set[str]) -> None:
        """Refuse to start a loaded or posted case again, since it may be another source's."""
        stored = snapshot.read_cases(to_strings(list(ids)))
        repeated_starts = _first_steps(stored) & _first_steps(select_cases(log, stored.ids))
        restarted = {case for case, _ in repeated_starts}
        if clashes := restarted - self._find_stored(snapshot, log, restarted, {}):
            raise self._clash_error("a loaded or posted log", sorted(clashes))

    def _refuse(self, clashes: Mapping[str, set[str]]) -> None:
        if clashes:
            rival = min(clashes[min(clashes)])
            cases = sorted(case for case, names in clashes.items() if rival in names)
            raise self._clash_error(quote_text(rival), cases)

    def _clash_error(self, holder: str, cases: list[str]) -> InputError:
        return InputError(
            f"{quote_text(self.branch)} is held, because {holder} also has the "
            f"case{'s' * (len(cases) != 1)} {quote_all(cases, 3)}. Give ",
            Option("branch_ids", "shared"),
            " if an id means the same case in every source, or ",
            Option("branch_ids", "prefixed"),
            " if each source has its own cases",
        )


def _first_steps(log: EventLog) -> set[tuple[str, str]]:
    steps = log.column("activity").take(to_arrow(log.offsets[:-1]))
    return set(zip(log.ids.to_pylist(), steps.to_pylist(), strict=True))


def _events(log: EventLog) -> set[tuple[str, str, int]]:
    table = log.to_table()
    cases, activities = (table[name].to_pylist() for name in CORE[:2])
    return set(zip(cases, activities, log.time_us.tolist(), strict=True))
