import csv
import json

import pytest

import cbr
from cbr.cli import main

LOG = """case,activity,time,resource,branch
1,order,2024-01-01 09:00,ann,north
1,pack,2024-01-01 11:00,bob,north
1,ship,2024-01-01 12:00,ann,north
2,order,2024-01-09 09:00,ann,=south
2,ship,2024-01-09 10:00,ann,=south
"""


@pytest.fixture
def log(tmp_path):
    (tmp_path / "log.csv").write_text(LOG)
    return tmp_path / "log.csv"


@pytest.fixture
def discover(capsys):
    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as end:
            main(["discover", *map(str, arguments)])
        assert end.value.code == status
        return capsys.readouterr()

    return run


def test_json_has_the_counts_and_relations(discover, log):
    printed = discover(log, "--format", "json", "--each-case", "--backend", "cpu")
    found = json.loads(printed.out)
    assert {"from": "order", "to": "pack", "count": 1, "mean_wait_s": 7200} in found["flow"]
    assert {"from": "ann", "to": "ann", "count": 1} in found["handover"]
    assert found["together"] == [{"from": "ann", "to": "bob", "count": 1}]
    assert found["relations"]["outputs"]["order"] == ["pack", "ship"]
    assert [case["case"] for case in found["conformance"]["cases"]] == ["1", "2"]
    assert "cpu" in printed.err


def test_a_case_base_gives_what_its_log_gives(discover, log, tmp_path):
    base = cbr.CaseBase(tmp_path / "base.db")
    base.load(log, end=["ship"])
    flags = "--by", "branch", "--format", "json"
    assert discover(base.path, *flags).out == discover(log, *flags).out
    assert cbr.discover(base).flow == cbr.discover(log).flow


def test_the_summary_names_what_strays_from_a_saved_footprint(discover, log, tmp_path):
    usual = tmp_path / "usual.csv"
    usual.write_text("\n".join(LOG.splitlines()[:4]))
    files = [tmp_path / f"usual.{kind}" for kind in ("json", "svg", "dot", "pnml")]
    discover(usual, *(word for file in files for word in ("--out", file)))
    assert [file.read_text()[:4] for file in files] == ["{\n  ", "<svg", "digr", "<?xm"]
    summary = discover(log, "--reference", files[0], "--window", "7d", "--each-case").out
    assert "2 cases, 5 events, 3 steps" in summary
    assert "order -> ship (1)" in summary and "2024-01-08" in summary


def test_csv_gives_links_groups_or_cases(discover, log):
    def first(*flags):
        return next(csv.DictReader(discover(log, "--format", "csv", *flags).out.splitlines()))

    assert first()["from"] == "order"
    assert first("--by", "branch")["group"] == "'=south"
    assert first("--each-case")["unexpected"] == "0"


@pytest.mark.parametrize(
    "flags", [("--out", "map.png"), ("--out", "nowhere/map.svg"), ("--by", "shop")]
)
def test_a_mistake_exits_2_and_names_the_flag(discover, log, monkeypatch, flags):
    monkeypatch.chdir(log.parent)
    assert flags[0] in discover(log, *flags, status=2).err.splitlines()[-1]
