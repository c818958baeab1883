"""`cbr discover`, and its report for a terminal."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import pyarrow.compute as pc
import typer

import cbr
from cbr.cli.flags import RowsFlag, RowsFormat, check_output_path, with_flags
from cbr.cli.output import Cell, print_json, print_line, print_notice, print_table
from cbr.cli.results import print_csv
from cbr.data.columns import to_python
from cbr.discovery.render.process_map import format_wait
from cbr.discovery.result import SUFFIXES

ROWS = 12
FEW = 5


@with_flags(cbr.discover)
def discover(
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE...", help="Logs, or one case base.")
    ],
    *,
    each_case: Annotated[
        bool, typer.Option("--each-case", help="Give the conformance of each case too.")
    ] = False,
    out: Annotated[
        list[Path] | None,
        typer.Option(help="Write a map (.svg, .dot), the model (.pnml, .bpmn) or all (.json)."),
    ] = None,
    form: RowsFlag = RowsFormat.table,
    options: dict[str, Any],
) -> None:
    """Find the flow, handovers, gateways and conformance of logs or of a case base."""
    if options.get("spark") and each_case:
        raise cbr.InputError("--spark sums one footprint: leave out --each-case")
    for path in out or ():
        check_output_path("--out", path, SUFFIXES)
        if any(
            path.resolve() == Path(source).resolve()
            for source in [*sources, options.get("reference", "")]
        ):
            raise cbr.InputError(f"{path} is also an input: give another --out")
    discovery = cbr.discover(*sources, **options)
    print_notice(f"backend {discovery.backend}")
    for path in out or ():
        discovery.save(path)
        print_notice(f"wrote {path}")
    if form == RowsFormat.json:
        print_json(discovery.to_dict(cases=each_case))
    elif form == RowsFormat.csv:
        print_csv(_case_rows(discovery) if each_case else discovery.groups or discovery.flow)
    else:
        _print_summary(discovery, each_case)


def _print_summary(discovery: cbr.Discovery, each_case: bool) -> None:
    counts = f"{discovery.case_count:,} cases, {discovery.event_count:,} events"
    print_line(f"{counts}, {len(discovery.steps):,} steps")
    flow, clock = discovery.flow, discovery._clock
    rows = [
        [link["from"], link["to"], f"{link['count']:,}", format_wait(link["mean_wait_s"], clock)]
        for link in flow[:ROWS].to_pylist()
    ]
    _section("Flow", ["from", "to", "count", "mean wait"], rows, len(flow))
    for title, headers, pairs in [
        ("Handover of work", ["from", "to", "count"], discovery.handover),
        ("Working together", ["resource", "with", "cases"], discovery.together),
    ]:
        rows = [[p["from"], p["to"], f"{p['count']:,}"] for p in pairs[:FEW].to_pylist()]
        _section(title, headers, rows, len(pairs))
    _print_model(discovery)
    _print_conformance(discovery)
    if discovery.groups is not None:
        _print_groups(discovery, discovery.groups)
    if each_case:
        cases = _case_rows(discovery).sort_by(
            [("unexpected", "descending"), ("cosine", "ascending")]
        )
        rows = [
            [case["case"], f"{case['cosine']:.3f}", f"{case['unexpected']:,}"]
            for case in cases[:ROWS].to_pylist()
        ]
        _section("Cases that stray most", ["case", "cosine", "unexpected"], rows, len(cases))


def _print_model(discovery: cbr.Discovery) -> None:
    relations = discovery.relations
    print_line()
    kept = f" among links that occur {discovery.min_count:,} times or more" * (
        discovery.min_count > 1
    )
    print_line(f"Relations{kept}")
    rows = [
        ["causal", f"{len(relations.causal):,} links"],
        ["parallel", _few([f"{a} || {b}" for a, b in relations.parallel])],
        ["loops of one", _few(relations.loops_one)],
        ["loops of two", _few([f"{a} <-> {b}" for a, b in relations.loops_two])],
        ["unrelated", f"{relations.unrelated:,} pairs"],
    ]
    print_table(["", ""], rows)
    gateways = discovery.gateways
    rows = [[kind, f"{_few(a)} -> {_few(b)}"] for kind, a, b in gateways[:ROWS]]
    title = "Gateways" if discovery.gateways_complete else "Gateways, up to the bound"
    _section(title, ["", ""], rows, len(gateways))


def _print_conformance(discovery: cbr.Discovery) -> None:
    whole = discovery.conformance
    print_line()
    print_line(f"Conformance to {discovery.reference}")
    rows = [
        ["cosine", f"{whole.cosine:.3f}"],
        ["fitness", _percent(whole.fitness)],
        ["unexpected", _few([f"{a} -> {b} ({n:,})" for (a, b), n in whole.unexpected.items()])],
        ["missing", _few([f"{a} -> {b}" for a, b in whole.missing])],
    ]
    print_table(["", ""], rows)


def _print_groups(discovery: cbr.Discovery, groups: Any) -> None:
    first = [("odd", "descending"), ("difference", "descending"), ("fitness", "ascending")]
    order, sentences = pc.sort_indices(groups, first)[: 2 * ROWS], []
    labels = [name for name in ("group", "window") if name in groups.column_names]
    rows: list[list[Cell]] = []
    for number, group in zip(order.to_pylist(), to_python(groups.take(order)), strict=True):
        strays = [f"{a} -> {b}" for a, b in discovery.group_conformance(number).unexpected]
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
            sentences += [
                difference.describe(name) for difference in discovery.group_differences(number)[:1]
            ]
    headers = [*labels, "cases", "cosine", "fitness", "cluster", "missing", "unexpected links"]
    _section("Groups, the odd and most different first", headers, rows, len(groups))
    print_line()
    for line in sentences:
        print_line(f"{line}.")
    print_line(
        "Fitness is the share of a group's moves that the reference expects. Cosine compares its"
    )
    print_line(
        "set of links with the reference's: 1 if they are the same, and 0 if they share none."
    )


def _case_rows(discovery: cbr.Discovery) -> Any:
    assert discovery.cases is not None
    return discovery.cases.set_column(
        2, "unexpected", pc.list_value_length(discovery.cases["unexpected"])
    )


def _section(title: str, headers: list[str], rows: Sequence[Sequence[Cell]], total: int) -> None:
    if rows:
        print_line()
        print_line(title + (f" ({len(rows)} of {total:,})" if total > len(rows) else ""))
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
