"""Small inputs with the traits of real exports, and the right values for each."""

import json
import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest
from making import exported

EXPECTED = {
    folder / name: wanted
    for folder in (Path(__file__).parent / "exports", Path(__file__).parent / "tickets")
    for name, wanted in json.loads((folder / "expected.json").read_text(encoding="utf-8")).items()
}


def flags(options):
    pairs = ((k, [v] if isinstance(v, str) else v) for k, v in options.items())
    return [f"--{name.replace('_', '-')}={value}" for name, values in pairs for value in values]


@pytest.mark.parametrize("path", sorted(EXPECTED), ids=lambda path: path.name)
def test_each_export_gives_its_expected_values(path, base, run):
    wanted = dict(EXPECTED[path])
    del wanted["kind"]
    (settings := base.path.with_name("desk.toml")).write_text(wanted.pop("config", ""))
    ran = run("load", base.path, path, "--config", settings, *flags(wanted.pop("options", {})))
    if "error" in wanted:
        assert ran.status == 2 and "not an event log" not in ran.err
        assert "'Key', 'Status', 'Updated', 'Description'" in ran.err
        assert "--case, --activity, --time" in ran.err
        return
    assert ran.status == 0, ran.err
    assert wanted == {part: found(part, wanted[part], base) for part in wanted}


def found(part, wanted, base):
    if part == "classify":
        verdicts = {
            verdict.case: verdict
            for verdict in base.classify(at=wanted["at"], sla=wanted.get("sla"))
        }
        for case, values in wanted["verdicts"].items():
            due = datetime.fromisoformat(values["due"])
            assert abs((verdicts[case].due - due).total_seconds()) <= 1
        return wanted
    if part == "status":
        with closing(sqlite3.connect(base.path)) as connection:
            status = dict(connection.execute("SELECT id, status FROM cases"))
        return {case: status[case] for case in wanted}
    if part in ("features", "left_out"):
        info = base.info()
        assert bool(set(wanted) & set(info.left_out)) == (part == "left_out")
        assert part == "features" or not set(wanted) & set(info.features)
        return wanted
    cases = exported(base)
    if part == "cases":
        return {
            case: {
                "order": [event["activity"] for event in events],
                "duration_s": (events[-1]["time"] - events[0]["time"]).total_seconds(),
            }
            for case, events in cases.items()
        }
    return {"case_count": len(cases), "event_count": sum(map(len, cases.values()))}[part]
