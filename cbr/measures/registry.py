"""The measures by name, and a user's choice among them. A new one needs an entry here."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import entry_points

from cbr.cases.cases import Cases
from cbr.data.errors import InputError, Option
from cbr.data.text import error_text
from cbr.kernels.align import EditCosts

from .custom import FeatureMeasure, to_measure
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
ENTRY_POINTS = "cbr.measures"  # the group under which packages register theirs

MeasureArgument = str | FeatureMeasure | None


@dataclass(frozen=True)
class MeasureChoice:
    """The measure that a user has named, if any, and the user's weights for each measure."""

    name: str | None = None
    weights: dict[str, Weights] = field(default_factory=dict)
    custom: FeatureMeasure | None = None

    def __post_init__(self) -> None:
        if self.name not in (None, *self.known):
            names = " or ".join([*MEASURES, *sorted(entry_points(group=ENTRY_POINTS).names)])
            raise InputError(Option("measure"), f" is {names}, not {self.name!r}")

    @cached_property
    def known(self) -> dict[str, Measure]:
        """The built-in measures, and any of the user's."""
        return MEASURES | ({self.custom.name: to_measure(self.custom)} if self.custom else {})

    @staticmethod
    def parse(measure: MeasureArgument, weights_source: WeightsArgument = None) -> MeasureChoice:
        """Parse `--measure` and `--weights`. Weights for a single measure also select it."""
        custom = _find_custom(measure)
        name = custom.name if custom else measure and str(measure)
        tables = read_weights(weights_source, [*MEASURES, *([custom.name] if custom else [])])
        weights = {key or name or _guess_measure(table): table for key, table in tables.items()}
        choice = MeasureChoice(
            name or (next(iter(weights)) if len(weights) == 1 else None), weights, custom
        )
        if name and weights and name not in weights:
            raise InputError(Option("weights"), f" has no table for the measure {name}")
        if GRAPH.name in weights:  # its costs can be checked without training
            GraphEncoder(False, 1, None).with_weights(weights[GRAPH.name])
        return choice

    def measure(self, name: str | None = None) -> Measure:
        """Return the named measure with its weights; by default the one for open cases."""
        measure = self.known[name or self.name or LEARNED.name]
        weights, whole = self.weights.get(measure.name), measure.for_finished
        return replace(
            measure, weights=weights, for_finished=whole and replace(whole, weights=weights)
        )

    def with_name(self, name: str | None) -> MeasureChoice:
        """Return the choice of another measure, which a package may have registered."""
        if name is None or name in self.known:
            return replace(self, name=name or self.name)
        return replace(self, name=name, custom=_find_custom(name))

    @property
    def for_targets(self) -> MeasureChoice:
        """The choice for `predict`, in which `learned` replaces a measure that it cannot use."""
        return (
            self
            if self.measure().compares_states and not self.custom
            else replace(self, name=LEARNED.name)
        )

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


def _find_custom(measure: MeasureArgument) -> FeatureMeasure | None:
    """Return the user's own measure, or the one that a package has registered under a name."""
    if isinstance(measure, FeatureMeasure):
        if measure.name in MEASURES:
            raise InputError(Option("measure"), f": the name {measure.name!r} is taken")
        return measure
    if callable(measure):
        raise InputError(
            Option("measure"), " takes a function as cbr.FeatureMeasure(name, function)"
        )
    if not isinstance(measure, str) or measure in MEASURES:
        return None
    for entry in entry_points(group=ENTRY_POINTS, name=measure):
        try:
            found = entry.load()
        except Exception as error:
            fault = f" {measure!r} cannot be loaded from {entry.value}: {error_text(error)}"
            raise InputError(Option("measure"), fault) from error
        if not isinstance(found, FeatureMeasure):
            raise InputError(Option("measure"), f" {measure!r}: {entry.value} is no FeatureMeasure")
        return replace(found, name=measure)
    return None


def _guess_measure(weights: Weights) -> str:
    """Guess the measure for weights that are not in a measure's table."""
    names = [name for name, _ in weights.given if name != OTHERS]
    if any(name.lower() in EditCosts._fields for name in names):
        return GRAPH.name
    links = all(is_link(name) and not name.startswith("times ") for name in names)
    return IGSL.name if names and links else LEARNED.name
