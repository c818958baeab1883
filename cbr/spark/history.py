"""`SparkHistory`: the front door to Spark."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ..cache import DamagedCacheError
from ..data.options import ReadOptions
from ..data.sources import flat
from ..history import Archive
from ..kernels.backends import Backend
from ..reasoner import Reasoner, parted
from ..rules import Rules
from .archive import SparkArchive
from .cluster import Cluster, explained
from .grouping import is_frame

T = TypeVar("T")


class SparkHistory(Reasoner):
    """Past cases in files, folders or one Spark DataFrame, to be asked as a `CaseBase` is.

    `spark` is a master's URL or a session; a DataFrame brings its own. Coded partitions stay on
    the executors until `close`, and in the folder `keep` for later processes. Other keywords are
    those of `CaseBase.load`.
    """

    def __init__(
        self,
        *history: Any,
        spark: Any = None,
        partitions: int | None = None,
        keep: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        sources, (reading, changes) = flat(history), parted(options)
        rules = Rules().changed(changes | {"timezone": reading.get("timezone")})
        own = (source.sparkSession for source in sources if is_frame(source))
        cluster = Cluster(spark or next(own, "local[*]"))
        try:
            folder = Path(keep) if keep else None
            self._archive = SparkArchive(
                cluster, sources, ReadOptions(**reading), rules, partitions, folder
            )
        except BaseException:
            cluster.close()
            raise

    def close(self) -> None:
        self._archive.release()
        self._archive.cluster.close()

    def __enter__(self) -> SparkHistory:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _require(self, backend: Backend) -> None:
        """It is the executors that need the GPU."""
        super()._require("cpu" if backend == "cuda" else backend)

    def _rules(self) -> Rules:
        return self._archive.rules

    def _read(self, work: Callable[[Archive], T]) -> T:
        with explained():
            try:
                return work(self._archive)
            except DamagedCacheError:
                self._archive.cache.folder = None
                return work(self._archive)
