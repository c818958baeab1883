"""The measures by name, and a user's choice among them. A new one needs an entry here."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from cbr.cases.cases import Cases
from cbr.data.errors import InputError, Option
from cbr.kernels.align import EditCosts

from .graph import GraphEncoder, train_graph
from .igsl import IgslEncoder, train_igsl
from .learned.encoder import LearnedEncoder
from .learned.training import train_learned
from .measure import Measure
from .weights import OTHERS, Weights, WeightsArgument, is_link, read_weights

LEARNED = Measure(
    LearnedEncoder.name,
    train_learned,
    LearnedEncoder.from_data,
    compares_states=True,
    k=100,
    min_precedents=15,
    uses_trees=True,
)
IGSL = Measure(IgslEncoder.name, train_igsl, IgslEncoder.from_data, compares_states=False, k=15)
_WHOLE = Measure(
    GraphEncoder.name, train_graph, GraphEncoder.from_data, compares_states=False, k=15
)
GRAPH = replace(_WHOLE, compares_states=True, k=50, for_finished=_WHOLE)
MEASURES = {measure.name: measure for measure in (LEARNED, IGSL, GRAPH)}


@dataclass(frozen=True)
class MeasureChoice:
    """The measure that a user has named, if any, and the user's weights for each measure."""

    name: str | None = None
    weights: dict[str, Weights] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.name not in (None, *MEASURES):
            raise InputError(Option("measure"), f" is {' or '.join(MEASURES)}, not {self.name!r}")

    @staticmethod
    def parse(name: str | None, weights_source: WeightsArgument = None) -> MeasureChoice:
        """Parse `--measure` and `--weights`. Weights for a single measure also select it."""
        tables = read_weights(weights_source, list(MEASURES))
        weights = {key or name or _guess_measure(table): table for key, table in tables.items()}
        choice = MeasureChoice(
            name or (next(iter(weights)) if len(weights) == 1 else None), weights
        )
        if name and weights and name not in weights:
            raise InputError(Option("weights"), f" has no table for the measure {name}")
        if GRAPH.name in weights:  # its costs can be checked without training
            GraphEncoder(False, 1, None).with_weights(weights[GRAPH.name])
        return choice

    def measure(self, name: str | None = None) -> Measure:
        """Return the named measure with its weights; by default the one for open cases."""
        measure = MEASURES[name or self.name or LEARNED.name]
        weights, whole = self.weights.get(measure.name), measure.for_finished
        return replace(
            measure, weights=weights, for_finished=whole and replace(whole, weights=weights)
        )

    @property
    def for_targets(self) -> MeasureChoice:
        """The choice for `predict`, in which `learned` replaces a whole-case measure."""
        return self if self.measure().compares_states else replace(self, name=LEARNED.name)

    def split_cases(self, cases: Cases) -> list[tuple[Measure, Cases]]:
        """Split cases by the measure that scores them.

        By default, finished cases on a labelled base get `igsl`, as in the paper.
        """
        measure = self.measure()
        other = self.measure(IGSL.name) if cases.rules.label and not self.name else None
        if not (other := other or measure.for_finished):
            return [(measure, cases)]
        if len(cases) and cases.finished.min() == cases.finished.max():
            return [(other if cases.finished[0] else measure, cases)]
        return [(measure, cases.take(~cases.finished)), (other, cases.take(cases.finished))]


def _guess_measure(weights: Weights) -> str:
    """Guess the measure for weights that are not in a measure's table."""
    names = [name for name, _ in weights.given if name != OTHERS]
    if any(name.lower() in EditCosts._fields for name in names):
        return GRAPH.name
    links = all(is_link(name) and not name.startswith("times ") for name in names)
    return IGSL.name if names and links else LEARNED.name
