"""Read a history on a Spark cluster."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cbr.cases.deadlines import check_deadlines
from cbr.sla.rules import Rules
from cbr.spark.cluster import Cluster
from cbr.spark.grouping import is_frame
from cbr.spark.history import ClusterHistory

from .options import File, LoadKeywords, split_options
from .settings_file import with_settings


def open_history(
    sources: Sequence[Any],
    keywords: Mapping[str, Any],
    spark: Any = None,
    partitions: int | None = None,
    keep: File = None,
) -> ClusterHistory:
    """Read files or a DataFrame under `LoadKeywords`. The caller must close the result."""
    options, changes = split_options(with_settings(keywords, LoadKeywords), Rules())
    check_deadlines(Rules().with_changes(changes))  # refuse a bad rule before a cluster starts
    sessions = (source.sparkSession for source in sources if is_frame(source))
    cluster = Cluster(spark or next(sessions, "local[*]"))
    try:
        folder = Path(keep) if keep else None
        return ClusterHistory(cluster, sources, options, changes, partitions, folder)
    except BaseException:
        cluster.close()
        raise
