"""Arrow reads large JSON Lines files as Python's own parser reads small ones."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cbr.data.formats import json as json_format
from cbr.data.formats.streams import TextBlock
from cbr.data.infer.cells import to_plain_text
from cbr.data.options import ReadOptions

NUMBERS = st.sampled_from(["0", "-0", "1.50", "12.0", "1E+3", "9" * 30, "true", "false", "null"])
TEXTS = st.text('a"\\ é\n{:😀', max_size=70) | st.just("2024-01-01")
VALUES = NUMBERS | st.builds(json.dumps, TEXTS, ensure_ascii=st.booleans())


def object_of(members):
    return "{" + ", ".join(f'"{key}" :{value}' for key, value in members.items()) + "}"


INNER = st.dictionaries(st.sampled_from("xy"), VALUES).map(object_of)
LINES = st.fixed_dictionaries(
    {"a": VALUES}, optional={"b": VALUES, "c": INNER, "attributes": INNER}
).map(object_of)


def block_of(text):
    return TextBlock(data := text.encode(), 0, len(data))


def cells(rows):
    """Return each column's text, and which rows have its key."""
    columns = zip(rows.table.column_names, rows.table.columns, strict=True)
    return {
        name: (to_plain_text(column).to_pylist(), column.is_valid().to_pylist())
        for name, column in columns
    }


@given(st.lists(LINES, min_size=1, max_size=6), st.sampled_from(["\n", "\r\n", "\n\n"]))
def test_both_parsers_give_the_same_cells_and_lines(lines, line_end):
    block = block_of(line_end.join(lines))
    by_arrow = json_format._parse_with_arrow(block)
    by_python = json_format._parse_lines(ReadOptions(), False, block)
    assert cells(by_arrow) == cells(by_python)
    assert by_arrow.numbers() == by_python.numbers()


@pytest.mark.parametrize(
    "line",
    [
        *(f'{{"a": {value}}}' for value in ("[1]", "01", "1.", "-", "nul", "NaN", "1x", '"open')),
        '{"a": 1} {"a": 2}',
        '{"a":\n1}',
        '{"a": 1, "a": 2}',
        '{"a": {"b": 1}}',
        '{"a": "\\ud800"}',
        '{"a": 1, "attributes": {"a": 2}}',
        '"text"',
        '{"b":' * 20 + "1" + "}" * 20,
        json.dumps({f"key{number}": 1 for number in range(1500)}),
    ],
    ids=lambda line: line[:30],
)
def test_anything_unusual_is_left_to_python(line):
    assert json_format._parse_with_arrow(block_of(f'{{"a": 1}}\n{line}\n')) is None
