from bisect import bisect_left

import numpy as np
import pytest

from cbr.kernels.coding import CodeBuffer, QuantileScales


def scale(rng, count):
    edges = sorted(rng.choice(600, count, replace=False) - 300.0)
    return edges, [*sorted(rng.choice(255, count, replace=False).tolist()), 255]


def plainly(value, edges, below):
    place = bisect_left(edges, value)
    return (below[place] + below[place + 1]) // 2 if value in edges else below[place]


@pytest.mark.parametrize("count", [0, 1, 2, 77, 254, 255])
def test_a_value_gets_the_code_of_its_place_among_the_edges_of_its_block(count):
    rng = np.random.default_rng(count)
    own = {2: (1, *scale(rng, count)), 0: (2, *scale(rng, 9))}
    scales = QuantileScales.from_edges(3, [(block, *one) for block, one in own.items()])
    values = np.array([*np.arange(-302, 302, 0.5), -np.inf, np.inf])
    rows = np.tile(rng.permutation(len(values)), 3)
    block = np.repeat(np.int32([2, 1, 0]), len(values))
    wanted = np.full((len(rows), 3), 7, np.uint8)
    for i in np.flatnonzero(block != 1):
        column, *rule = own[block[i]]
        wanted[i, column] = plainly(values[rows[i]], *rule)
    coded, looked_up = (
        CodeBuffer(rows, block, 3 * np.arange(len(rows)), np.full(wanted.size, 7, np.uint8))
        for _ in range(2)
    )
    scales.encode(values, coded)
    scales.look_up(scales.build_table(values), np.append(np.arange(len(values) - 1), -1), looked_up)
    assert coded.codes.tolist() == looked_up.codes.tolist() == wanted.ravel().tolist()
