"""The measures, by name, and the choice among them. A new one needs a `Fit`, and a line here."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from cbr.data.errors import InputError, Option
from cbr.kernels.align import Costs
from cbr.model.cases import Cases

from .graph.fit import Graph, learn_scale
from .igsl import Igsl, learn_links
from .learned.fit import Learned
from .learned.learning import learn_weights
from .measure import Measure
from .weights import OTHERS, GivenWeights, Weights, is_link, read_weights

LEARNED = Measure(
    Learned.name, learn_weights, Learned.from_data, by_state=True, k=100, least=15, with_trees=True
)
IGSL = Measure(Igsl.name, learn_links, Igsl.from_data, by_state=False, k=15)
_WHOLE = Measure(Graph.name, learn_scale, Graph.from_data, by_state=False, k=15)
GRAPH = replace(_WHOLE, by_state=True, k=50, for_finished=_WHOLE)
MEASURES = {measure.name: measure for measure in (LEARNED, IGSL, GRAPH)}


@dataclass(frozen=True)
class Choice:
    """The measure that was asked for, if any, and the weights of each."""

    name: str | None = None
    weights: dict[str, Weights] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.name not in (None, *MEASURES):
            raise InputError(Option("measure"), f" is {' or '.join(MEASURES)}, not {self.name!r}")

    @staticmethod
    def of(name: str | None, given: GivenWeights = None) -> Choice:
        """Weights for one measure alone choose it."""
        tables = read_weights(given, list(MEASURES))
        weights = {key or name or _meant(table): table for key, table in tables.items()}
        choice = Choice(name or (next(iter(weights)) if len(weights) == 1 else None), weights)
        if name and weights and name not in weights:
            raise InputError(Option("weights"), f" has no table for the measure {name}")
        if GRAPH.name in weights:  # whose names are known without a fit
            Graph(False, 1, None).weighed(weights[GRAPH.name])
        return choice

    def measure(self, name: str | None = None) -> Measure:
        """That one, or else the one for running cases, with its weights."""
        measure = MEASURES[name or self.name or LEARNED.name]
        weights, whole = self.weights.get(measure.name), measure.for_finished
        return replace(
            measure, weights=weights, for_finished=whole and replace(whole, weights=weights)
        )

    @property
    def for_targets(self) -> Choice:
        """Whole cases tell no next step, so `learned` answers for a monitor that runs `igsl`."""
        return self if self.measure().by_state else replace(self, name=LEARNED.name)

    def groups(self, cases: Cases) -> list[tuple[Measure, Cases]]:
        """By default, finished cases on a labelled base get the paper's measure."""
        measure = self.measure()
        other = self.measure(IGSL.name) if cases.rules.label and not self.name else None
        if not (other := other or measure.for_finished):
            return [(measure, cases)]
        if len(cases) and cases.finished.min() == cases.finished.max():
            return [(other if cases.finished[0] else measure, cases)]
        return [(measure, cases.take(~cases.finished)), (other, cases.take(cases.finished))]


def _meant(weights: Weights) -> str:
    """The measure for names that stand in no table."""
    names = [name for name, _ in weights.given if name != OTHERS]
    if any(name.lower() in Costs._fields for name in names):
        return GRAPH.name
    links = all(is_link(name) and not name.startswith("times ") for name in names)
    return IGSL.name if names and links else LEARNED.name
