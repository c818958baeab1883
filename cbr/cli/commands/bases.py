"""The commands that fill, describe and maintain a case base."""

from pathlib import Path
from typing import Annotated, Any

import typer

import cbr
from cbr.cli.flags import Base, OptionalLogs, ReportFlag, ReportFormat, RulesFormat, with_flags
from cbr.cli.output import print_json, print_line, print_notice, print_table, progress_bar
from cbr.cli.source_check import print_source_check
from cbr.service.bases import stored_rules
from cbr.service.settings_file import to_toml
from cbr.sla.rules import Rules


@with_flags(cbr.CaseBase.load)
def load(
    base: Base,
    logs: OptionalLogs = None,
    *,
    form: ReportFlag = ReportFormat.table,
    options: dict[str, Any],
) -> None:
    """Create or extend a case base. Without a LOG, fetch what is new in its ticket system."""
    with progress_bar("Loading") as progress:
        counts = cbr.CaseBase(base).load(*logs or (), progress=progress, **options)
    print_json(counts) if form == ReportFormat.json else print_line(
        f"{base}: {describe_counts(counts)}"
    )


@with_flags(cbr.CaseBase.config)
def config(
    base: Base,
    *,
    form: Annotated[
        RulesFormat, typer.Option("--format", help="toml gives a file for --config.")
    ] = RulesFormat.table,
    options: dict[str, Any],
) -> None:
    """Show or change the rules, without reloading. An empty value clears a rule."""
    current = cbr.CaseBase(base).config(**options)
    if form == RulesFormat.toml:
        print(to_toml(current), end="")
    else:
        print_json(current) if form == RulesFormat.json else _print_rules(current)


def info(base: Base, form: ReportFlag = ReportFormat.table) -> None:
    """Show the counts, the rules, the features in use and the columns left out."""
    summary = cbr.CaseBase(base).info()
    if form == ReportFormat.json:
        return print_json(summary)
    print_line(f"{base}: {describe_counts(summary)}")
    if summary.newest_event:
        print_line(f"The newest event is at {summary.newest_event:%Y-%m-%d %H:%M} UTC.")
    if summary.deadline_s:
        length = Rules().with_changes(summary.rules).clock.format_duration(summary.deadline_s * 1e6)
        print_line(f"The usual deadline is {length}.")
    if test := summary.self_test:
        verdict = "better" if test.beats_elapsed else "no better"
        print_line(
            f"Tested on its {test.cases:,} latest cases, the model was {verdict} than elapsed time "
            f"alone: a Brier score of {test.brier:.3f} against {test.elapsed_brier:.3f}."
        )
        used = ", ".join(name for name, kept in test.groups.items() if kept) or "no column"
        print_line(
            f"The survival curve holds {test.curve_share:.0%} of the vote, and trees hold "
            f"{test.trees_share:.0%}. The test kept for the trees: {used}."
        )
        if not test.beats_elapsed:
            print_line(
                "So the weights below may be mere chance, and so may the reasons of a verdict."
            )
    else:
        print_line("The history is too short for the model to test itself.")
    print_line()
    _print_rules(summary.rules)
    if summary.features:
        print_line()
        rows = [(name, f"{weight:.1%}") for name, weight in summary.features.items()]
        print_table(["feature", "weight"], rows, right=["weight"])
    if summary.left_out:
        print_line()
        print_table(["left out", "because"], summary.left_out.items())


def export(
    base: Base,
    out: Annotated[
        Path,
        typer.Argument(metavar="OUT", help=".csv, .parquet, .xes; graphs: .json, .jsonl, .graphml"),
    ],
    cases: Annotated[
        list[str] | None, typer.Argument(metavar="[CASE]...", help="Default: all.")
    ] = None,
) -> None:
    """Write every event to a file, or cases as node-link graphs."""
    cbr.CaseBase(base).export(out, *cases or ())


@with_flags(cbr.CaseBase.revise)
def revise(
    base: Base,
    case: Annotated[str, typer.Argument(metavar="CASE", help="The case's id.")],
    *,
    barred: Annotated[
        bool | None, typer.Option("--bar/--unbar", help="Keep it from being a precedent.")
    ] = None,
    options: dict[str, Any],
) -> None:
    """Correct a case's class, note what was done about it, or bar it as a precedent."""
    cbr.CaseBase(base).revise(case, barred=barred, **options)


def check(
    base: Base,
    form: ReportFlag = ReportFormat.table,
    against_source: Annotated[
        bool,
        typer.Option(
            "--against-source", help="Compare the SLA clocks with the ticket system's own."
        ),
    ] = False,
) -> None:
    """Read the whole base and report any damage. Exits 1 if there is some."""
    problems = cbr.CaseBase(base).check()
    result = cbr.CaseBase(base).check_against_source() if against_source and not problems else None
    is_ok = not (problems or (result and (result.disagreements or not result.compared)))
    if form == ReportFormat.json:
        print_json({"ok": is_ok, "problems": problems} | (vars(result) if result else {}))
    elif result:
        print_source_check(result, stored_rules(base).zone)
    else:
        for line in problems or [f"{base} is sound"]:
            print_line(line)
    raise typer.Exit(not is_ok)


def backup(
    base: Base, out: Annotated[Path, typer.Argument(metavar="OUT", help="A new file.")]
) -> None:
    """Copy the base. This is safe while a monitor runs on it."""
    cbr.CaseBase(base).backup(out)


@with_flags(cbr.CaseBase.restore)
def restore(
    base: Base,
    copy: Annotated[Path, typer.Argument(metavar="COPY", help="A backup.")],
    *,
    options: dict[str, Any],
) -> None:
    """Replace the base by a backup, which is checked first. Stop the monitor before."""
    cbr.CaseBase(base).restore(copy, **options)
    print_line(f"{base} is now a copy of {copy}")


@with_flags(cbr.CaseBase.forget)
def forget(
    base: Base,
    cases: Annotated[list[str] | None, typer.Argument(metavar="[CASE]...", help="Ids.")] = None,
    *,
    options: dict[str, Any],
) -> None:
    """Erase cases for good: from the segments, the index and the file's free pages."""
    count = cbr.CaseBase(base).forget(*cases or (), **options)
    plural = "s" * (count != 1)
    if "lift_tombstones" in options:
        return print_line(f"lifted {count:,} tombstone{plural}")
    print_line(f"{'would forget' if 'dry_run' in options else 'forgot'} {count:,} case{plural}")


def describe_counts(counts: cbr.Counts) -> str:
    """Describe a base's counts in a line."""
    return (
        f"{counts.cases:,} cases ({counts.open:,} open), {counts.events:,} events, "
        f"{counts.activities:,} activities"
    )


def _print_rules(rules: dict[str, Any]) -> None:
    named = {
        f"sla.{sla}.{key}": value
        for sla, settings in rules["sla"].items()
        for key, value in settings.items()
    }
    flags = {f"--{name.replace('_', '-')}": value for name, value in rules.items() if name != "sla"}
    rows = [
        (name, "true" if value is True else value)
        for name, values in (flags | named).items()
        for value in (values if isinstance(values, list) else [values])
        if value
    ]
    print_table(["rule", "value"], rows) if rows else print_line("No rules are set.")


@with_flags(cbr.generate)
def generate(
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A .csv file, or a folder.")],
    *,
    cases: Annotated[int, typer.Option(help="How many delivered orders to write.")] = 10_000,
    options: dict[str, Any],
) -> None:
    """Write retail orders. They end with Deliver, and the column delay is their label."""
    cbr.generate(out, cases, **options)
    total = cases + options["running"]
    print_notice(f"wrote {total:,} orders; load them with --end Deliver --label delay")
