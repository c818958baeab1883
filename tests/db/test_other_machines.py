"""Older builds of SQLite, and folders that cannot be written."""

import os
import sqlite3
from contextlib import closing

import pytest
from making import exported, table

import cbr
from cbr.db import file


def test_the_limit_of_999_variables(base, monkeypatch):
    def limited(*arguments, connect=sqlite3.connect, **options):
        connection = connect(*arguments, **options)
        connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        return connection

    monkeypatch.setattr(sqlite3, "connect", limited)
    ids = [f"c{i}" for i in range(2500)]
    base.load(table(*[(case, "open", 0) for case in ids]), end="close")
    base.load(table(*[(case, "close", 1) for case in ids]))
    base.load(table(*[(case, "open", 2) for case in ids[:1100]]), replace_cases=True)
    base.forget(*ids[1000:2200])
    lengths = {case: len(events) for case, events in exported(base).items()}
    assert lengths == dict.fromkeys(ids[:1000], 1) | dict.fromkeys(ids[2200:], 2)
    assert base.check() == []


def test_too_old_a_sqlite_is_named(desk, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 26, 0))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.26.0")
    new = cbr.CaseBase(tmp_path / "new.db")
    for use in (desk.info, lambda: new.load(table(("a", "open", 0)), end="open")):
        with pytest.raises(cbr.InputError, match=r"SQLite 3\.27\.0 or later.*3\.26\.0"):
            use()
    assert not new.path.exists()


@pytest.mark.parametrize("locked", [["real"], ["links"], ["real", "links"]])
def test_a_link_never_skips_the_write_ahead_log(locked, tmp_path, monkeypatch):
    real, link = tmp_path / "real" / "a.db", tmp_path / "links" / "b.db"
    real.parent.mkdir()
    link.parent.mkdir()
    link.symlink_to(real)
    cbr.CaseBase(real).load(table(("old", "open", 0)), end="open")

    def cases():
        with monkeypatch.context() as patch:  # root may write anywhere, whatever the mode
            patch.setattr(os, "access", lambda path, _: os.path.basename(path) not in locked)
            cbr.CaseBase(link).export(tmp_path / "out.csv")
        return len((tmp_path / "out.csv").read_text().splitlines()) - 1

    assert cases() == 1
    with closing(sqlite3.connect(real)) as other:  # keeps the log from being folded in
        other.execute("SELECT * FROM cases").fetchall()
        cbr.CaseBase(real).load(table(("new", "open", 1)))
        assert os.path.getsize(f"{real}-wal") and file.is_case_base(link)
        assert cases() == 2
