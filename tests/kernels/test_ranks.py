from bisect import bisect_left

import numpy as np
import pytest

from cbr.kernels.ranks import Scale


@pytest.mark.parametrize("count", [0, 1, 2, 77, 254, 255])
def test_a_value_gets_the_code_of_its_place_among_the_edges(count):
    rng = np.random.default_rng(count)
    edges = sorted(rng.choice(600, count, replace=False) - 300.0)
    below = [*sorted(rng.choice(255, count, replace=False).tolist()), 255]
    values = [*np.arange(-302, 302, 0.5), -np.inf, np.inf]

    def plainly(value):
        place = bisect_left(edges, value)
        return (below[place] + below[place + 1]) // 2 if value in edges else below[place]

    assert Scale.of(edges, below).code(np.array(values)).tolist() == list(map(plainly, values))
