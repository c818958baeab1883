"""All the features that a model may use, as an Arrow table with a row for each of some events."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any, Self

import pyarrow as pa

from cbr.cases.cases import Cases
from cbr.data.columns import Ints, from_codes, to_arrow, to_strings
from cbr.data.infer.zones import SECOND

from .prefixes import CATEGORIES, DATES, Feature, PrefixFeatures, Vocabulary
from .queues import FIGURES, QueueHistory, Queues
from .values import MISSING

RESERVED = ("case", "time", "remaining_s")  # the columns that `CaseBase.features` puts first


@dataclass(frozen=True)
class FeatureTable:
    """The columns of the table. Those of the queues depend on other cases, so they come last."""

    vocabulary: Vocabulary
    features: list[Feature]
    queues: Queues | None

    @staticmethod
    def from_features(
        past: Cases, vocabulary: Vocabulary, features: list[Feature], rate: float
    ) -> FeatureTable:
        """Build the table and choose its queues. `past` is the share `rate` of finished cases."""
        has_queues = bool((past.log.lengths > 1).any())
        queues = Queues.from_cases(past, vocabulary, features, rate) if has_queues else None
        return FeatureTable(vocabulary, features, queues)

    def compute(self, cases: Cases, rows: Ints, queued: QueueHistory | None) -> pa.Table:
        """Return the features at these events. Those of the queues need `queued`."""
        log, vocabulary = cases.log, self.vocabulary
        prefixes = PrefixFeatures(cases, vocabulary)
        columns: dict[str, pa.Array] = {}

        def add(name: str, values: pa.Array) -> None:
            while name in columns or name in RESERVED:
                name += "_"
            columns[name] = values

        for feature in self.features:
            title = vocabulary.title(feature)
            if feature.kind in ("step", "previous"):
                steps = to_strings(vocabulary.steps)
                add(title, from_codes(prefixes[feature][rows], steps).cast(pa.string()))
            elif feature.kind in CATEGORIES:
                name = feature.of or "resource"
                add(
                    title,
                    from_codes(log.latest_codes(name)[rows], log.names(name)).cast(pa.string()),
                )
            # The score of a whole text is left out, since it has seen the answers.
            elif feature.kind != "text" and not (feature.kind == "word" and title in columns):
                values = prefixes[feature][rows].astype(float)
                unit = SECOND if feature.kind in ("elapsed", "gap", *DATES) else 1
                title += f" topic {feature.of + 1}" if feature.kind == "topic" else ""
                add(title, to_arrow(values / unit, values != MISSING))
        if self.queues and queued:
            figures = queued.measure(cases, rows, log.time_us[rows])
            for (queue, column), (figure, name) in product(
                enumerate(self.queues.columns), enumerate(FIGURES)
            ):
                add(f"{column} queue: {name}", to_arrow(figures[:, queue, figure]))
        return pa.table(columns)

    def to_data(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        return cls(
            Vocabulary(**data["vocabulary"]),
            [Feature(*feature) for feature in data["features"]],
            data["queues"] and Queues(**data["queues"]),
        )
