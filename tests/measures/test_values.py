"""Numbers as people write them."""

import pytest
from making import at, read, table, tickets

from cbr.data.columns import to_strings
from cbr.measures.features.values import parse_numbers


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        (["$1,250.50", "-$3", "($12.00)", "US$ 1,000,000"], [1250.5, -3, -12, 1e6]),
        (["1.250,50 €", "NA", "1.000 €", "7,5-"], [1250.5, None, 1000, -7.5]),
        (["1\xa0250,50\xa0zł", "?", "12 zł"], [1250.5, None, 12]),
        (["CHF 1'250.50", "₹12,34,567", "12.5%", "1,250"], [1250.5, 1234567, 12.5, 1250]),
        (["1,5", "n/a", "#DIV/0!", "1,250"], [1.5, None, None, 1.25]),
        (["007", "P1", "1.2.3", "1,2,3", "10-20", "3 - Moderate"], [None] * 6),
    ],
)
def test_amounts_are_numbers_and_names_are_not(cells, wanted, tmp_path):
    rows = "".join(f"c{i};x;2024-01-01;{cell}\n" for i, cell in enumerate(cells))
    cases = read(tmp_path, "case;activity;time;amount\n" + rows)
    values, found = parse_numbers(to_strings([event["amount"] for [event] in cases.values()]))
    assert [value if ok else None for value, ok in zip(values, found, strict=True)] == wanted


def test_an_amount_with_gaps_serves_as_a_number(base):
    events = []
    for case, activity, hours, values in tickets(200):
        number = int(case[1:])
        amount = 1000 + number + 5000 * (values.get("kind") == "hard")
        own = {"amount": f"${amount:,.2f}" if number % 20 else "NULL"}
        events.append((case, activity, hours, own if activity == "open" else {}))
    base.load(table(*events), end="close")
    asked = [
        (case, "open", 900, {"amount": v}) for case, v in (("a", "$1,100.25"), ("b", "$6,100.25"))
    ]
    verdicts = {verdict.case: verdict for verdict in base.classify(table(*asked), at=at(900))}
    assert verdicts["b"].remaining_s > 1.5 * verdicts["a"].remaining_s


@pytest.mark.parametrize("space", ["\xa0", "\u202f", "\u2007"])
def test_a_no_break_space_is_a_space_in_cells_headers_and_rules(space, base, tmp_path):
    text = "Case_ID,activity,time,My_team\nT_1,Close_it,2024-03-14_09:00,_A_B\n".replace("_", space)
    [event] = read(tmp_path, text)["T 1"]
    assert (event["activity"], event["My team"]) == ("Close it", "A B")
    assert base.load(tmp_path / "log.csv", end=f"Close{space}it").open == 0
