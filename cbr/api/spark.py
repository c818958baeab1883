"""`SparkHistory`: the front door to Spark."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, Unpack

from cbr.data.infer.mapping.memory import HeaderMemory
from cbr.data.sources.locate import flat
from cbr.kernels.backends import Backend
from cbr.model.deadlines import check_deadlines
from cbr.model.rules import Rules
from cbr.retrieve.cache import DamagedCacheError
from cbr.retrieve.source import CaseStore
from cbr.spark.cluster import Cluster, explained
from cbr.spark.grouping import is_frame
from cbr.spark.store import SparkStore

from .keywords import LoadKeywords, settled, split_options, takes
from .reasoner import Reasoner
from .settings_file import defaults_from_config

T = TypeVar("T")


class SparkHistory(Reasoner):
    """Past cases in files, folders or one Spark DataFrame, to be asked as a `CaseBase` is.

    `spark` is a master's URL or a session; a DataFrame brings its own. Coded partitions stay on
    the executors until `close`, and in the folder `keep` for later processes. Other keywords are
    those of `CaseBase.load`.
    """

    @defaults_from_config
    @takes(LoadKeywords)
    def __init__(
        self,
        *history: Any,
        spark: Any = None,
        partitions: int | None = None,
        keep: str | os.PathLike[str] | None = None,
        **options: Unpack[LoadKeywords],
    ) -> None:
        sources, (reading, changes) = (
            flat(history),
            split_options(settled(options, LoadKeywords), Rules()),
        )
        check_deadlines(Rules().changed(changes))  # refuse a bad rule before a cluster starts
        self._memory = reading.memory
        own = (source.sparkSession for source in sources if is_frame(source))
        cluster = Cluster(spark or next(own, "local[*]"))
        try:
            folder = Path(keep) if keep else None
            self._store = SparkStore(cluster, sources, reading, changes, partitions, folder)
        except BaseException:
            cluster.close()
            raise

    def close(self) -> None:
        self._store.release()
        self._store.cluster.close()

    def __enter__(self) -> SparkHistory:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _require(self, backend: Backend) -> None:
        """It is the executors that need the GPU."""
        super()._require("cpu" if backend == "cuda" else backend)

    def _rules(self) -> Rules:
        return self._store.rules

    def _reading_settings(self) -> tuple[Rules, HeaderMemory]:
        return self._store.rules, HeaderMemory(self._memory.with_newer([]))

    def _read(self, work: Callable[[CaseStore], T]) -> T:
        with explained():
            try:
                return work(self._store)
            except DamagedCacheError:
                self._store.cache.folder = None
                return work(self._store)
