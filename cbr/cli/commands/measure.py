"""`cbr backtest` and `cbr evaluate`: the product's accuracy and speed, measured."""

from __future__ import annotations

import re
import signal
from pathlib import Path
from typing import Annotated, Any

import typer

import cbr
from cbr.api.settings_file import RULE_KEYS, read_settings
from cbr.cli.config_flag import ConfigFlag
from cbr.cli.options import (
    LOGS_HELP,
    AlertAt,
    BackendFlag,
    Backends,
    ReportFlag,
    ReportFormat,
    SparkFlag,
    WeightsFlag,
    check_out,
    with_reading,
    with_rules,
)
from cbr.cli.output import complain, notice, print_json, print_table, say
from cbr.data.export.write import write_text
from cbr.evaluate.backtest import report, wording
from cbr.evaluate.speed import compare


@with_rules
@with_reading
def backtest(
    logs: Annotated[list[str], typer.Argument(metavar="LOG...", help=LOGS_HELP)],
    *,
    alert_at: AlertAt = 0.8,
    queries: Annotated[int, typer.Option(help="How often each method is asked.")] = 3000,
    sla: Annotated[str | None, typer.Option(metavar="NAME", help="An SLA of --config.")] = None,
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Check the outlook by it.")
    ] = None,
    within: Annotated[str, typer.Option(help="How far ahead that outlook goes.")] = "7d",
    target: Annotated[
        str | None, typer.Option(help="Score next, reaches:STEP or a column, and not lateness.")
    ] = None,
    rolling: Annotated[int, typer.Option(metavar="N", help="Refit at so many cutoffs.")] = 1,
    measure: Annotated[
        str | None, typer.Option(help="The one that the report is about. All are scored.")
    ] = None,
    weights: WeightsFlag = None,
    html: Annotated[Path | None, typer.Option(help="Write a report with plots.")] = None,
    backend: BackendFlag = Backends.auto,
    form: ReportFlag = ReportFormat.table,
    config: ConfigFlag = None,
    reading: dict[str, Any],
    rules: dict[str, Any],
) -> None:
    """Measure accuracy on a log's own past, beside elapsed time and gradient boosting."""
    check_out("--html", html, (".html", ".htm"))
    found = cbr.backtest(
        *logs,
        alert_at=alert_at,
        queries=queries,
        sla=sla,
        by=by,
        within=within,
        target=target,
        rolling=rolling,
        measure=measure,
        weights=weights,
        backend=backend.value,
        config=config,
        **reading,
        **rules,
    )
    notice(f"backend {found.backend}")
    if html:
        found.save(html)
        notice(f"wrote {html}")
    if form == ReportFormat.json:
        return print_json(found.to_dict())
    for line in [*wording.opening(found), "", *wording.introduction(found)]:
        say(line)
    for title, tables in report.sections(found).items():
        say()
        say(title)
        for headers, *rows in tables:
            say()
            print_table(headers, rows, right=headers[1:])
    say()
    for term, text in wording.meanings(found).items():
        say(f"{term}: {text}")


@with_rules
@with_reading
def evaluate(
    logs: Annotated[
        list[str] | None, typer.Argument(metavar="[LOG...]", help="Default: generated orders.")
    ] = None,
    *,
    sizes: Annotated[
        str | None, typer.Option(help="Numbers of cases, like 1000,100k,10M. Default: 20 to 1M.")
    ] = None,
    queries: Annotated[int, typer.Option(help="Cases in the batch.")] = 1000,
    plot: Annotated[Path | None, typer.Option(help="Write a log-log plot, as .svg.")] = None,
    spark: SparkFlag = None,
    backend: BackendFlag = Backends.auto,
    form: ReportFlag = ReportFormat.table,
    config: ConfigFlag = None,
    reading: dict[str, Any],
    rules: dict[str, Any],
) -> None:
    """Time the whole cycle on each backend, against serial. Exits 1 if any verdict differs."""
    check_out("--plot", plot, (".svg",))
    wanted = compare.SIZES if sizes is None else list(map(_size, sizes.split(",")))
    if logs and sizes:
        raise cbr.InputError("--sizes is for generated orders: leave it out with a LOG")
    if not logs and (reading or rules or RULE_KEYS & read_settings(config).keys()):
        raise cbr.InputError("rules and options for reading are for a LOG: name one")
    options, found = {**reading, **rules, "config": config}, None
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for so_far in compare.evaluate(wanted, queries, backend.value, spark, logs or (), options):
            found = so_far
    except KeyboardInterrupt:
        notice("stopped: the report has only the runs that had finished")
        raise
    finally:  # what has finished may have taken many minutes
        signal.signal(signal.SIGTERM, before)
        if found:
            print_json(found) if form == ReportFormat.json else _print_runs(found)
        if found and plot:
            write_text(plot, found.to_svg())
    assert found
    for run in (differing := [run for run in found.runs if not run["matches_serial"]]):
        complain(
            f"at {run['cases']:,} cases, the verdicts of {run['backend']} differ from serial's"
        )
    raise typer.Exit(bool(differing))


def _size(text: str) -> int:
    if not (size := re.fullmatch(r"(\d+)([km]?)", text.strip().lower())):
        raise cbr.InputError(f"--sizes takes numbers like 1000,100k,10M, not {text!r}")
    return int(size[1]) * {"": 1, "k": 1000, "m": 10**6}[size[2]]


def _print_runs(found: Any) -> None:
    say(f"Seconds on {found.machine}. The total is cold: files to the verdicts on one query")
    say(f"and on a batch of {found.queries:,}. Retrieve and vote are for the batch, warm.")
    say("Serial scans every past case; one-thread is the search of cpu, on one core. Each is")
    say("one run, so a difference of a fifth may be chance.")
    stages = ["load", "index", "retrieve", "vote", "total"]
    whole, parts = [], []
    for run in found.runs:
        names = [f"{run['cases']:,}", run["backend"]]
        times = [_seconds(run[f"{stage}_s"]) for stage in stages]
        memory = f"{run['peak_memory_mb']:,.0f}" if run["peak_memory_mb"] else "-"
        same = "yes" if run["matches_serial"] else "NO"
        ratios = _ratio(run["speedup"]), _ratio(run["parallel_speedup"])
        whole.append([*names, *times, *ratios, memory, same])
        laps = [
            run[size][heat]["total_s"] for size in ("one", "batch") for heat in ("cold", "warm")
        ]
        ratios = _ratio(run["retrieve_speedup"]), _ratio(run["parallel_retrieve_speedup"])
        parts.append([*names, *map(_seconds, laps), *ratios])
    ratios = "over serial", "over one thread"
    heats = [f"{size}, {heat}" for size in ("one", "batch") for heat in ("cold", "warm")]
    for caption, headers, rows in [
        ("The whole cycle:", [*stages, *ratios, "peak MB", "as serial"], whole),
        ("The verdicts alone, and the speed-ups of retrieval:", [*heats, *ratios], parts),
    ]:
        say()
        say(caption)
        print_table(["cases", "backend", *headers], rows, right=["cases", *headers])
    if found.break_even and len({run["cases"] for run in found.runs}) > 1:
        say()
        for name, sizes in found.break_even.items():
            total, retrieve = (f"from {n:,} cases" if n else "at no size" for n in sizes.values())
            say(f"Here {name} was ahead of serial {total}; in retrieval, {retrieve}.")
    if found.accuracy:
        _print_accuracy(found.accuracy)


def _print_accuracy(rows: list[dict[str, Any]]) -> None:
    say()
    say("How often the class is right. A finished case's class mostly follows from its duration;")
    say("a running one is cut after some event in its middle. No case is its own precedent.")
    say("igsl, which compares whole cases, is held to any label, and learned to the deadline.")
    say("Running cases are usually judged by learned: `cbr backtest LOG` scores that on your log.")
    say()
    shares = {"accuracy": "accuracy", "duration_alone": "15-NN on duration", "majority": "majority"}
    cells = [
        [f"{row['cases']:,}", row["asked"], row["measure"]]
        + ["-" if row[name] is None else f"{row[name]:.1%}" for name in shares]
        for row in rows
    ]
    print_table(["cases", "asked", "measure", *shares.values()], cells, ["cases", *shares.values()])


def _ratio(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}x"


def _seconds(time_s: float) -> str:
    return f"{time_s:.{4 if time_s < 0.1 else 2}f}"
