from collections import Counter
from itertools import combinations, pairwise

import numpy as np
import pytest
from twins import BACKENDS, simulated

from cbr.kernels.count import count_pairs
from cbr.kernels.count.pairs import KINDS, CodedEvents


@pytest.fixture(autouse=True)
def several_runs(monkeypatch):
    monkeypatch.setattr("cbr.kernels.events.EVENTS_PER_THREAD", 10)
    monkeypatch.setattr("cbr.kernels.events.count_threads", lambda: 3)


def random_events(seed, cases, n, groups=0, longest=12):
    rng = np.random.default_rng(seed)
    offsets = np.append(0, rng.integers(1, longest + 1, cases).cumsum())
    codes = rng.integers(0, n, offsets[-1]).astype(np.int32)
    codes[2:] = np.where(rng.random(len(codes[2:])) < 0.2, codes[:-2], codes[2:])
    codes[rng.random(len(codes)) < 0.15] = -1
    time_us = rng.integers(0, 10**12, len(codes)).cumsum() - 10**13
    group = rng.integers(0, max(groups, 1), cases if groups else 0).astype(np.int32)
    return CodedEvents(offsets, codes, n, time_us, group, max(groups, 1))


def oracle(kind, events):
    counts, waits = Counter(), Counter()
    for case, (start, stop) in enumerate(pairwise(events.offsets.tolist())):
        group = int(events.groups[case]) if len(events.groups) else 0
        trace, times = events.codes[start:stop].tolist(), events.time_us[start:stop].tolist()
        known = [code for code in trace if code >= 0]
        found = {
            "flow": pairwise(trace),
            "triple": (trace[i : i + 2] for i in range(len(trace) - 2)
                       if trace[i] == trace[i + 2] != trace[i + 1]),
            "handover": pairwise(known),
            "together": combinations(sorted(set(known)), 2),
        }[kind]  # fmt: skip
        for i, (a, b) in enumerate(found):
            if a >= 0 and b >= 0:
                key = (group * events.n + a) * events.n + b
                counts[key] += 1
                waits[key] += times[i + 1] - times[i] if kind == "flow" and times else 0
    return [(key, counts[key], *divmod(waits[key], 10**6)) for key in sorted(counts)]


def rows(pairs):
    return list(zip(*(column.tolist() for column in pairs), strict=True))


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n", "groups"), [(4, 0), (5, 3), (1400, 0), (20_000, 1_000_000)])
def test_counts_equal_a_plain_count(backend, kind, n, groups):
    events = random_events(n, 12 if simulated(backend) else 3000, n, groups)
    assert rows(count_pairs(kind, events, backend)) == oracle(kind, events)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("backend", BACKENDS)
def test_waits_add_up_exactly_beyond_64_bits(backend):
    cases = 60 if simulated(backend) else 100_000
    waits = np.resize([3 * 10**17 + 999_999, 4 * 10**15 + 999_998], cases)
    time_us = np.column_stack([np.zeros(cases, np.int64), waits]).ravel()
    events = CodedEvents(np.arange(0, 2 * cases + 1, 2), np.zeros(2 * cases, np.int32), 1, time_us)
    assert rows(count_pairs("flow", events, backend)) == [
        (0, cases, *divmod(sum(waits.tolist()), 10**6))
    ]


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kind", KINDS)
def test_one_long_case_outgrows_the_first_table(backend, kind):
    length, people = (30, 26) if simulated(backend) else (10_000, 400)
    codes = (np.arange(length) * 7 % people * 50).astype(np.int32)
    events = CodedEvents(np.array([0, length]), codes, 20_000)
    assert rows(count_pairs(kind, events, backend)) == oracle(kind, events)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kind", KINDS)
def test_nothing_to_count(backend, kind):
    assert (
        rows(count_pairs(kind, CodedEvents(np.array([0]), np.empty(0, np.int32), 0), backend)) == []
    )
    assert (
        rows(count_pairs(kind, CodedEvents(np.array([0, 3]), np.full(3, -1, np.int32), 0), backend))
        == []
    )
