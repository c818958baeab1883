"""`cbr discover`, and how its findings read on a terminal."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import pyarrow.compute as pc
import typer

import cbr
from cbr.cli.config_flag import ConfigFlag
from cbr.cli.csv_output import print_csv
from cbr.cli.options import (
    LOGS_HELP,
    BackendFlag,
    Backends,
    RowsFlag,
    RowsFormat,
    SparkFlag,
    check_out,
    with_course,
    with_reading,
)
from cbr.cli.output import Cell, notice, print_json, print_table, say
from cbr.data.columns import to_python
from cbr.discovery.render.graph import show_wait
from cbr.discovery.result import SUFFIXES

ROWS = 12
FEW = 5


@with_course
@with_reading
def discover(
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE...", help=f"{LOGS_HELP} Or one case base.")
    ],
    *,
    by: Annotated[
        str | None,
        typer.Option(metavar="COLUMN|file", help="A footprint for each value, or for each file."),
    ] = None,
    window: Annotated[
        str | None, typer.Option(help="A footprint for the cases begun in each window, like 7d.")
    ] = None,
    reference: Annotated[
        str | None,
        typer.Option(help="A log, a .json footprint, a .bpmn or a .pnml. Default: frequent links."),
    ] = None,
    min_count: Annotated[int, typer.Option(help="Links that occur less often are noise.")] = 1,
    min_share: Annotated[
        float, typer.Option(help="The same, as a share of the number of cases, like 0.01.")
    ] = 0.0,
    noise: Annotated[
        float, typer.Option(help="The model's threshold, like 0.2. At 0 it replays every case.")
    ] = 0.0,
    steps: Annotated[
        str, typer.Option(help="What a step is: auto, activity, lifecycle or complete.")
    ] = "auto",
    each_case: Annotated[
        bool, typer.Option("--each-case", help="Give the conformance of each case too.")
    ] = False,
    out: Annotated[
        list[Path] | None,
        typer.Option(help="Write a map (.svg, .dot), the model (.pnml, .bpmn) or all (.json)."),
    ] = None,
    spark: SparkFlag = None,
    backend: BackendFlag = Backends.auto,
    form: RowsFlag = RowsFormat.table,
    config: ConfigFlag = None,
    reading: dict[str, Any],
    rules: dict[str, Any],
) -> None:
    """Find the flow, handovers, gateways and conformance of logs or of a case base."""
    if spark and each_case:
        raise cbr.InputError("--spark sums one footprint: leave out --each-case")
    for path in out or ():
        check_out("--out", path, SUFFIXES)
        if any(path.resolve() == Path(given).resolve() for given in [*sources, reference or ""]):
            raise cbr.InputError(f"{path} is also an input: give another --out")
    found = cbr.discover(
        *sources, by=by, window=window, reference=reference, min_count=min_count,
        min_share=min_share, steps=steps, backend=backend.value, spark=spark, config=config,
        noise=noise, **reading, **rules,
    )  # fmt: skip
    notice(f"backend {found.backend}")
    for path in out or ():
        found.save(path)
        notice(f"wrote {path}")
    if form == RowsFormat.json:
        print_json(found.to_dict(cases=each_case))
    elif form == RowsFormat.csv:
        print_csv(_case_rows(found) if each_case else found.groups or found.flow)
    else:
        _print_summary(found, each_case)


def _print_summary(found: cbr.Discovery, each_case: bool) -> None:
    say(f"{found.case_count:,} cases, {found.event_count:,} events, {len(found.steps):,} steps")
    flow, clock = found.flow, found._clock
    rows = [
        [link["from"], link["to"], f"{link['count']:,}", show_wait(link["mean_wait_s"], clock)]
        for link in flow[:ROWS].to_pylist()
    ]
    _section("Flow", ["from", "to", "count", "mean wait"], rows, len(flow))
    for title, headers, pairs in [
        ("Handover of work", ["from", "to", "count"], found.handover),
        ("Working together", ["resource", "with", "cases"], found.together),
    ]:
        rows = [[p["from"], p["to"], f"{p['count']:,}"] for p in pairs[:FEW].to_pylist()]
        _section(title, headers, rows, len(pairs))
    _print_model(found)
    _print_conformance(found)
    if found.groups is not None:
        _print_groups(found, found.groups)
    if each_case:
        cases = _case_rows(found).sort_by([("unexpected", "descending"), ("cosine", "ascending")])
        rows = [
            [case["case"], f"{case['cosine']:.3f}", f"{case['unexpected']:,}"]
            for case in cases[:ROWS].to_pylist()
        ]
        _section("Cases that stray most", ["case", "cosine", "unexpected"], rows, len(cases))


def _print_model(found: cbr.Discovery) -> None:
    relations = found.relations
    say()
    kept = f" among links that occur {found.min_count:,} times or more" * (found.min_count > 1)
    say(f"Relations{kept}")
    rows = [
        ["causal", f"{len(relations.causal):,} links"],
        ["parallel", _few([f"{a} || {b}" for a, b in relations.parallel])],
        ["loops of one", _few(relations.loops_one)],
        ["loops of two", _few([f"{a} <-> {b}" for a, b in relations.loops_two])],
        ["unrelated", f"{relations.unrelated:,} pairs"],
    ]
    print_table(["", ""], rows)
    gateways = found.gateways
    rows = [[kind, f"{_few(a)} -> {_few(b)}"] for kind, a, b in gateways[:ROWS]]
    title = "Gateways" if found.gateways_complete else "Gateways, up to the bound"
    _section(title, ["", ""], rows, len(gateways))


def _print_conformance(found: cbr.Discovery) -> None:
    whole = found.conformance
    say()
    say(f"Conformance to {found.reference}")
    rows = [
        ["cosine", f"{whole.cosine:.3f}"],
        ["fitness", _percent(whole.fitness)],
        ["unexpected", _few([f"{a} -> {b} ({n:,})" for (a, b), n in whole.unexpected.items()])],
        ["missing", _few([f"{a} -> {b}" for a, b in whole.missing])],
    ]
    print_table(["", ""], rows)


def _print_groups(found: cbr.Discovery, groups: Any) -> None:
    first = [("odd", "descending"), ("difference", "descending"), ("fitness", "ascending")]
    order, said = pc.sort_indices(groups, first)[: 2 * ROWS], []
    labels = [name for name in ("group", "window") if name in groups.column_names]
    rows: list[list[Cell]] = []
    for number, group in zip(order.to_pylist(), to_python(groups.take(order)), strict=True):
        strays = [f"{a} -> {b}" for a, b in found.group_conformance(number).unexpected]
        rows.append([
            *(_label(group[name]) for name in labels),
            f"{group['cases']:,}",
            f"{group['cosine']:.3f}",
            _percent(group["fitness"]),
            (f"{group['cluster']} odd", "bold yellow") if group["odd"] else str(group["cluster"]),
            f"{group['missing']:,}",
            _few(strays, 1),
        ])  # fmt: skip
        if group["odd"]:
            name = " ".join(_label(group[label]) for label in labels)
            said += [one.words(name) for one in found.group_differences(number)[:1]]
    headers = [*labels, "cases", "cosine", "fitness", "cluster", "missing", "unexpected links"]
    _section("Groups, the odd and most different first", headers, rows, len(groups))
    say()
    for line in said:
        say(f"{line}.")
    say("Fitness is the share of a group's moves that the reference expects. Cosine compares its")
    say("set of links with the reference's: 1 if they are the same, and 0 if they share none.")


def _case_rows(found: cbr.Discovery) -> Any:
    assert found.cases is not None
    return found.cases.set_column(2, "unexpected", pc.list_value_length(found.cases["unexpected"]))


def _section(title: str, headers: list[str], rows: Sequence[Sequence[Cell]], total: int) -> None:
    if rows:
        say()
        say(title + (f" ({len(rows)} of {total:,})" if total > len(rows) else ""))
        numbers = ["count", "mean wait", "cases", "cosine", "fitness", "missing", "unexpected"]
        print_table(headers, rows, right=numbers)


def _few(items: Sequence[str], most: int = 3) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more or "none"


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _label(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or "(none)"
    return f"{value:%Y-%m-%d %H:%M:%S}".removesuffix(":00").removesuffix(" 00:00")
