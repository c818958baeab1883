"""The examples on the page about contributing work."""

import re
import sys
from pathlib import Path
from types import ModuleType

import pytest
from making import table

from cbr.measures.registry import MEASURES

PAGE = Path(__file__).parents[1] / "docs" / "contributing.md"


@pytest.fixture
def examples(monkeypatch):
    monkeypatch.setitem(sys.modules, "examples", module := ModuleType("examples"))
    for code in re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
        exec(code, vars(module))
    return module


def test_the_measure_finds_states_with_as_many_events(examples, desk, monkeypatch):
    monkeypatch.setitem(MEASURES, "length", examples.LENGTH)
    desk.load(table(("new", "open", 400), ("new", "work", 401)))
    explanation = desk.explain("new", measure="length")
    assert explanation.positions == (1,) * 50 and explanation.features[0].value == "2"
    assert 0 < explanation.verdict.p_late < 1


def test_the_format_loads(examples, base, tmp_path, monkeypatch):
    def split_text(stream, options, has_events):
        return examples.split_pairs(stream, options)

    monkeypatch.setattr("cbr.data.sources.detect.split_text", split_text)
    lines = "case=7 activity=Open time=2025-01-06\ncase=7 activity=Done time=2025-01-07 team=A\n"
    (tmp_path / "pairs.log").write_text(lines)
    base.load(tmp_path / "pairs.log")
    assert base.events()["team"].to_pylist() == [None, "A"]
