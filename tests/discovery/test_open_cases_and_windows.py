"""Open cases are no ends, and groups survive windows and spellings."""

from making import table

import cbr


def test_a_base_s_own_rules_show_which_cases_are_open(base):
    base.load(table(("a", "open", 0), ("a", "close", 1), ("b", "open", 2)), end="close")
    assert cbr.discover(base.path).relations.ends == ["close"]


def test_a_window_hides_no_odd_branch_and_a_branch_has_one_spelling():
    events = []
    for day in range(42):
        for branch in ("North", "East", "South", "West"):
            name = {"branch": branch.upper() if day % 5 == 0 else branch}
            steps = "open", "pay" if branch == "West" else "check", "close"
            events += [(f"{branch}{day}", x, 24 * day + i, name) for i, x in enumerate(steps)]
    for window, count in [(None, 1), ("7d", 6), ("14d", 4)]:
        groups = cbr.discover(table(*events), by="branch", window=window).groups.to_pylist()
        assert len(groups) == 4 * count
        assert [group["group"] for group in groups if group["odd"]] == ["West"] * count
