from itertools import pairwise

import numpy as np
import pytest

from cbr.kernels.coding import LinkCoder, count_rows, find_longest_waits, rank_rows


@pytest.mark.parametrize("seed", range(6))
def test_a_link_has_the_time_of_all_its_passes(seed):
    rng, n = np.random.default_rng(seed), 5
    keys = sorted(rng.choice(n * n, [0, 1, 12][seed % 3], replace=False).tolist())
    floor, step = rng.choice([0, 128], len(keys)), np.int32([3, -1, 0, 4, 1, 2, -1])
    offsets = np.cumsum([4, *rng.integers(1, 30, 40)])
    codes = rng.integers(len(step), size=offsets[-1]).astype(np.uint8)
    time_us = rng.integers(0, 900, offsets[-1]).cumsum()
    found = LinkCoder.from_keys(keys, n, floor, 1000).encode(offsets, codes, step, time_us, True)
    for case, (start, stop) in enumerate(pairwise(offsets)):
        spent = {}
        for a, b in pairwise(range(start, stop)):
            link = step[codes[a]], step[codes[b]]
            spent[link] = spent.get(link, 0) + time_us[b] - time_us[a]
        for j, link in enumerate(divmod(key, n) for key in keys):
            code = round(min(1, spent.get(link, 0) / 1000) ** 0.5 * (255 - floor[j]) + floor[j])
            wanted = (code, True, spent[link]) if link in spent else (0, False, 0)
            assert tuple(one[case, j] for one in found) == wanted
    again = LinkCoder.from_keys(keys, n, floor, 1000).encode(offsets, codes, step, time_us, False)
    assert np.array_equal(again.codes, found.codes)


@pytest.mark.parametrize("seed", range(3))
def test_rows_rank_by_their_case_and_then_by_their_place(seed):
    rng = np.random.default_rng(seed)
    case = np.repeat(np.arange(50, dtype=np.int32), rng.integers(0, 4, 50))
    case_rank, ends = rng.permutation(50).astype(np.uint32), np.zeros(50, np.uint32)
    count_rows(case, case_rank, ends)
    rank = rank_rows(case, case_rank, ends.cumsum(dtype=np.uint32))
    assert rank.argsort().tolist() == sorted(range(len(case)), key=lambda i: case_rank[case[i]])
    wait = rng.integers(0, 3, len(case)).astype(np.uint32)
    wanted = [max(np.flatnonzero(case == c), key=wait.__getitem__) for c in np.unique(case)]
    assert find_longest_waits(case, wait).tolist() == wanted
