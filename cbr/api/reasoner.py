"""The questions that `CaseBase` and `SparkHistory` both answer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Annotated, Any, Self, TypeVar, Unpack

import pyarrow as pa

from cbr.cases.verdicts import Verdicts
from cbr.data.infer.mapping.headers import HeaderMemory
from cbr.data.log import EventLog
from cbr.kernels.backends import Backend, require_backend
from cbr.reuse.explain import Explanation
from cbr.service import outlook, questions
from cbr.service.options import (
    ClassifyKeywords,
    ExplainKeywords,
    Help,
    OutlookKeywords,
    PlanKeywords,
    PredictKeywords,
    SimilarKeywords,
    takes,
)
from cbr.service.outlook import Outlook
from cbr.service.plan import Plan, plan
from cbr.service.questions import Prediction
from cbr.service.scoring import ScoringOptions
from cbr.service.settings_file import defaults_from_config
from cbr.service.verdict_table import Selection, parse_period_us
from cbr.sla.rules import Rules, as_names
from cbr.stores.protocols import History

T = TypeVar("T")


class Reasoner(ABC):
    """Answers questions from a history of cases, without storing anything.

    In the examples, `base` is a `CaseBase` with 300 delivered retail orders and 5 open ones.
    """

    @defaults_from_config
    @takes(ClassifyKeywords)
    def classify(self, *logs: Any, **keywords: Unpack[ClassifyKeywords]) -> Verdicts:
        """Forecast which cases will be late, and when they will finish.

        Args:
            *logs: The cases to forecast, as for `load`. By default, the open stored cases.

        >>> verdicts = base.classify()
        >>> len(verdicts), len(verdicts[0].precedents)
        (5, 5)
        """
        selection = Selection.parse(keywords)
        return self._ask(partial(questions.classify, selection=selection), logs, keywords)

    @defaults_from_config
    @takes(ExplainKeywords)
    def explain(
        self, case_id: str, /, *logs: Any, **keywords: Unpack[ExplainKeywords]
    ) -> Explanation:
        """Give the reasons for the verdict on one case.

        Args:
            case_id: A case of `logs`, or without them, any stored case.
            *logs: As for `load`.

        >>> base.explain("order-0-301").reasons[0]
        "... of 100 precedents ran late, measured by this case's deadline."
        """
        return self._ask(partial(questions.explain, case_id=case_id), logs, keywords)

    @defaults_from_config
    @takes(SimilarKeywords)
    def similar(
        self,
        cases: str | Iterable[str] | None = None,
        *logs: Any,
        **keywords: Unpack[SimilarKeywords],
    ) -> pa.Table:
        """List the `k` nearest past cases of each case, by default ten, as an Arrow table.

        Args:
            cases: Ids of `logs`, or without them, of stored cases. None stands for all cases of
                `logs`, or else for all open cases.
            *logs: As for `load`.

        >>> base.similar("order-0-301", k=3)["rank"].to_pylist()
        [1, 2, 3]
        """
        return self._ask(partial(questions.similar, case_ids=cases), logs, keywords)

    @defaults_from_config
    @takes(PredictKeywords)
    def predict(
        self,
        *logs: Any,
        target: Annotated[str, Help("next, reaches:STEP, or a column for its final value.")],
        **keywords: Unpack[PredictKeywords],
    ) -> list[Prediction]:
        """Predict something other than lateness for each open case.

        Args:
            *logs: The cases to predict for, as for `load`. By default, the open stored cases.

        >>> base.predict(target="reaches:Deliver")[0].prediction
        'yes'
        """
        return self._ask(partial(questions.predict, target=target), logs, keywords)

    @defaults_from_config
    @takes(OutlookKeywords)
    def outlook(self, **keywords: Unpack[OutlookKeywords]) -> list[Outlook]:
        """Count what is open, overdue and about to breach, for each group of cases.

        >>> sum(row.open for row in base.outlook(by="warehouse"))
        5
        """
        self._require(keywords["backend"])
        options = ScoringOptions.parse(keywords, reads_logs=False)
        asked = as_names(keywords["by"] or ()), parse_period_us(keywords["within"], "within")
        selection = Selection.parse(keywords)
        return self._read(lambda history: outlook.outlook(history, options, *asked, selection))

    @defaults_from_config
    @takes(PlanKeywords)
    def plan(self, **keywords: Unpack[PlanKeywords]) -> Plan:
        """Forecast each group's arrivals, backlog and breaches for the next weeks.

        Where cases wait for people, the desk is simulated, and other staffing can be tried.

        >>> [row.method for row in base.plan(weeks=2, arrivals="+20%")]
        ['precedents', 'precedents']
        """
        self._require(keywords["backend"])
        options = ScoringOptions.parse(keywords, reads_logs=False)
        return self._read(lambda history: plan(history, options, keywords))

    def _ask(
        self,
        question: Callable[[History, EventLog | None, ScoringOptions], T],
        logs: Sequence[Any],
        keywords: Mapping[str, Any],
    ) -> T:
        self._require(keywords["backend"])
        options = ScoringOptions.parse(keywords, reads_logs=bool(logs))
        with self._connected() as connected:
            log = None
            if logs:
                log = questions.read_logs(logs, keywords, options, *connected._rules_and_headers())
            return connected._read(lambda history: question(history, log, options))

    def _connected(self) -> AbstractContextManager[Self]:
        """Return a context in which several reads share one connection."""
        return nullcontext(self)

    def _require(self, backend: Backend) -> None:
        require_backend(backend)

    @abstractmethod
    def _rules_and_headers(self) -> tuple[Rules, HeaderMemory]:
        """Return what decides how further logs are read."""

    @abstractmethod
    def _read(self, work: Callable[[History], T]) -> T:
        """Call `work` with a consistent view of the history."""


def rules_of(reasoner: Reasoner) -> Rules:
    """Return the rules of a `CaseBase` or a `SparkHistory`, by which results are formatted."""
    return reasoner._rules_and_headers()[0]
