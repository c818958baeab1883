"""Rules on exports with a row for each case, and slips in rules and filters."""

from datetime import UTC, datetime, timedelta

import pytest

import cbr

HEADER = ["Issue key", "Status", "Priority", "Created", "Updated", "Resolved"]


def day(number):
    return datetime(2025, 1, 1, tzinfo=UTC) + timedelta(days=number)


def export(path, *rows, header=HEADER):
    done = [(f"D-{i}", "Done", "High", i, i + 1 + i % 3, i + 1 + i % 3) for i in range(30)]
    lines = [
        [f"{day(x):%Y-%m-%d %H:%M}" if isinstance(x, int) else x for x in row[: len(header)]]
        for row in [header, *done, *rows]
    ]
    path.write_text("".join(",".join(line) + "\n" for line in lines))
    return path


def test_a_row_waits_only_since_its_last_update(base, tmp_path):
    rows = [("late", "Waiting", "High", 30, 40, ""), ("early", "Waiting", "High", 30, 31, "")]
    base.load(export(tmp_path / "a.csv", *rows), pause="Status=Waiting", deadline="2d")
    early, late = base.classify(at=day(50), sort="case")
    assert (late.paused, late.due, late.state) == (True, day(32), "overdue")
    assert (early.paused, early.due) == (True, day(51))


def test_a_missing_column_reopens_nothing(base, tmp_path):
    base.load(export(tmp_path / "a.csv"))
    before = base.events()
    base.load(export(tmp_path / "b.csv", header=HEADER[:-1]))
    assert base.info().open == 0 and base.events() == before
    (new := tmp_path / "c.csv").write_text(
        ",".join(HEADER[:-1]) + "\nN-1,Open,High,2025-03-01 09:00,2025-03-01 10:00\n"
    )
    assert base.load(new).open == 1


@pytest.mark.parametrize("status", ["Cancelled", "canceled", "Won't Do", "Rejected"])
def test_a_dropped_case_ends_with_its_last_update(base, tmp_path, status):
    rows = [("x", status, "High", 30, 33, ""), ("y", status, "High", 30, 34, 31)]
    counts = base.load(export(tmp_path / "a.csv", *rows, ("z", "Open", "High", 30, 35, "")))
    assert (counts.open, counts.events) == (1, 65)
    assert {one.case for one in base.classify(at=day(32.5))} == {"x", "z"}
    assert base.load(export(tmp_path / "b.csv", ("x", "Open", "High", 30, 36, ""))).open == 2


@pytest.mark.parametrize(("name", "given"), [("Liefertermin", False), ("Zusage", True)])
def test_a_due_date_is_no_milestone(base, tmp_path, name, given):
    lines = [f"Nr,Erfasst,Erledigt,{name}", "1,2025-01-01,2025-01-03,2025-01-05"]
    (log := tmp_path / "a.csv").write_text("\n".join([*lines, "2,2025-01-02,,2025-01-09 12:00"]))
    base.load(log, end="Erledigt", deadline=name if given else None)
    assert base.load(log).events == 3
    assert base.classify(deadline=name)[0].due == day(8.5)


def test_a_column_in_another_letter_case_is_the_same(base, tmp_path):
    base.load(export(tmp_path / "a.csv"), deadline="Priority: High=2d, *=9d")
    header = [name.replace("Priority", "PRIORITY") for name in HEADER]
    base.load(export(tmp_path / "b.csv", ("n", "Open", "High", 40, 40, ""), header=header))
    assert base.classify()[0].due == day(42)


def test_slips_in_values_are_named(base, tmp_path, caplog):
    base.load(export(tmp_path / "a.csv", ("525", "Waiting", "High", 30, 40, "")))
    with pytest.raises(cbr.InputError, match="did you mean 'Waiting'"):
        base.config(pause="Status=Waitng")
    with pytest.raises(cbr.InputError, match="did you mean 'High'"):
        base.config(hours="Priority: Hihg=24/7, *=Mon-Fri 9-17")
    for slip, meant in [
        (lambda: base.classify(where="Priority=Hig"), "High"),
        (lambda: base.outlook(where="Priority=Hig"), "High"),
    ]:
        caplog.clear()
        slip()
        assert f"did you mean '{meant}'" in caplog.text
    assert base.explain(525).verdict.case == "525"
    assert base.forget(525) == 1
