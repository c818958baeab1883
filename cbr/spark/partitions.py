"""A history's events on the executors, and what has been worked out from them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cbr.retrieve.cache import Cache, digest

from .cluster import Cluster


@dataclass
class Partitions:
    cluster: Cluster
    logs: Any  # an RDD with one `EventLog` in each partition
    count: int
    cache: Cache
    key: str  # changes with the files and the rules

    def kept(self, name: str, key: Any, compute: Callable[[], Any]) -> Any:
        """Plain data, computed once."""
        key = digest(self.key, key)
        if (cached := self.cache.recall(name, key) or self.cache.read(name, key)) is None:
            cached = compute(), {}
            self.cache.write(name, key, *cached)
        return self.cache.hold(name, key, cached)[0]
