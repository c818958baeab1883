"""The steps after a search against their definitions, and the twins against each other."""

import numpy as np
import pytest
from twins import count_queries as count

from cbr.kernels import vote

LIMITS = (1.0, 1.25, 2.0)


def test_the_vote_follows_its_definition(place):
    rng, n = np.random.default_rng(0), count(place)
    weight, duration = rng.random((n, 9)), rng.integers(1, 300, (n, 9)).astype(float)
    weight *= 9 / weight.sum(axis=1, keepdims=True)
    elapsed = rng.integers(0, 130, n).astype(float)
    ballots = map(place.send, (weight, duration, np.full((n, 9), -1)), (float, float, np.int8))
    _, delay, p_late = vote.tally_votes(tuple(ballots), elapsed, np.full(n, 100.0), LIMITS)
    for i in range(n):
        total = np.maximum(duration[i], elapsed[i])
        shares = [weight[i][total > limit].sum() / 9 for limit in (100, 125, 200)]
        assert delay[i] == sum(share > 0.5 for share in shares)
        assert p_late[i] == pytest.approx(1 if elapsed[i] > 100 else (9 * shares[0] + 0.5) / 10)


@pytest.mark.parametrize("kind", ["ties", "tails", "neighbours"])
def test_a_quantile_is_the_least_value_with_that_share_of_the_weight(place, kind):
    rng, levels = np.random.default_rng(1), (0.5, 0.0, 0.1, 0.9, 1.0)
    shape = count(place), 12
    values = {
        "ties": rng.integers(-3, 4, shape).astype(float),
        "tails": np.exp(rng.normal(0, 20, shape)),
        "neighbours": 1 + rng.integers(0, 4, shape) * 2.0**-52,
    }[kind]
    weight, wanted = rng.integers(0, 3, shape).astype(float), np.arange(shape[0]) != 1
    weight[0] = 0
    found = vote.compute_quantiles(
        place.send(values, float), place.send(weight, float), levels, wanted
    )
    assert np.isnan(found[:2]).all()
    for own, shares, said in zip(values[2:], weight[2:], found[2:], strict=True):
        for level, value in zip(levels, said, strict=True):
            enough = [t for t in own[shares > 0] if shares[own <= t].sum() >= level * shares.sum()]
            assert value == min(enough)


def test_the_twins_agree_with_plain_arithmetic_in_every_bit(place):
    rng, n = np.random.default_rng(2), count(place)
    distance, scale = rng.integers(0, 3000, (n, 15)), 255.0 * rng.integers(1, 20, n)
    case = np.where(np.arange(15) < rng.integers(1, 30, (n, 1)), 1, -1)
    label = rng.integers(0, 4, (n, 15))
    similarity = vote.compute_similarities(place.send(distance, np.int32), scale)
    weight = vote.compute_weights(similarity, place.send(case, np.int32))
    ballots = weight, place.send(np.zeros((n, 15)), float), place.send(label, np.int8)
    p_late = vote.tally_votes(ballots, np.zeros(n), np.full(n, np.nan), LIMITS)[2]

    def summed(x):
        return x.cumsum(axis=1)[:, -1]

    near = np.maximum(0, 1 - distance / scale[:, None])
    raw = (case >= 0) / (1.02 - near)
    plain = raw * (case >= 0).sum(axis=1)[:, None] / summed(raw)[:, None]
    assert np.array_equal(similarity, near) and np.array_equal(weight, plain)
    assert np.array_equal(p_late, (summed(plain * (label > 0)) + 0.5) / (summed(plain) + 1))
