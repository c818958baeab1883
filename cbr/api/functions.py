"""The public functions that need no case base: `generate`, `discover` and `backtest`."""

import os
from pathlib import Path
from typing import Annotated, Any, Unpack

from cbr.data.sources.locate import flatten_logs
from cbr.db.snapshot import open_snapshot
from cbr.discovery.result import Discovery
from cbr.evaluate.backtest import run
from cbr.evaluate.backtest.run import Backtest
from cbr.service import discovery, samples
from cbr.service.options import BacktestKeywords, DiscoverKeywords, Help, takes
from cbr.service.settings_file import defaults_from_config

from .base import CaseBase


@takes()
def generate(
    out: str | os.PathLike[str],
    cases: int,
    *,
    files: Annotated[int, Help("How many CSV files to write into the folder.")] = 1,
    running: Annotated[int, Help("How many further orders are still open.")] = 0,
    seed: Annotated[int, Help("Another seed gives other orders and ids.")] = 0,
) -> list[Path]:
    """Write invented retail orders, and return the files.

    Args:
        out: A .csv, .parquet or .xes file, or else a folder.
        cases: The number of delivered orders.

    >>> [path.name for path in cbr.generate("orders", 100, files=2)]
    ['orders-1.csv', 'orders-2.csv']
    """
    return samples.generate(out, cases, files, running, seed)


@defaults_from_config
@takes(DiscoverKeywords)
def discover(*sources: Any, **keywords: Unpack[DiscoverKeywords]) -> Discovery:
    """Find the flow, handovers, relations, gateways and conformance of a process.

    With `end` or `quiet_after`, only finished cases count towards the ends of the process and
    the model. With a calendar, waits are working time.

    Args:
        *sources: Logs, as for `CaseBase.load`, or one case base.

    >>> cbr.discover(cbr.generate("orders.csv", 100)).relations.ends
    ['Deliver']
    """
    keywords["reference"] = _path_of_base(keywords["reference"])
    return discovery.discover([_path_of_base(source) for source in flatten_logs(sources)], keywords)


@defaults_from_config
@takes(BacktestKeywords)
def backtest(*logs: Any, **keywords: Unpack[BacktestKeywords]) -> Backtest:
    """Train on a log as it stood at a past cutoff, and score forecasts for the later cases.

    `learned` is scored beside some rivals. `measure` adds another, which the report is then about.

    Args:
        *logs: Logs, as for `CaseBase.load`, or one case base with its rules.

    >>> result = cbr.backtest(cbr.generate("orders.csv", 150), end="Deliver", queries=50)
    >>> 0 <= result.at_events["learned"].brier <= 1
    True
    """
    return run.backtest(list(map(_path_of_base, flatten_logs(logs))), keywords)


def _path_of_base(source: Any) -> Any:
    if not isinstance(source, CaseBase):
        return source
    with open_snapshot(source.path):  # refuses a file that is not a base
        return source.path
