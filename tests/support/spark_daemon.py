"""Spark's Python daemon, changed so that the tests' many small tasks start quickly.

Each worker is forked from it with cbr already imported. Before every task, PySpark invalidates the
import caches, which rereads the index of each archive on the path. So the jar is taken off it.
"""

import gc
import sys

sys.path = [entry for entry in sys.path if not entry.endswith((".jar", "pyspark.zip"))]
sys.path_importer_cache.clear()

from pyspark import daemon  # noqa: E402

import cbr.spark.history  # noqa: E402, F401

if __name__ == "__main__":
    gc.freeze()  # a worker collects its garbage after every task
    daemon.manager()
