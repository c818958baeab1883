"""Choose the features that a fit may use, and say why the others are left out."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from cbr.data.columns import Floats, Ints, to_arrow, to_numpy
from cbr.data.infer.roles import column_named
from cbr.data.infer.zones import DAY, SECOND
from cbr.discovery.frequent import frequent_links
from cbr.kernels.count import link_counts
from cbr.model.cases import Cases
from cbr.model.rules import CLASSES
from cbr.model.steps import lifecycle_varies, steps

from .prefixes import Feature, Vocabulary
from .values import MISSING, are_dates, are_numbers, numbers

MAX_STEPS = 60
MAX_LINKS = 32
MAX_VALUES = 2000
TRACKS_DURATION = 0.97
_HINDSIGHT = re.compile(
    r"variant|duration|outcome|\b(label|remaining|closed|resolved|end|enddate|late|delayed"
    r"|overdue|breach(ed)?|throughput|cycle time)\b"
)


class Candidates(NamedTuple):
    vocabulary: Vocabulary
    features: list[Feature]
    left_out: dict[str, str]  # a column, and the reason


def candidates(sample: Cases) -> Candidates:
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
    ignored = {column_named(name, ["resource", *log.attributes]) for name in sample.rules.ignore}
    if "resource" in ignored:
        left_out["resource"] = "--ignore"
    elif len(np.unique(log.codes("resource"))) > 1:
        kinds += ["resource", "handovers", "resources"]
        values["resource"] = _commonest(sample, "resource")
    features = [Feature(kind) for kind in kinds]
    for name in sorted(log.attributes):
        if not (log.codes(name) >= 0).any():
            continue
        kind = "--ignore" if name in ignored else _kind(sample, name)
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


def stamped_later(sample: Cases, name: str) -> bool:
    """Whether an attribute tells open cases from finished ones at their very first event, as an
    export's "status" or "resolution" does. It then says how a case stands today, not back then."""
    first = sample.log.codes(name)[sample.first]
    running, ended = first[~sample.finished], first[sample.finished]
    if not len(running):
        return False
    if (running < 0).mean() >= 0.95:
        return bool((ended >= 0).mean() >= 0.2)
    values, counts = np.unique(running, return_counts=True)
    commonest = values[_top(counts, 5)]
    foreign = [value for value in commonest if (ended == value).mean() < 0.005]
    return bool(np.isin(running, foreign).mean() > 0.5)


def agreement(values: Floats, duration_us: Ints) -> float:
    """Among pairs that differ in both, the share that the values put in the durations' order, or
    in its reverse: from 0.5 for no relation to 1. Pairs are fixed, so that this is repeatable."""
    alike = unlike = 0
    for shift in range(1, min(len(values), 9)):
        sign = np.sign(values - np.roll(values, shift))
        sign *= np.sign(duration_us - np.roll(duration_us, shift))
        alike, unlike = alike + int((sign > 0).sum()), unlike + int((sign < 0).sum())
    return max(alike, unlike) / (alike + unlike) if alike + unlike >= 100 else 0.5


def _kind(sample: Cases, name: str) -> str:
    """`number`, `category`, or the reason to leave the attribute out."""
    log, rules = sample.log, sample.rules
    if rules.label and name == column_named(rules.label, log.attributes):
        return "the label"
    words = re.sub(r"[\W_]+", " ", re.sub(r"([a-z])([A-Z])", r"\1 \2", name)).lower().strip()
    codes = log.latest(name)
    used = np.unique(codes[codes >= 0])
    texts = log.names(name).take(to_arrow(used))
    if _HINDSIGHT.search(words) or (words == "delay" and set(texts.to_pylist()) <= set(CLASSES)):
        return "hindsight, by its name"
    if len(used) + bool((codes < 0).any()) < 2:
        return "constant"
    if are_dates(texts):
        return "a date"
    for core in ("activity", "resource"):
        if log.column(name).cast("string").equals(log.column(core).cast("string")):
            return f"repeats the {core}"
    if are_numbers(texts) and not words.endswith((" id", " key")) and words != "id":
        tracks = tracking(sample, name) > TRACKS_DURATION
        return "hindsight: it tracks the duration" if tracks else "number"
    return "category" if len(used) < max(3, len(sample) / 2) else "an id"


def tracking(sample: Cases, name: str) -> float:
    """How well a number that a case has from its first event on foretells its duration."""
    value = numbers(sample.log.names(name))[0]
    first = np.append(value, MISSING)[sample.log.codes(name)[sample.first]]
    known = first != MISSING
    if len(np.unique(first[known])) < 5:
        return 0.5
    return agreement(first[known], sample.duration_us[known])


def _commonest(sample: Cases, name: str) -> list[str]:
    codes, names = sample.log.codes(name), sample.log.names(name)
    counts = np.bincount(codes[codes >= 0], minlength=len(names))
    by_name = to_numpy(pc.sort_indices(names)).astype(np.int64)
    return sorted(names.take(to_arrow(by_name[_top(counts[by_name], MAX_VALUES)])).to_pylist())


def _top(counts: Ints, most: int) -> Ints:
    order = np.argsort(-counts, kind="stable")[:most]
    return order[counts[order] > 0]
