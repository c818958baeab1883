"""Steps: what discovery and the features count. A step is an activity, with its lifecycle."""

from __future__ import annotations

import numpy as np

from cbr.data.columns import Codes, Ints
from cbr.data.log import EventLog


def steps(log: EventLog, with_lifecycle: bool) -> tuple[Codes, list[str]]:
    """For each event the code of its step, and the steps' names: sorted, and all of them used.

    A step is the activity, then "+" and the lifecycle in lower case if that is wanted and given.
    """
    if not with_lifecycle:
        return labels(log, "activity")
    activities = log.names("activity").to_pylist()
    phases, phase_names = labels(log, "lifecycle")
    suffixes = ["", *(f"+{name.lower()}" for name in phase_names)]
    width = len(suffixes)
    keys = log.codes("activity").astype(np.int64) * width + (phases + 1)
    size = len(activities) * width
    used = _used(keys, size).tolist()
    return _sorted(keys, size, {k: activities[k // width] + suffixes[k % width] for k in used})


def lifecycle_varies(log: EventLog) -> bool:
    """Whether the events show more than one lifecycle, whatever the letter case."""
    return len(log.names("lifecycle")) > 1 and len(lifecycles(log)) > 1


def lifecycles(log: EventLog) -> set[str]:
    names = log.names("lifecycle").to_pylist()
    return {names[code].lower() for code in _used(log.codes("lifecycle"), len(names))}


def labels(log: EventLog, column: str) -> tuple[Codes, list[str]]:
    """A text column as codes, -1 where it is missing, into the sorted names that it uses."""
    codes, names = log.codes(column), log.names(column).to_pylist()
    return _sorted(codes, len(names), {k: names[k] for k in _used(codes, len(names)).tolist()})


def _used(keys: Codes | Ints, size: int) -> Ints:
    seen = np.zeros(size + 1, np.bool_)  # -1 lands on the spare last entry
    seen[keys] = True
    return np.flatnonzero(seen[:size])


def _sorted(keys: Codes | Ints, size: int, name_of: dict[int, str]) -> tuple[Codes, list[str]]:
    names = sorted(set(name_of.values()))
    place = {name: code for code, name in enumerate(names)}
    recode = np.full(size + 1, -1, np.int32)
    recode[list(name_of)] = [place[name] for name in name_of.values()]
    return recode[keys], names
