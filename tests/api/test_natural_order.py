"""Text with numbers in it sorts as people expect."""

import re

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st
from making import table

from cbr.service.natural_order import sort_naturally, to_natural_keys


@given(st.lists(st.text("0019aB-é", max_size=6)))
def test_numbers_sort_by_size_and_letters_in_any_case(texts):
    def pad_numbers(text):
        return re.sub(r"\d+", lambda number: number[0].zfill(9), text.lower())

    assert sort_naturally(texts) == sorted(texts, key=pad_numbers)


def test_missing_values_stay_missing():
    keys = to_natural_keys(pa.array(["x", "1", None, "2"])[1:])
    assert keys.is_valid().to_pylist() == [True, False, True]


def test_classify_sorts_ids_naturally_however_long(desk):
    for ids in (["T-9", "t-10", "T-100"], [str(10**18 + number) for number in range(3)]):
        log = table(*[(case, "open", 400 - number) for number, case in enumerate(ids)])
        assert [verdict.case for verdict in desk.classify(log, sort="case")] == ids
