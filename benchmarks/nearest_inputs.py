"""The rows and queries that the retrieval benchmarks search."""

from typing import NamedTuple

import numpy as np

from cbr.cases.cases import Cases
from cbr.data.samples import retail
from cbr.kernels.nearest import QueryBatch, TiledRows, pack_rows
from cbr.measures.measure import whole_seconds
from cbr.measures.registry import MEASURES
from cbr.retrieve import index
from cbr.sla.rules import Rules
from cbr.training.sample import draw_sample

RULES = Rules(end=(retail.END,), label=retail.LABEL)


class Work(NamedTuple):
    codes: np.ndarray  # [rows, columns], for the peers
    rows: TiledRows
    queries: QueryBatch
    guide: np.ndarray  # the one set of weights that a peer can build its index on

    def first(self, count):
        return self.queries.take(slice(count))

    def unfiltered(self):
        """The queries that the peers can answer too: the guide's weights, and no wait."""
        codes, weights, min_wait = self.queries
        return QueryBatch(codes, np.tile(self.guide, (len(weights), 1)), np.zeros_like(min_wait))


def uniform(rows, queries, columns=16):
    """Random codes, in the plain layout. All queries weigh alike, as the peers need."""
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 256, (rows + queries, columns), np.uint8)
    weights = (1 + rng.multinomial(256 - columns, np.ones(columns) / columns)).astype(np.uint8)
    packed = pack_rows(
        codes[:rows], rng.permutation(rows).astype(np.uint32), np.zeros(rows, np.uint32)
    )
    asked = QueryBatch(codes[rows:], np.tile(weights, (queries, 1)), np.zeros(queries, np.uint32))
    return Work(codes[:rows], packed, asked, weights)


def retail_index(measure, cases, queries):
    """The blocks of a real index. Running orders ask `learned`; unseen finished ones, `igsl`."""
    past = [_cases(log) for log in retail.generate_orders(cases)]
    fit = MEASURES[measure].train(draw_sample(past, RULES))
    coded = [index.EncodedCases.from_cases(fit, some) for some in past]
    part = index.build_part(fit, [piece._replace(states=piece.states.copy()) for piece in coded])
    finished = queries if measure == "igsl" else 0
    new = Cases.concat(
        [*map(_cases, retail.generate_orders(finished, queries - finished, seed=1))], RULES
    )
    idle_s = whole_seconds(new.idle_us(retail.NOW_S * 10**6))
    return [
        Work(
            np.concatenate([piece.states[asked.block].codes for piece in coded]),
            part.block(asked.block).rows,
            QueryBatch(asked.codes, asked.weights, idle_s[asked.cases]),
            fit.typical_weights()[asked.block],
        )
        for asked in fit.encode_queries(new, new.last)
    ]


def _cases(log):
    return Cases.at(log, RULES, retail.NOW_S * 10**6)
