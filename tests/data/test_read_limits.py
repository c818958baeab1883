"""Past a limit comes a refusal, and users' text never becomes code."""

import csv
import gzip

import pytest
from making import exported, read, table
from serving import served

from cbr import InputError
from cbr.data import limits

HEAD = "case,activity,time\n"
EVENT = (
    '<event><string key="concept:name" value="{}"/><date key="time:timestamp" value="2024-01-01"/>'
)


def xes(inside, activity="a", before=""):
    case = '<string key="concept:name" value="c"/>'
    return f"{before}<log><trace>{case}{EVENT.format(activity)}{inside}</event></trace></log>"


TOO_MUCH = {
    "a cell is longer": lambda: f"{HEAD}c,{'a' * (limits.CELL_BYTES + 1)},2024-01-01\n",
    "a row longer": lambda: f"{HEAD}c,{'a' * (2 * limits.LINE_BYTES)}",
    "more than 2,000 columns": lambda: HEAD.strip() + ",x" * limits.COLUMNS + "\n",
    "nested deeper": lambda: xes("<list>" * 200 + "</list>" * 200),
    "line 1: nested deeper": lambda: '{"a":' * 100_000,
    "more than 1,000,000 events": lambda: HEAD + "c,a,2024-01-01\n" * (limits.CASE_EVENTS + 1),
    "distinct activities": lambda: (
        HEAD + "".join(f"c,a{i},2024-01-01\n" for i in range(limits.ACTIVITIES + 1))
    ),
    "expands over": lambda: gzip.compress(HEAD.encode()) + gzip.compress(b"\n" * (1 << 24)) * 64,
}


@pytest.mark.parametrize("cause", TOO_MUCH)
def test_each_limit_is_named(cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, TOO_MUCH[cause]())


def test_entities_are_neither_expanded_nor_fetched(tmp_path):
    with served({"/name": b"fetched"}) as server:
        for entity in ('"inner"', f'SYSTEM "{server.url}/name"'):
            with pytest.raises(InputError, match="never expanded"):
                read(tmp_path, xes("", "&e;", f"<!DOCTYPE log [<!ENTITY e {entity}>]>"))
    assert read(tmp_path, xes("", "a &amp; b"))["c"][0]["activity"] == "a & b"


def test_exported_text_is_no_formula_and_reloads_unchanged(base, tmp_path):
    names = ["=1+1", "+x", "-x", "@x", "'=quoted", "-5"]
    base.load(table(*((name, name, 0, {"=h": name}) for name in names)))
    base.export(tmp_path / "out.csv")
    cells = {cell for row in csv.reader((tmp_path / "out.csv").open()) for cell in row}
    assert {cell for cell in cells if cell.startswith(tuple("=+-@"))} == {"-5"}
    again = read(tmp_path, (tmp_path / "out.csv").read_bytes())
    assert {case: events[0]["=h"] for case, events in again.items()} == {n: n for n in names}
    assert len(exported(base)) == len(names)


def test_control_characters_never_reach_the_terminal(base, run, tmp_path):
    log = tmp_path / "log\x1b.csv"
    rows = [f"c{i}\x1b[2J,{a}\x07,2024-01-0{d},x\n" for i in (1, 2) for d, a in enumerate("ab", 1)]
    log.write_text("case,activity,time,\x1b]0;\n" + "".join(rows[:3]))
    said = [
        run("load", base.path, log, "--end", "b\x07"),
        *(run(command, base.path) for command in ("classify", "info", "discover")),
        run("classify", base.path, "--explain", "c2\x1b[2J"),
    ]
    assert [ran.status for ran in said] == [0] * 5
    assert not {"\x1b", "\x07"} & set("".join(ran.out + ran.err for ran in said))
