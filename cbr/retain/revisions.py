"""Read what people have recorded about cases, as it applies under one SLA."""

from __future__ import annotations

from cbr.cases.cases import Cases
from cbr.data.columns import to_strings
from cbr.db.snapshot import CaseRevision, Snapshot
from cbr.sla.rules import Rules


def read_sla_revisions(snapshot: Snapshot, rules: Rules, at_us: int) -> dict[str, CaseRevision]:
    """Return the notes and bars of all cases, and the corrections under this SLA alone.

    If the SLA repeats, a correction is listed under the id that its cycle has at the moment.
    """
    revisions = snapshot.read_revisions()
    if not rules.scope:
        return revisions
    revisions = {case: revision._replace(corrected=None) for case, revision in revisions.items()}
    corrections = snapshot.read_corrections(rules.name)
    ids = {cycle: cycle[0] for cycle in corrections}
    if rules.repeats and corrections:
        log = snapshot.read_cases(to_strings(list(set(ids.values()))))
        cases = Cases.at(log, rules, at_us)
        cycles = zip(cases.case_ids.to_pylist(), cases.cycle_us.tolist(), strict=True)
        ids = dict(zip(cycles, cases.log.ids.to_pylist(), strict=True))
    for cycle in corrections.keys() & ids.keys():
        revision = revisions.get(ids[cycle], CaseRevision())
        revisions[ids[cycle]] = revision._replace(corrected=corrections[cycle])
    return revisions
