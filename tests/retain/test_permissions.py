"""A new base is private, and nothing that holds its cases is more readable than it is."""

import os
import stat

import pytest
from making import table, tickets, until

import cbr
from cbr.db import file

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it tests POSIX modes")
needs_root = pytest.mark.skipif(os.name != "posix" or os.geteuid(), reason="it changes owners")


@pytest.fixture(autouse=True)
def usual_umask():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


@pytest.fixture
def loaded(base):
    base.load(table(*until(tickets(40), 30)), end="close")
    return base


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def derive(base):
    """Write an index, a backup and an export, and return those files."""
    backup, export = base.path.with_name("backup.db"), base.path.with_name("export.csv")
    base.classify(measure="igsl")
    base.backup(backup)
    base.export(export)
    index_files = list(index_of(base).iterdir())
    assert index_files
    return [backup, export, *index_files]


def index_of(base):
    return base.path.with_name("base.db.index")


def test_a_new_base_is_private_with_its_draft_and_journals(tmp_path):
    with file.create(path := tmp_path / "base.db"):
        assert [mode(draft) for draft in tmp_path.iterdir()] == [0o600]
    with file.connect(path):
        modes = {entry.name: mode(entry) for entry in tmp_path.iterdir()}
    assert modes == {"base.db": 0o600, "base.db-wal": 0o600, "base.db-shm": 0o600}


@pytest.mark.parametrize("nameless_files", [True, False])
@pytest.mark.parametrize(("file_mode", "folder_mode"), [(0o600, 0o700), (0o640, 0o750)])
def test_derived_files_follow_the_base(loaded, file_mode, folder_mode, nameless_files, monkeypatch):
    if not nameless_files:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    loaded.path.chmod(file_mode)
    assert {mode(path) for path in derive(loaded)} == {file_mode}
    assert mode(index_of(loaded)) == folder_mode


def test_a_stricter_umask_holds_for_backups_and_exports(loaded):
    loaded.path.chmod(0o644)
    os.umask(0o077)
    assert [mode(path) for path in derive(loaded)[:2]] == [0o600, 0o600]


@pytest.mark.parametrize(("before", "after"), [(0o644, 0o600), (0o600, 0o660)])
def test_an_index_follows_a_later_chmod_of_the_base(loaded, before, after):
    loaded.path.chmod(before)
    index_files = derive(loaded)[2:]
    loaded.path.chmod(after)
    cbr.CaseBase(loaded.path).classify(measure="igsl")
    assert {mode(path) for path in index_files} == {after} == {mode(index_of(loaded)) & 0o666}


def test_a_restored_base_keeps_its_mode_and_a_new_one_is_private(loaded, tmp_path):
    loaded.backup(backup := tmp_path / "backup.db")
    backup.chmod(0o644)
    loaded.path.chmod(0o660)
    loaded.restore(backup)
    cbr.CaseBase(tmp_path / "new.db").restore(backup)
    assert (mode(loaded.path), mode(tmp_path / "new.db")) == (0o660, 0o600)


@needs_root
def test_what_root_derives_or_restores_belongs_to_the_owner_of_the_base(loaded):
    os.chown(loaded.path, 1234, 5678)
    paths = [*derive(loaded), index_of(loaded)]
    assert {(path.stat().st_uid, path.stat().st_gid) for path in paths} == {(1234, 5678)}
    loaded.restore(paths[0])
    assert (loaded.path.stat().st_uid, loaded.path.stat().st_gid) == (1234, 5678)


def test_files_are_private_where_they_cannot_get_the_group_of_the_base(loaded, monkeypatch):
    def refuse(*_):
        raise PermissionError

    loaded.path.chmod(0o640)
    monkeypatch.setattr(os, "chown", refuse)
    assert {mode(path) for path in derive(loaded)} == {0o600}
    assert mode(index_of(loaded)) == 0o700


@pytest.mark.parametrize("exists", [False, True])
def test_a_rejects_file_is_private(base, tmp_path, exists):
    log, rejects = tmp_path / "log.csv", tmp_path / "bad.csv"
    log.write_text("case,activity,time\n" + "a,open,2024-01-01 09:00\n" * 9 + "b,open,never\n")
    if exists:
        rejects.touch(0o644)
    base.load(log, skip_bad_rows=True, rejects=rejects)
    assert "never" in rejects.read_text() and mode(rejects) == 0o600
