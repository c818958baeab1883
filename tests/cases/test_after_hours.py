"""What results say about working time, also outside working hours."""

from making import at, table, tickets


def test_a_case_is_overdue_exactly_when_its_due_time_has_passed(base):
    monday = 24 * 14
    events = table(*tickets(30), ("early", "open", monday + 7))
    base.load(events, end="close", deadline="1d", hours="Mon-Fri 9-17")
    for hours, due, is_overdue in [(16, 17, False), (22.2, 33, False), (33.1, 17, True)]:
        [verdict] = base.classify(at=at(monday + hours))
        assert verdict.due == at(monday + due)
        assert (verdict.state in ("overdue", "dormant")) == is_overdue
        assert verdict.expected_finish is None or verdict.expected_finish >= at(monday + hours)
