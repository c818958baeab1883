from types import SimpleNamespace

import numpy as np
import pytest
from making import table, tickets

from cbr.cases.cases import Cases
from cbr.cases.precedents import FinishedCases
from cbr.data.columns import stable_hash, to_strings, unpack_strings
from cbr.data.reading.read import read_log
from cbr.measures.queries import encode
from cbr.measures.registry import MEASURES
from cbr.retrieve.index import EncodedCases, IndexPart, build_part
from cbr.retrieve.search import merge_results, search_part
from cbr.reuse.vote import Proposals, vote
from cbr.sla.clock import FOREVER
from cbr.sla.rules import Rules
from cbr.training.sample import draw_sample

RULES = Rules(end=("close",))


@pytest.fixture(scope="module")
def past():
    return Cases.at(read_log([table(*tickets(120))]), RULES, FOREVER)


def plainly(fit, past, masked, question, query):
    """(case, position) of the precedents: sort every state, and keep each case's first."""
    ids, end_us = past.log.ids.to_pylist(), past.log.time_us[past.last].tolist()
    blocks, found = fit.encode_precedents(past), {}

    def add(states, distances, limit):
        rows = zip(
            distances, states.case.tolist(), states.position.tolist(), states.wait_s, strict=True
        )
        for _, case, position, wait_s in sorted(
            rows, key=lambda r: (r[0], -end_us[r[1]], ids[r[1]], r[2])
        ):
            allowed = not masked[case] and ids[case] != question.ids[query].as_py()
            if allowed and wait_s >= question.min_wait_s[query] and len(found) < limit:
                found.setdefault(ids[case], position)

    for block, cases, codes, weights in question.blocks:
        for i in np.flatnonzero(cases == query):
            gaps = np.abs(blocks[block].codes.astype(int) - codes[i])
            add(blocks[block], (gaps @ weights[i].astype(int)).tolist(), question.k)
    add(blocks[-1], [0] * len(blocks[-1].case), question.min_precedents)
    return list(found.items())


@pytest.mark.parametrize("measure", ["learned", "igsl"])
@pytest.mark.parametrize(("seed", "k"), [(0, 1), (1, 20), (2, 100), (3, 500)])
def test_any_split_into_parts_finds_what_a_plain_sort_finds(past, measure, seed, k):
    rng, fit = np.random.default_rng(seed), MEASURES[measure].train(draw_sample([past], RULES))
    rows = rng.choice(len(past.log.case), 25, replace=False)
    log = past.log.take_prefixes(rows[np.unique(past.log.case[rows], return_index=True)[1]])
    asked = Cases.running(log, RULES)
    idle_us = rng.choice([0, 5, 20, 30, 500], len(log)) * 3_600_000_000
    question = encode(MEASURES[measure], fit, asked, idle_us, k)
    masked, home = rng.random(len(past)) < 0.2, rng.integers(0, seed + 1, len(past))
    lists = [
        search_part(
            build_part(fit, [EncodedCases.from_cases(fit, past.take(home == i))]),
            masked[home == i],
            question,
            "cpu",
        )
        for i in range(seed + 2)
    ]
    found = merge_results(lists, question)
    ids = found.finished.ids.to_pylist()
    for query in range(len(log)):
        pairs = zip(found.case[query], found.position[query], strict=True)
        ours = [(ids[case], position) for case, position in pairs if case >= 0]
        assert ours == plainly(fit, past, masked, question, query)


@pytest.mark.parametrize("size", [0, 1, 150_000])  # so many that some share half of a hash
def test_a_part_finds_its_own_cases_and_no_others(size):
    ids = ["", "é" * 8, "x" * 17, *(f"order-{i}" for i in range(2 * size))]
    own = to_strings(ids[:size])
    keys = np.sort(stable_hash(own) >> 32 << 32 | np.arange(size, dtype=np.uint64))
    arrays = dict(zip(("id_offsets", "id_text"), unpack_strings(own), strict=True), id_keys=keys)
    part = IndexPart(dict.fromkeys(FinishedCases._fields) | arrays)
    assert part.find(to_strings(ids)[1:]).tolist() == [*range(size), *[-1] * (size + 3)][1:]
    assert part.find(to_strings([""])).tolist() == [0 if size else -1]


def test_the_time_left_is_a_quantile_of_the_ballots_and_agrees_with_the_class():
    rng = np.random.default_rng(0)
    weight, duration = rng.random((200, 9)), rng.integers(1, 300, (200, 9)).astype(float)
    weight *= 9 / weight.sum(axis=1, keepdims=True)
    elapsed = rng.integers(0, 130, 200).astype(float)
    ballots = Proposals(weight, duration, np.full(weight.shape, -1, np.int8))
    cases = SimpleNamespace(rules=RULES, finished=np.zeros(200, bool))
    standing = SimpleNamespace(cases=cases, elapsed_us=elapsed, deadline_us=np.full(200, 100.0))
    outcome = vote(standing, SimpleNamespace(compares_states=True), ballots)
    for i in range(200):
        total = np.maximum(duration[i], elapsed[i])
        for remaining, level in zip(outcome.remaining_us[i], (0.5, 0.1, 0.9), strict=True):
            finish = min(t for t in total if weight[i][total <= t].sum() >= 9 * level)
            assert remaining == finish - elapsed[i]
        finish = outcome.remaining_us[i, 0] + elapsed[i]
        assert outcome.delay[i] == sum(finish > limit for limit in (100, 125, 200))
