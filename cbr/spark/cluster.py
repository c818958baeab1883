"""Start a Spark session, and carry errors from the executors back to the user."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from cbr.data.errors import InputError, Option
from cbr.data.text import error_text
from cbr.kernels.backends import BackendError
from cbr.retrieve.cache import Cache, digest

_ON_LOOPBACK: dict[str, Any] = {"spark.driver.host": "127.0.0.1", "spark.ui.enabled": False}
_CARRIED = "cbr carries: "


class Cluster:
    """A Spark session, from a master's URL or one that exists and is then left running."""

    def __init__(self, spark: Any) -> None:
        try:
            from pyspark.sql import SparkSession
        except ImportError:
            raise BackendError("Spark needs Java 17 and the extra `spark`") from None
        self._owned = isinstance(spark, str) and SparkSession.getActiveSession() is None
        if isinstance(spark, str):
            os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
            builder = SparkSession.builder.master(spark).appName("cbr")
            if spark.startswith("local"):  # one machine has no cause to listen to others
                builder = builder.config(map=_ON_LOOPBACK)
            try:
                spark = builder.config(
                    "spark.ui.showConsoleProgress", sys.stderr.isatty()
                ).getOrCreate()
            except Exception as error:  # py4j and pyspark have many
                raise BackendError(
                    f"cannot start Spark on {spark!r} ({_cause(error)}); is Java 17 installed, "
                    "and is that a master like spark://host:7077 or local[*]?"
                ) from None
        if self._owned:  # a failed task is reported once, by `importing_errors`
            spark.sparkContext.setLogLevel("OFF")
        self.context = spark.sparkContext
        self._session = spark

    def close(self) -> None:
        if self._owned:
            self._session.stop()


@contextmanager
def exporting_errors() -> Iterator[None]:
    """On an executor, write our errors into the traceback, which is all that the driver gets."""
    try:
        yield
    except (InputError, BackendError) as error:
        parts = error.message.flat() if isinstance(error, InputError) else [str(error)]
        error.add_note(_CARRIED + json.dumps([type(error).__name__, parts]))
        raise


@contextmanager
def importing_errors() -> Iterator[None]:
    """On the driver, raise an executor's error as it would have been raised locally."""
    from py4j.protocol import Py4JJavaError
    from pyspark.errors import PySparkException

    try:
        yield
    except (Py4JJavaError, PySparkException) as error:
        if note := re.search(f"^{_CARRIED}(.*)$", str(error), re.MULTILINE):
            kind, parts = json.loads(note[1])
            if kind == BackendError.__name__:
                raise BackendError(*parts) from None
            raise InputError(*(p if isinstance(p, str) else Option(*p) for p in parts)) from None
        raise BackendError(f"the Spark job failed: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    causes = re.findall(r"^(?:: )?[\w.]*(?:Error|Exception): (.*)$", str(error), re.MULTILINE)
    return error_text(Exception(causes[-1]) if causes else error)


@dataclass
class Partitions:
    """A history's events on the executors, with a cache for what is computed from them."""

    cluster: Cluster
    logs: Any  # an RDD with one `EventLog` in each partition
    count: int
    cache: Cache
    key: str  # changes with the files and the rules

    def compute_once(self, name: str, key: Any, compute: Callable[[], Any]) -> Any:
        """Return JSON data from the cache, computing it if it is not there."""
        key = digest(self.key, key)
        if (cached := self.cache.recall(name, key) or self.cache.read(name, key)) is None:
            cached = compute(), {}
            self.cache.write(name, key, *cached)
        return self.cache.hold(name, key, cached)[0]
