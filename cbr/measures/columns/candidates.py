"""Choose the features that a fit may use, and say why the others are left out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from cbr.data.columns import Ints, to_arrow, to_numpy
from cbr.data.infer.roles import column_named
from cbr.data.infer.zones import DAY, SECOND
from cbr.discovery.frequent import frequent_links
from cbr.kernels.count import link_counts
from cbr.measures.features.prefixes import Feature, Vocabulary
from cbr.measures.features.values import are_dates, are_numbers, name_words, used_values
from cbr.model.cases import Cases
from cbr.model.steps import lifecycle_varies, steps

MAX_STEPS = 60
MAX_LINKS = 32
MAX_VALUES = 2000
DATE, ID = "a date", "an id"  # reasons that `extras` may lift


class Candidates(NamedTuple):
    vocabulary: Vocabulary
    features: list[Feature]
    left_out: dict[str, str]  # a column, and the reason


def candidates(sample: Cases, barred: Mapping[str, str]) -> Candidates:
    """From finished cases. `barred` has the columns that are out already, and why."""
    log = sample.log
    with_lifecycle = lifecycle_varies(log)
    step, names = steps(log, with_lifecycle)
    keys, counts = link_counts(log.offsets, step, len(names))
    kinds = ["elapsed", "gap", "length", "step", "previous", "weekday"]
    left_out, values = {}, {}
    # Local midnights fall on a few times of day in UTC, with daylight saving.
    if len(np.unique(log.time_us % DAY)) > 3 or (log.time_us % (900 * SECOND)).any():
        kinds.append("hour")
    else:
        left_out["hour"] = "the log has only dates"
    kinds += ["loops", "unexpected", "conformance"] + ["paused"] * bool(sample.rules.pause)
    ignored = (column_named(name, ["resource", *log.attributes]) for name in sample.rules.ignore)
    barred = {**barred, **{name: "--ignore" for name in ignored if name}}
    if "resource" in barred:
        left_out["resource"] = barred["resource"]
    elif len(np.unique(log.codes("resource"))) > 1:
        kinds += ["resource", "handovers", "resources"]
        values["resource"] = _commonest(sample, "resource")
    features = [Feature(kind) for kind in kinds]
    for name in sorted(log.attributes):
        if log.column(name).null_count == len(log.case):
            continue
        kind = barred.get(name) or _kind(sample, name)
        if kind == "category":
            values[name] = _commonest(sample, name)
        if kind in ("category", "number"):
            features.append(Feature(kind, name))
        else:
            left_out[name] = kind
    features += [Feature("count", code) for code in _top(np.bincount(step), MAX_STEPS).tolist()]
    features += [Feature("link", key) for key in keys[_top(counts, MAX_LINKS)].tolist()]
    reference = frequent_links(log.offsets, step, len(names)).tolist()
    return Candidates(Vocabulary(with_lifecycle, names, reference, values), features, left_out)


def _kind(sample: Cases, name: str) -> str:
    """`number`, `category`, or the reason to leave the attribute out."""
    log, rules = sample.log, sample.rules
    if rules.label and name == column_named(rules.label, log.attributes):
        return "the label"
    words, texts = name_words(name), used_values(log, name)
    if len(texts) + bool((log.codes(name)[sample.first] < 0).any()) < 2:
        return "constant"
    if are_dates(texts):
        return DATE
    for core in ("activity", "resource"):
        one, other = log.column(name), log.column(core)
        if all(one[:n].cast("string").equals(other[:n].cast("string")) for n in (100, None)):
            return f"repeats the {core}"
    if are_numbers(texts) and not words.endswith((" id", " key")) and words != "id":
        return "number"
    wanted = name in {column_named(one, log.attributes) for one in rules.use}
    return "category" if wanted or len(texts) < max(3, len(sample) / 2) else ID


def _commonest(sample: Cases, name: str) -> list[str]:
    codes, names = sample.log.codes(name), sample.log.names(name)
    counts = np.bincount(codes[codes >= 0], minlength=len(names))
    by_name = to_numpy(pc.sort_indices(names)).astype(np.int64)
    return sorted(names.take(to_arrow(by_name[_top(counts[by_name], MAX_VALUES)])).to_pylist())


def _top(counts: Ints, most: int) -> Ints:
    order = np.argsort(-counts, kind="stable")[:most]
    return order[counts[order] > 0]
