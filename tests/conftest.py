import gc
import shutil
from collections import namedtuple
from pathlib import Path

import pytest
from hypothesis import settings
from making import table, tickets

import cbr
from cbr.cli import main

Ran = namedtuple("Ran", "status out err")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
gc.set_threshold(50_000)  # importing and compiling make millions of objects that stay


def pytest_collection_modifyitems(items):
    """The longest go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.name != "test_simulator.py")


@pytest.fixture(scope="session", autouse=True)
def quick_monitors():
    """Let monitors fold their inbox at once, or each wait for one to settle would take seconds."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cbr.monitor.scheduler.COMPACT_AFTER_S", 0.1)
        patch.setattr("cbr.monitor.scheduler.MIN_REST_S", 0.1)
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of real logs beside the checkout. They are other people's, so not committed."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "logs").is_dir():
        pytest.skip("the real logs are not in ../shared")
    return folder


@pytest.fixture
def base(tmp_path):
    """A case base that does not exist yet."""
    return cbr.CaseBase(tmp_path / "base.db")


@pytest.fixture(scope="session")
def trained_desk(tmp_path_factory):
    """The base that `desk` copies, with its models."""
    base = cbr.CaseBase(tmp_path_factory.mktemp("desk") / "base.db")
    base.load(table(*tickets(120)), end="close", deadline="20h")
    base.info()
    return base


@pytest.fixture
def desk(base, trained_desk):
    """120 finished tickets, due in 20 hours."""
    shutil.copytree(trained_desk.path.parent, base.path.parent, dirs_exist_ok=True)
    return base


@pytest.fixture
def quick_backtests(monkeypatch):
    """Small rivals, and rough intervals."""
    from cbr.evaluate.backtest.rivals import TUNED

    monkeypatch.setattr("cbr.evaluate.backtest.scores.RESAMPLES", 3)
    monkeypatch.setattr("cbr.evaluate.backtest.protocol.RIVAL_MOMENTS", 300)
    monkeypatch.setattr("cbr.evaluate.backtest.predictions.OUTLOOK_MOMENTS", 2)
    monkeypatch.setattr("cbr.evaluate.backtest.plans.CHECKED_WEEKS", 3)
    monkeypatch.setitem(TUNED, "learning_rate", 0.5)
    monkeypatch.setitem(TUNED, "num_leaves", 4)


@pytest.fixture
def run(capsys):
    """Run the command line in this process; gives its exit status, stdout and stderr."""

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return Ran(ended.value.code or 0, *capsys.readouterr())

    return run
