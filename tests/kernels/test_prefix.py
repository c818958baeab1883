from itertools import pairwise
from math import sqrt

import numpy as np
import pytest

from cbr.discovery.counts import find_frequent_links, flag_frequent
from cbr.kernels.count import prefix


@pytest.mark.parametrize(("n", "longest"), [(1, 4), (5, 15), (40, 700), (50_000, 20)])
def test_running_figures_equal_those_of_each_prefix_alone(monkeypatch, n, longest):
    monkeypatch.setattr("cbr.kernels.events.EVENTS_PER_THREAD", 10)
    rng = np.random.default_rng(n)
    offsets = np.append(0, rng.integers(1, longest, 3000 // longest).cumsum())
    codes = rng.integers(-1, n, offsets[-1]).astype(np.int32)
    model = {link for link in pairwise(codes[: len(codes) // 100].tolist()) if min(link) >= 0}
    reference = np.array(sorted(a * n + b for a, b in model), np.int64)
    wanted = []
    for start, stop in pairwise(offsets):
        for end in range(start + 1, stop + 1):
            trace = codes[start:end].tolist()
            known, links = [code for code in trace if code >= 0], set(pairwise(trace))
            wanted.append((
                len(known) - len(set(known)),
                len(set(known)),
                sum(a != b for a, b in pairwise(known)),
                len(links - model),
                len(links & model) / (sqrt(len(links) * len(model)) or 1),
            ))  # fmt: skip
    found = (
        prefix.count_loops(offsets, codes),
        prefix.count_distinct(offsets, codes),
        prefix.count_handovers(offsets, codes),
        prefix.count_unexpected(offsets, codes, reference, n),
        prefix.compute_conformance(offsets, codes, reference, n),
    )
    assert list(zip(*found, strict=True)) == wanted


def test_frequent_links_leave_out_the_rare_and_keep_ties():
    assert flag_frequent(np.array([1, 60, 38, 1])).tolist() == [False, True, True, False]
    assert flag_frequent(np.ones(200, np.int64)).all()
    codes = np.array([0, 1] * 99 + [1, 0], np.int32)
    assert find_frequent_links(np.arange(0, 201, 2), codes, 2).tolist() == [1]
