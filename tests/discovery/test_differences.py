"""How groups differ, which are odd, and what a map must not hide."""

import re

import numpy as np
import pytest
from traces import table

from cbr import discover


def branches(skipping, cases=200, **options):
    """In each branch, that share of the cases leaves out `b`."""
    rng, names = np.random.default_rng(0), np.repeat(np.arange(len(skipping)), cases)
    traces = ["ac" if rng.random() < skipping[name] else "abc" for name in names]
    return discover(table(traces, branch=[f"{n:03}" for n in names]), by="branch", **options)


def odd(found):
    return np.flatnonzero(found.groups["odd"].to_pylist()).tolist()


@pytest.mark.parametrize(
    ("skipping", "wanted"),
    [
        ([0.04, 0.83], [1]),
        ([0.5, 0.0], [0]),
        ([0.04, 0.83, 0.04], [1]),
        ([0.3, 0.3, 0.3, 0.9], [3]),
        ([0.04, 0.04, 0.8, 0.8], [2, 3]),
        ([0, 1], [0, 1]),
        ([0.3, 0.35], []),
        ([0.3] * 40, []),
        ([*np.linspace(0, 0.7, 40)], []),
        ([*np.linspace(0, 0.3, 40), 1], [40]),
    ],
)
def test_a_group_is_odd_among_few_and_drift_among_many_is_not(skipping, wanted):
    assert odd(branches(skipping)) == wanted


def test_between_two_pure_camps_the_reference_decides():
    assert odd(branches([0, 1], reference=table(["abc"]))) == [1]
    assert odd(branches([0, 1], reference=table(["ac"]))) == [0]


def test_differences_count_finished_cases_once_and_the_largest_comes_first():
    west, east = ["ac"] * 10 + ["abbbbc"] * 2 + ["ab"] * 30, ["ac"] + ["abc"] * 24
    found = discover(table(west + east, branch="W" * 42 + "E" * 25), by="branch", end="c")
    assert [one.describe("W") for one in found.group_differences(1)] == [
        "W goes a → c in 83% of cases, the others in 4%",
        "W goes a → b in 17% of cases, the others in 96%",
        "W goes b → c in 17% of cases, the others in 96%",
        "W goes b → b in 17% of cases, the others in 0%",
    ]
    assert odd(found) == [1] and found.groups["difference"][1].as_py() == pytest.approx(
        10 / 12 - 0.04
    )


def test_few_weeks_of_a_real_log_are_odd(shared):
    groups = discover(shared / "logs/helpdesk.xes.gz", window="7d").groups
    assert 0 < sum(groups["odd"].to_pylist()) < len(groups) / 10


@pytest.mark.parametrize("least", [1, 5])
def test_a_map_hides_no_step_where_open_cases_wait(least):
    rare = [chr(0x100 + n) for n in range(200)]
    traces = ["abc"] * 2000 + [f"a{a}{b}" for a, b in zip(rare[::2], rare[1::2], strict=True)]
    waiting = {step: 7000 + n for n, step in enumerate([*rare[1::2], "b"])}
    drawn = discover(table(traces), min_count=least).to_svg(waiting)
    badges = {int(count.replace(",", "")) for count in re.findall(r">([\d,]+) open<", drawn)}
    assert badges == set(waiting.values())
