"""Commands that fill, describe and look after a case base."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

import cbr
from cbr.api.settings_file import to_toml
from cbr.cli.config_flag import ConfigFlag
from cbr.cli.options import (
    LOGS_HELP,
    Base,
    ReportFlag,
    ReportFormat,
    RulesFormat,
    with_reading,
    with_rules,
)
from cbr.cli.output import print_json, print_table, progress_bar, say
from cbr.model.rules import Rules


@with_rules
@with_reading
def load(
    base: Base,
    logs: Annotated[list[str], typer.Argument(metavar="LOG...", help=LOGS_HELP)],
    *,
    replace_cases: Annotated[
        bool, typer.Option("--replace-cases", help="Drop the stored events of the logs' cases.")
    ] = False,
    lift_tombstones: Annotated[
        bool, typer.Option("--lift-tombstones", help="Load forgotten cases again.")
    ] = False,
    form: ReportFlag = ReportFormat.table,
    config: ConfigFlag = None,
    reading: dict[str, Any],
    rules: dict[str, Any],
) -> None:
    """Create or extend a case base. Events that it has already are not added again."""
    with progress_bar("Loading") as progress:
        counts = cbr.CaseBase(base).load(
            *logs,
            replace_cases=replace_cases,
            lift_tombstones=lift_tombstones,
            progress=progress,
            config=config,
            **reading,
            **rules,
        )
    print_json(counts) if form == ReportFormat.json else say(f"{base}: {counted(counts)}")


@with_rules
def config(
    base: Base,
    *,
    form: Annotated[
        RulesFormat, typer.Option("--format", help="toml gives a file for --config.")
    ] = RulesFormat.table,
    config: ConfigFlag = None,
    rules: dict[str, Any],
) -> None:
    """Show or change the rules, without reloading. An empty value clears a rule."""
    current = cbr.CaseBase(base).config(config=config, **rules)
    if form == RulesFormat.toml:
        print(to_toml(current), end="")
    else:
        print_json(current) if form == RulesFormat.json else _print_rules(current)


def info(base: Base, form: ReportFlag = ReportFormat.table) -> None:
    """Show the counts, the rules, the features in use and the columns left out."""
    found = cbr.CaseBase(base).info()
    if form == ReportFormat.json:
        return print_json(found)
    say(f"{base}: {counted(found)}")
    if found.newest_event:
        say(f"The newest event is at {found.newest_event:%Y-%m-%d %H:%M} UTC.")
    if found.deadline_s:
        length = Rules().changed(found.rules).clock.show(found.deadline_s * 1e6)
        say(f"The usual deadline is {length}.")
    if test := found.self_test:
        verdict = "better" if test.beats_elapsed else "no better"
        say(
            f"Tested on its {test.cases:,} latest cases, the fit was {verdict} than elapsed time "
            f"alone: a Brier score of {test.brier:.3f} against {test.elapsed_brier:.3f}."
        )
        used = ", ".join(name for name, kept in test.groups.items() if kept) or "no column"
        say(f"Trees hold {test.trees_share:.0%} of the vote. The test kept for them: {used}.")
        if not test.beats_elapsed:
            say("So the weights below may be mere chance, and so may the reasons of a verdict.")
    else:
        say("The history is too short for the fit to test itself.")
    say()
    _print_rules(found.rules)
    if found.features:
        say()
        rows = [(name, f"{weight:.1%}") for name, weight in found.features.items()]
        print_table(["feature", "weight"], rows, right=["weight"])
    if found.left_out:
        say()
        print_table(["left out", "because"], found.left_out.items())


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


def revise(
    base: Base,
    case: Annotated[str, typer.Argument(metavar="CASE", help="The case's id.")],
    delay: Annotated[str | None, typer.Option(help="Its true class of delay.")] = None,
    note: Annotated[str | None, typer.Option(help="What was done about it.")] = None,
    barred: Annotated[
        bool | None, typer.Option("--bar/--unbar", help="Keep it from being a precedent.")
    ] = None,
) -> None:
    """Correct a case's class, note what was done about it, or bar it as a precedent."""
    cbr.CaseBase(base).revise(case, delay=delay, note=note, barred=barred)


def check(base: Base, form: ReportFlag = ReportFormat.table) -> None:
    """Read the whole base and report any damage. Exits 1 if there is some."""
    problems = cbr.CaseBase(base).check()
    if form == ReportFormat.json:
        print_json({"ok": not problems, "problems": problems})
    else:
        for line in problems or [f"{base} is sound"]:
            say(line)
    raise typer.Exit(bool(problems))


def backup(
    base: Base, out: Annotated[Path, typer.Argument(metavar="OUT", help="A new file.")]
) -> None:
    """Copy the base. This is safe while a monitor runs on it."""
    cbr.CaseBase(base).backup(out)


def restore(
    base: Base,
    copy: Annotated[Path, typer.Argument(metavar="COPY", help="A backup.")],
    lift_tombstones: Annotated[
        bool,
        typer.Option("--lift-tombstones", help="Bring back the cases forgotten since the backup."),
    ] = False,
) -> None:
    """Replace the base by a backup, which is checked first. Stop the monitor before."""
    cbr.CaseBase(base).restore(copy, lift_tombstones=lift_tombstones)
    say(f"{base} is now a copy of {copy}")


def forget(
    base: Base,
    cases: Annotated[list[str] | None, typer.Argument(metavar="[CASE]...", help="Ids.")] = None,
    before: Annotated[
        str | None,
        typer.Option(help="Finished cases whose last event is older: a time, or an age like 730d."),
    ] = None,
    include_open: Annotated[
        bool, typer.Option("--include-open", help="Let --before erase open cases too.")
    ] = False,
    finished_only: Annotated[
        bool, typer.Option("--finished-only", help="Keep open cases, even those that are named.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and change nothing.")] = False,
    lift_tombstones: Annotated[
        bool,
        typer.Option("--lift-tombstones", help="Erase nothing; let the named cases come back."),
    ] = False,
) -> None:
    """Erase cases for good: from the segments, the index and the file's free pages."""
    count = cbr.CaseBase(base).forget(
        *cases or (),
        before=before,
        include_open=include_open,
        finished_only=finished_only,
        dry_run=dry_run,
        lift_tombstones=lift_tombstones,
    )
    if lift_tombstones:
        return say(f"lifted {count:,} tombstone{'s' * (count != 1)}")
    say(f"{'would forget' if dry_run else 'forgot'} {count:,} case{'s' * (count != 1)}")


def counted(counts: cbr.Counts) -> str:
    return (
        f"{counts.cases:,} cases ({counts.open:,} open), {counts.events:,} events, "
        f"{counts.activities:,} activities"
    )


def _print_rules(rules: dict[str, Any]) -> None:
    named = {
        f"sla.{sla}.{key}": value for sla, one in rules["sla"].items() for key, value in one.items()
    }
    flags = {f"--{name.replace('_', '-')}": value for name, value in rules.items() if name != "sla"}
    rows = [
        (name, value)
        for name, values in (flags | named).items()
        for value in (values if isinstance(values, list) else [values])
        if value
    ]
    print_table(["rule", "value"], rows) if rows else say("No rules are set.")
