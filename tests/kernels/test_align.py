"""Every twin of `align` finds what aligning each row plainly finds."""

import numpy as np
import pytest
from aligning import cost
from twins import BACKENDS, simulated

from cbr.kernels.align import EditCosts, StepChains, find_nearest_chains, group_rows, lay_out_chains

pytestmark = pytest.mark.filterwarnings("ignore:overflow")  # the simulator warns of carries

COSTS = [
    EditCosts(255, 255, 255, 255),
    EditCosts(255, 255, 255, 0),
    EditCosts(40, 255, 120, 200),
    EditCosts(90, 10, 255, 0),
    EditCosts(0, 30, 7, 255),
    EditCosts(0, 0, 0, 255),
]


def drawn(rng, kinds, count, letters, noise):
    """Copies of a few sequences, some of them with edits."""
    cases = []
    for kind in rng.integers(len(kinds), size=count):
        steps = []
        for step in kinds[kind]:
            other = int(rng.integers(letters))
            steps += (
                [[], [other], [step, other]][rng.integers(3)] if rng.random() < noise else [step]
            )
        times = rng.choice([0, 0, 1, 9, 100, 255], len(steps)).tolist()
        cases.append(list(zip(steps or [0], [0, *times], strict=False)))
    return cases


def chains(cases):
    steps, times = np.array([event for case in cases for event in case]).T
    offsets = np.cumsum([0, *map(len, cases)])
    return StepChains(offsets, steps.astype(np.uint16), times.astype(np.uint8))


def check(rng, past, asked, costs, k, prefixes, backend):
    rows = [(c, n) for c, case in enumerate(past) for n in range(1, len(case) + 1)]
    rows = [(c, n) for c, n in rows if (prefixes or n == len(past[c])) and rng.random() < 0.9]
    case, length = np.array(rows).T
    rank, wait = rng.permutation(len(rows)).astype(np.uint32), rng.integers(0, 9, len(rows))
    min_wait = rng.choice([0, 0, 4, 8, 9], len(asked)).astype(np.uint32)
    all_of = chains(past)
    laid = lay_out_chains(all_of, rng.permutation(len(past)))
    index = group_rows(*laid, all_of.offsets[case], length, rank, wait.astype(np.uint32))
    found = find_nearest_chains(index, chains(asked), min_wait, costs, k, backend)
    for q, query in enumerate(asked):
        each = [cost(query, one, *costs) for one in past]
        fit = [(each[c][n - 1], rank[r]) for r, (c, n) in enumerate(rows) if wait[r] >= min_wait[q]]
        wanted = (sorted(fit) + [(-1, -1)] * k)[:k]
        assert list(zip(found.distance[q], found.rank[q], strict=True)) == wanted


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("seed", range(12))
def test_the_nearest_rows_are_those_of_a_plain_alignment(backend, seed):
    rng, small = np.random.default_rng(seed), simulated(backend)
    if small and seed not in (3, 8):
        pytest.skip("too slow for the simulator")
    letters, k = rng.choice([2, 5, 70, 300]), rng.choice([1, 3, 15, 40])
    kinds = [
        rng.integers(letters, size=rng.integers(1, 6 if small else 10)).tolist() for _ in "abc"
    ]
    past = drawn(rng, kinds, 9 if small else 150, letters, rng.choice([0.02, 0.3]))
    asked = drawn(rng, kinds, 2 if small else 4, letters + 3, 0.3)
    check(rng, past, asked, COSTS[seed % 6], k, seed >= 6, backend)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("length", "letters", "costs"), [(64, 3, 1), (65, 3, 1), (130, 9, 0), (270, 1, 1)]
)
def test_cases_longer_than_a_word_or_a_count(backend, length, letters, costs):
    if simulated(backend) and length != 65:
        pytest.skip("too slow for the simulator")
    rng = np.random.default_rng(length)
    kinds = [rng.integers(letters, size=length).tolist(), [letters]]
    past = drawn(rng, kinds, 2 if simulated(backend) else 4, letters + 1, 0.1)
    asked = [*drawn(rng, kinds[:1], 1, letters + 1, 0.1), [(letters, 0)], past[0] + past[0][:3]]
    check(rng, past, asked, COSTS[costs], 2 if length < 255 else 4, False, backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_thousands_of_rows_with_the_same_steps(backend):
    """Most of them tie, so their ranks decide."""
    rng, count = np.random.default_rng(0), 100 if simulated(backend) else 200_000
    times, rank = rng.integers(0, 3, count), np.arange(count, dtype=np.uint32)
    rank[[0, -2]], times[-2] = rank[[-2, 0]], 0  # the first by rank lies far back
    codes = np.column_stack([0 * times, times]).astype(np.uint8).ravel()
    past = StepChains(2 * np.arange(count + 1), np.tile(np.uint16([0, 1]), count), codes)
    laid, zero = lay_out_chains(past, np.arange(count)), np.zeros(count, np.uint32)
    index = group_rows(*laid, past.offsets[:-1], np.full(count, 2), rank, zero)
    found = find_nearest_chains(index, chains([[(0, 0), (1, 0)]]), zero[:1], COSTS[0], 3, backend)
    assert found.rank[0].tolist() == sorted(rank[times == 0])[:3]
    times = rng.integers(256, size=count)
    past.times[1::2], wait = times, rng.integers(2, size=count, dtype=np.uint32)
    index = group_rows(
        *lay_out_chains(past, np.arange(count)), past.offsets[:-1], np.full(count, 2), rank, wait
    )
    found = find_nearest_chains(
        index, chains([[(0, 0), (1, 77)]]), zero[:1] + 1, COSTS[2], 9, backend
    )
    each = np.array([cost([(0, 0), (1, 77)], [(0, 0), (1, t)], *COSTS[2])[1] for t in range(256)])
    best = np.lexsort((rank, each[times], 1 - wait))[:9]
    assert found.rank[0].tolist() == rank[best].tolist()
    assert found.distance[0].tolist() == each[times[best]].tolist()


def test_a_query_over_the_limit_is_refused():
    one = chains([[(0, 0)]])
    zero = np.zeros(1, np.uint32)
    index = group_rows(*lay_out_chains(one, np.arange(1)), np.array([0]), np.array([1]), zero, zero)
    assert (
        find_nearest_chains(index, chains([[(0, 0)] * 1000]), zero, COSTS[0], 1).distance
        == 999 * 255
    )
    with pytest.raises(ValueError, match="1000 steps"):
        find_nearest_chains(index, chains([[(0, 0)] * 1001]), zero, COSTS[0], 1)
