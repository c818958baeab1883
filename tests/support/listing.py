"""Jira's list of issues on two days, and the history that they add up to."""

from datetime import UTC, datetime

HEADER = "Issue key,Status,Team,Created,Updated,Resolved\n"
MONDAY = HEADER + (
    "reopened,Done,red,2024-03-01 09:00,2024-03-02 09:00,2024-03-02 09:00\n"
    "moved,Done,red,2024-03-01 09:00,2024-03-02 09:00,2024-03-02 09:00\n"
    "solved,Open,red,2024-03-01 09:00,2024-03-01 09:00,\n"
    "gone,Open,red,2024-03-01 09:00,2024-03-01 09:00,\n"
)
TUESDAY = HEADER + (
    "reopened,Open,,2024-03-01 09:00,2024-03-03 09:00,\n"
    "moved,Done,blue,2024-03-01 09:00,2024-03-04 09:00,2024-03-04 09:00\n"
    "solved,Done,red,2024-03-01 09:00,2024-03-03 09:00,2024-03-03 09:00\n"
)
HISTORY = {
    "reopened": [("Created", 1, "red"), ("Done", 2, "red"), ("Open", 3, None)],
    "moved": [("Created", 1, "red"), ("Done", 2, "red"), ("Resolved", 4, "blue")],
    "solved": [("Created", 1, "red"), ("Resolved", 3, "red")],
    "gone": [("Created", 1, "red")],
}


def steps(cases):
    """Events in the form of `HISTORY`, of the cases that it has."""
    return {
        case: [(event["activity"], event["time"].day, event.get("Team")) for event in events]
        for case, events in cases.items()
        if case in HISTORY
    }


def past(count=60):
    """Finished issues, of which the red team's take longer."""
    rows = []
    for i in range(count):
        team, start = ("red", "blue")[i % 2], 1_700_000_000 + 40_000 * i
        end = start + 3600 * (i % 7 + (40 if team == "red" else 5))
        created, resolved = (
            f"{datetime.fromtimestamp(s, UTC):%Y-%m-%d %H:%M}" for s in (start, end)
        )
        rows.append(f"P-{i},Done,{team},{created},{resolved},{resolved}\n")
    return HEADER + "".join(rows)


def saved(folder, **texts):
    for name, text in texts.items():
        (folder / f"{name}.csv").write_text(text, encoding="utf-8")
    return [folder / f"{name}.csv" for name in texts]
