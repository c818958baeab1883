"""Results show, pickle and convert in a notebook, and the example notebook runs."""

import ast
import json
import pickle
from pathlib import Path

import lxml.html
import pandas as pd
import pytest
from making import table, tickets, until

import cbr

NOTEBOOK = Path(__file__).parents[2] / "docs" / "guides" / "research.ipynb"
TEXT = "<img src=x onerror=alert(1)>"


def display(result):
    show = getattr(result, "_repr_html_", None) or getattr(result, "_repr_svg_", None)
    return show and show()


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    events = [
        (TEXT + case, step.replace("work", TEXT), hours, {k: TEXT + v for k, v in values.items()})
        for case, step, hours, values in until(tickets(180), 340)
    ]
    base = cbr.CaseBase(tmp_path_factory.mktemp("hostile") / "<img src=x>.db")
    base.load(table(*events), end="close", deadline="20h", show="kind")
    return base


@pytest.mark.parametrize(
    "ask",
    [
        lambda base: base.classify(),
        lambda base: base.explain(base.classify()[0].case),
        lambda base: base.report(by="kind"),
        lambda base: base.plan(by="kind"),
        lambda base: cbr.discover(base, by="kind"),
        lambda base: cbr.backtest(base, queries=30, configurations={TEXT: {"k": 5}}),
    ],
    ids=["verdicts", "explanation", "report", "plan", "discovery", "backtest"],
)
def test_a_result_shows_text_as_text_and_survives_a_pickle(hostile, ask, quick_backtests):
    result = ask(hostile)
    page = lxml.html.fromstring(display(result))
    assert "<img src=x" in page.text_content() and not page.xpath(
        "//img|//style[not(ancestor::svg)]"
    )
    copy = pickle.loads(pickle.dumps(result))
    assert display(copy) == display(result) and len(result.to_pandas())
    pd.testing.assert_frame_equal(copy.to_pandas(), result.to_pandas())


def test_empty_results_show_and_convert(hostile):
    for result in (hostile.classify(top=0), hostile.report(where="kind=none")):
        assert lxml.html.fromstring(display(result)).text_content()
    assert "p_late" in hostile.classify(top=0).to_pandas()


def test_the_example_notebook_runs(tmp_path, monkeypatch, quick_backtests):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cbr.evaluate.maintenance.trial.QUERIES", 100)
    monkeypatch.setattr("cbr.evaluate.backtest.protocol.WATCHED_CASES", 10)
    names, shown = {}, set()
    for cell in json.loads(NOTEBOOK.read_text(encoding="utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            *statements, last = ast.parse("".join(cell["source"])).body
            exec(compile(ast.Module(statements, []), NOTEBOOK, "exec"), names)
            result = eval(compile(ast.Expression(last.value), NOTEBOOK, "eval"), names)
            shown |= {type(result).__name__} if display(result) else set()
    kinds = (
        "Verdicts",
        "Explanation",
        "Backtest",
        "MaintenanceReport",
        "Report",
        "Plan",
        "Discovery",
    )
    assert shown >= set(kinds)
