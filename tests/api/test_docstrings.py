"""The public API documents its arguments, and its examples run."""

import doctest
import inspect
import shutil
from operator import attrgetter

import pytest

import cbr

METHODS = [name for name in dir(cbr.CaseBase) if not name.startswith("_")]
PUBLIC = {name: getattr(cbr, name) for name in ("backtest", "discover", "generate", "CaseBase")}
PUBLIC |= {f"CaseBase.{name}": getattr(cbr.CaseBase, name) for name in METHODS}
CLASSES = ["Discovery", "FeatureMeasure", "PrecedentProposals"]
CLASSES += ["sklearn.CaseBasedClassifier", "sklearn.CaseBasedRegressor"]


@pytest.fixture(scope="module")
def orders(tmp_path_factory):
    """A folder with the base that the examples call `base`, and its index."""
    folder = tmp_path_factory.mktemp("examples")
    base = cbr.CaseBase(folder / "base.db")
    base.load(cbr.generate(folder / "first.csv", 300, running=5), end="Deliver")
    base.classify()
    return folder


@pytest.mark.parametrize("name", [*PUBLIC, *CLASSES])
def test_the_example_runs(name, orders, tmp_path, monkeypatch, quick_backtests):
    monkeypatch.chdir(shutil.copytree(orders, tmp_path / "copy"))
    docstring = inspect.getdoc(PUBLIC.get(name) or attrgetter(name)(cbr))
    names = {"cbr": cbr, "base": cbr.CaseBase("base.db")}
    example = doctest.DocTestParser().get_doctest(docstring, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert attempted and not failed


@pytest.mark.parametrize("name", PUBLIC)
def test_every_keyword_is_documented(name):
    parameters = inspect.signature(PUBLIC[name]).parameters.values()
    keywords = [entry.name for entry in parameters if entry.kind == entry.KEYWORD_ONLY]
    docstring = inspect.getdoc(PUBLIC[name])
    assert docstring and [key for key in keywords if f"    {key}: " not in docstring] == []
