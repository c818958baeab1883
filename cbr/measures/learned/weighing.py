"""`learned` under a researcher's own weights, which may bring in other features."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import ClassVar

import numpy as np

from cbr.data.errors import InputError, Option
from cbr.data.text import quoted
from cbr.measures.features.prefixes import Prefixes
from cbr.measures.weights import Weights, as_bytes
from cbr.model.cases import Cases

from .fit import Column, Learned, Past


@dataclass(frozen=True)
class Weighed(Learned):
    name: ClassVar[str] = "learned-weighed"  # its index lies beside the usual one


def weighed(fit: Learned, past: Cases, weights: Weights) -> Weighed:
    """The usual weights are each partition's shares, which sum to 1."""
    titles = [fit.vocabulary.title(feature) for feature in fit.features]
    named = weights.named(list(dict.fromkeys([*titles, *fit.left_out])), "feature")
    for name, weight in named.items():
        if weight and name not in titles:
            raise InputError(
                Option("weights"), f": {quoted(name)} is left out ({fit.left_out[name]})"
            )
    if not any(named.values()) and (not weights.others or named.keys() >= set(titles)):
        raise InputError(Option("weights"), ": at least one feature must be above 0")
    own = {j: named[t] / titles.count(t) for j, t in enumerate(titles) if t in named}
    prefixes, rows, columns = Prefixes(past, fit.vocabulary), Past.of(past).rows, []
    for usual, at in zip(fit.columns, fit.split(prefixes, rows), strict=True):
        known = {column.feature: column for column in usual if column.edges}
        total = sum(column.weight for column in usual)
        shares = {j: weights.others * column.weight / total for j, column in known.items()}
        for j, weight in own.items() if len(at) else ():
            known[j] = known.get(j) or Column.ranking(j, fit.values(prefixes, j, rows[at]))
            shares[j] = weight
        heaviest = sorted(shares, key=lambda j: -shares[j])[:256]
        coded = as_bytes(np.array([[shares[j] for j in heaviest]]))[0].tolist()
        kept = [known[j]._replace(weight=w) for j, w in zip(heaviest, coded, strict=True) if w]
        columns.append(kept or [Column(0, 255, [], [255])])  # all states are alike
    data = {one.name: getattr(fit, one.name) for one in fields(fit)}
    return replace(Weighed(**data), columns=columns)
