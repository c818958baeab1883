"""`cbr backtest` and `cbr evaluate`, which measure accuracy and speed."""

import re
import signal
from pathlib import Path
from typing import Annotated, Any

import typer

import cbr
from cbr.cli.flags import Logs, ReportFlag, ReportFormat, check_output_path, with_flags
from cbr.cli.output import print_error, print_json, print_line, print_notice, print_table
from cbr.data.export import write_text
from cbr.evaluate.backtest import reporting
from cbr.evaluate.speed import compare
from cbr.service.options import DiscoverKeywords, LoadKeywords
from cbr.service.settings_file import RULE_KEYS, read_settings


@with_flags(cbr.backtest)
def backtest(
    logs: Logs,
    *,
    html: Annotated[Path | None, typer.Option(help="Write a report with plots.")] = None,
    form: ReportFlag = ReportFormat.table,
    options: dict[str, Any],
) -> None:
    """Measure accuracy on the past of a log or a base, beside simple rules and boosting."""
    check_output_path("--html", html, (".html", ".htm"))
    result = cbr.backtest(*logs, **options)
    print_notice(f"backend {result.backend}")
    if html:
        result.save(html)
        print_notice(f"wrote {html}")
    if form == ReportFormat.json:
        return print_json(result.to_dict())
    for line in [*reporting.summarise(result), "", *reporting.describe_test(result)]:
        print_line(line)
    for title, tables in reporting.build_tables(result).items():
        print_line()
        print_line(title)
        for headers, *rows in tables:
            print_line()
            print_table(headers, rows, right=headers[1:])
    print_line()
    for term, text in reporting.list_meanings(result).items():
        print_line(f"{term}: {text}")


@with_flags(LoadKeywords)
@with_flags(DiscoverKeywords, into="where", only=("spark", "backend"))
def evaluate(
    logs: Annotated[
        list[str] | None, typer.Argument(metavar="[LOG...]", help="Default: generated orders.")
    ] = None,
    *,
    sizes: Annotated[
        str | None, typer.Option(help="Numbers of cases, like 1000,100k,10M. Default: 20 to 1M.")
    ] = None,
    queries: Annotated[int, typer.Option(help="Cases in the batch.")] = 1000,
    running: Annotated[
        int | None, typer.Option(help="Running cases for the default forecast. Default: --queries.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Write a log-log plot, as .svg.")] = None,
    form: ReportFlag = ReportFormat.table,
    where: dict[str, Any],
    options: dict[str, Any],
) -> None:
    """Time the whole cycle on each backend, against serial. Exits 1 if any verdict differs."""
    check_output_path("--plot", plot, (".svg",))
    wanted = compare.SIZES if sizes is None else list(map(_size, sizes.split(",")))
    if logs and sizes:
        raise cbr.InputError("--sizes is for generated orders: leave it out with a LOG")
    file_rules = RULE_KEYS & read_settings(options.get("config")).keys()
    if not logs and (options.keys() - {"config"} or file_rules):
        raise cbr.InputError("rules and options for reading are for a LOG: name one")
    backend, spark, result = where["backend"], where.get("spark"), None
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for so_far in compare.evaluate(
            wanted, queries, backend, spark, logs or (), options, running
        ):
            result = so_far
    except KeyboardInterrupt:
        print_notice("stopped: the report has only the runs that had finished")
        raise
    finally:  # what has finished may have taken many minutes
        signal.signal(signal.SIGTERM, before)
        if result:
            print_json(result) if form == ReportFormat.json else _print_runs(result)
        if result and plot:
            write_text(plot, result.to_svg())
    assert result
    for run in (differing := [run for run in result.runs if not run["matches_serial"]]):
        print_error(
            f"at {run['cases']:,} cases, the verdicts of {run['backend']} differ from serial's"
        )
    raise typer.Exit(bool(differing))


def _size(text: str) -> int:
    if not (size := re.fullmatch(r"(\d+)([km]?)", text.strip().lower())):
        raise cbr.InputError(f"--sizes takes numbers like 1000,100k,10M, not {text!r}")
    return int(size[1]) * {"": 1, "k": 1000, "m": 10**6}[size[2]]


def _print_runs(result: Any) -> None:
    print_line(
        f"Seconds on {result.machine}. The total is cold: files to the verdicts on one query"
    )
    print_line(f"and on a batch of {result.queries:,}. Retrieve and vote are for the batch, warm.")
    print_line(
        "Serial scans every past case; one-thread is the search of cpu, on one core. Each is"
    )
    print_line("one run, so a difference of a fifth may be chance.")
    stages = ["load", "index", "retrieve", "vote", "total"]
    whole, parts, forecasts = [], [], []
    for run in result.runs:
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
        running = run["running"]
        times = [_seconds(running[f"{stage}_s"]) for stage in ("train", "cold", "warm")]
        rate = f"{running['cases'] / running['warm_s']:,.0f}"
        forecasts.append([*names, f"{running['cases']:,}", *times, rate])
    ratios = "over serial", "over one thread"
    heats = [f"{size}, {heat}" for size in ("one", "batch") for heat in ("cold", "warm")]
    for caption, headers, rows in [
        ("The whole cycle:", [*stages, *ratios, "peak MB", "as serial"], whole),
        ("The verdicts alone, and the speed-ups of retrieval:", [*heats, *ratios], parts),
        (
            "Running cases under learned, which is what a monitor does:",
            ["running", "train and index", "cold", "warm", "cases a second"],
            forecasts,
        ),
    ]:
        print_line()
        print_line(caption)
        print_table(["cases", "backend", *headers], rows, right=["cases", *headers])
    if result.break_even and len({run["cases"] for run in result.runs}) > 1:
        print_line()
        for name, sizes in result.break_even.items():
            total, retrieve = (f"from {n:,} cases" if n else "at no size" for n in sizes.values())
            print_line(f"Here {name} was ahead of serial {total}; in retrieval, {retrieve}.")
    if result.accuracy:
        _print_accuracy(result.accuracy)


def _print_accuracy(rows: list[dict[str, Any]]) -> None:
    print_line()
    print_line(
        "How often the class is right. A finished case's class mostly follows from its duration;"
    )
    print_line("a running one is cut after some event in its middle. No case is its own precedent.")
    print_line(
        "igsl, which compares whole cases, is held to any label, and learned to the deadline."
    )
    print_line(
        "Open cases are usually scored with learned. `cbr backtest LOG` tests that on your log."
    )
    print_line()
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
