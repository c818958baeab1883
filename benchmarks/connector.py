"""Count the requests with which a large Jira is read, from the mock that the tests use.

Usage: connector.py [TICKETS]
"""

import os
import random
import sys
import time
from datetime import timedelta
from pathlib import Path

import cbr

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from ticket_servers import Desk, JiraCloud


def main(count: int) -> None:
    desk, rng = Desk(), random.Random(0)
    for number in range(count):
        desk.now += timedelta(minutes=5)
        desk.create(number, Team=rng.choice("ABCDE"), Priority=f"P{rng.randint(1, 4)}")
        desk.edit(number, "In Progress", at=desk.now + timedelta(minutes=1), Assignee="Agent 2")
        desk.comment(number, "agent", at=desk.now + timedelta(minutes=2))
        if rng.random() < 0.98:
            desk.edit(number, "Resolved", at=desk.now + timedelta(minutes=rng.uniform(3, 5)))
    desk.now += timedelta(hours=1)
    base = cbr.CaseBase(":memory:")
    with JiraCloud(desk) as jira:
        os.environ["CBR_FOLLOW_LOGIN"] = jira.login
        for name in ("first load", "next load"):
            jira.requests.clear()
            start_s, counts = time.perf_counter(), base.load(jira.address, query=jira.query)
            took_s = time.perf_counter() - start_s
            print(
                f"{name}: {counts.cases:,} cases, {len(jira.requests):,} requests, {took_s:.1f} s"
            )
            desk.edit(0, "Reopened")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50_000)
