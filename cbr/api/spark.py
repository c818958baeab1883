"""`SparkHistory`, the Python API for a history on Spark."""

from collections.abc import Callable
from typing import Annotated, Any, Self, TypeVar, Unpack

from cbr.data.infer.mapping.headers import HeaderMemory
from cbr.data.sources.locate import flatten_logs
from cbr.kernels.backends import Backend
from cbr.retrieve.cache import DamagedCacheError
from cbr.service.options import File, Help, LoadKeywords, SparkOption, takes
from cbr.service.settings_file import defaults_from_config
from cbr.service.spark import open_history
from cbr.sla.rules import Rules
from cbr.spark.cluster import importing_errors
from cbr.stores.protocols import History

from .reasoner import Reasoner

T = TypeVar("T")


class SparkHistory(Reasoner):
    """Past cases on a Spark cluster, which answers the same questions as a `CaseBase`.

    Use it as a context manager, or call `close` to free the executors.
    """

    @defaults_from_config
    @takes(LoadKeywords)
    def __init__(
        self,
        *history: Any,
        spark: SparkOption = None,
        partitions: Annotated[int | None, Help("Spark's partitions. Default: by size.")] = None,
        keep: Annotated[File, Help("A folder in which Spark keeps the index for later.")] = None,
        **keywords: Unpack[LoadKeywords],
    ) -> None:
        """Read the history on the cluster. `spark` may also be a session.

        Args:
            *history: Files, folders, or one Spark DataFrame, which brings its own session.
        """
        self._history = open_history(flatten_logs(history), keywords, spark, partitions, keep)

    def close(self) -> None:
        """Free the executors' memory, and stop the session if this object started it."""
        self._history.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _require(self, backend: Backend) -> None:
        super()._require("cpu" if backend == "cuda" else backend)  # only executors need the GPU

    def _rules_and_headers(self) -> tuple[Rules, HeaderMemory]:
        return self._history.rules, HeaderMemory(self._history.headers.with_newer([]))

    def _read(self, work: Callable[[History], T]) -> T:
        with importing_errors():
            try:
                return work(self._history)
            except DamagedCacheError:
                self._history.cache.folder = None
                return work(self._history)
