from math import sqrt

import numpy as np
import pytest
from twins import BACKENDS, simulated

from cbr.kernels import footprints


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("n", "density"), [(1, 0.5), (4, 0.0), (12, 0.5), (30, 0.1)])
def test_relations_of_a_stack_follow_the_definitions(monkeypatch, backend, n, density):
    monkeypatch.setattr("cbr.kernels.footprints.cpu.WORDS_PER_THREAD", 1)
    size = 6 if simulated(backend) else 2500 if n < 20 else 100
    rng = np.random.default_rng(n)
    follows = rng.random((size, n, n)) < density
    both = follows & follows.mT & ~np.eye(n, dtype=bool)
    triples = both & (rng.random(both.shape) < 0.6)
    model = rng.random((n, n)) < 0.3
    loop = triples & triples.mT
    parallel = both & ~loop
    causal = (follows & ~follows.mT) | loop

    packed = footprints.build_stack(*map(np.flatnonzero, (follows, triples, model)), n, size)
    related = footprints.find_relations(packed, backend)

    sets = [follows, follows & model, causal, np.triu(parallel), follows * np.eye(n), np.triu(loop)]
    tallies = [flags.sum(axis=(1, 2)).tolist() for flags in sets]
    assert related.tallies.tolist() == tallies
    assert related.cosine.tolist() == [
        shared / (sqrt(own * model.sum()) or 1) for own, shared in zip(*tallies[:2], strict=True)
    ]
    for i in range(0, size, size // 6):
        for plane, flags in zip(related.planes, (causal[i], causal[i].T, parallel[i]), strict=True):
            assert np.array_equal(
                footprints.decode_pairs(packed, plane[:, i]), np.flatnonzero(np.triu(flags))
            )
