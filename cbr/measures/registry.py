"""The measures, by name. A new one needs a `Fit`, and a line here."""

from __future__ import annotations

from cbr.model.cases import Cases

from .igsl import Igsl, learn_links
from .learned.fit import Learned
from .learned.learning import learn_weights
from .measure import Measure

LEARNED = Measure(Learned.name, learn_weights, Learned.from_data, by_state=True, k=100, least=15)
IGSL = Measure(Igsl.name, learn_links, Igsl.from_data, by_state=False, k=15)
MEASURES = {measure.name: measure for measure in (LEARNED, IGSL)}


def by_default(cases: Cases) -> list[tuple[Measure, Cases]]:
    """Finished cases on a labelled base get the paper's measure, and all others `learned`."""
    if not cases.rules.label:
        return [(LEARNED, cases)]
    return [(LEARNED, cases.take(~cases.finished)), (IGSL, cases.take(cases.finished))]
