"""Kills at random moments, under posted, followed and database events. `CBR_SOAK=300` is the
full length."""

import itertools
import json
import os
import random
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress

import httpx
from making import at, exported
from monitoring import as_json, eventually, process, settled, unsent
from serving import served

KILLS = int(os.environ.get("CBR_SOAK", 3))
HEADER = "case,activity,time\n"


class Desk:
    """Feeds cases in all three ways. A case opens in one round, and closes in the next; every
    fourth closes late, and so must alert."""

    def __init__(self, folder):
        self.log, self.database = folder / "log.csv", folder / "desk.sqlite"
        self.log.write_text(HEADER)
        self.store("CREATE TABLE history (id INTEGER PRIMARY KEY, ticket, activity, time)", [()])
        self.rounds, self.unanswered, self.client, self.done = 0, [], None, threading.Event()

    def store(self, statement, rows):
        with closing(sqlite3.connect(self.database, 60)) as connection, connection:
            connection.executemany(statement, rows) if rows[0] else connection.execute(statement)

    def events(self, way):
        now, last = self.rounds, self.rounds - 1
        events = [(f"{way}{now}", "open", 400 + now / 100)]
        return events + [
            (f"{way}{last}", "close", 400 + last / 100 + (1 if last % 4 else 21))
        ] * bool(now)

    def feed(self):
        while not self.done.wait(0.25):
            self.unanswered += self.events("p")
            rows = [(case, step, at(hours).isoformat()) for case, step, hours in self.events("d")]
            self.store("INSERT INTO history VALUES (NULL, ?, ?, ?)", rows)
            with self.log.open("a") as file:
                file.writelines(f"{c},{step},{at(hours)}\n" for c, step, hours in self.events("f"))
            self.rounds += 1
            if not self.rounds % 40:
                self.log.rename(f"{self.log}.{self.rounds}")
                self.log.write_text(HEADER)
            self.post()

    def post(self):
        """What was acknowledged is never sent again, and all else is."""
        with suppress(httpx.TransportError, RuntimeError):
            if (
                self.client
                and self.client.post("/events", json=as_json(self.unanswered)).is_success
            ):
                self.unanswered = []


def test_nothing_is_lost_or_doubled_and_every_alert_is_delivered(desk, tmp_path):
    rng, feeder = random.Random(0), Desk(tmp_path)
    with served() as hook, served() as chat:
        arguments = (
            *("serve", desk.path, "--clock=events", "--poll=0.05s", "--webhook", hook.url),
            *("--follow", feeder.log, "--follow", f"sqlite:///{feeder.database}", "--cursor=id"),
            *("--look-back=5s", "--notify", chat.url.replace("http", "json")),
        )
        with process(*arguments):  # the first start, whose digest would stand in for alerts
            thread = threading.Thread(target=feeder.feed, daemon=True)
            thread.start()
        for _ in range(KILLS):
            if rng.random() < 0.1:  # while it starts
                command = [sys.executable, "-m", "cbr", *map(str, arguments), "--port=0"]
                with subprocess.Popen(command, stderr=subprocess.DEVNULL) as child:
                    time.sleep(rng.uniform(0.5, 2))
                    child.kill()
                continue
            with process(*arguments) as (child, feeder.client):
                time.sleep(rng.expovariate(1.5))
                child.kill()
        feeder.done.set()
        thread.join()
        with process(*arguments) as (child, client):
            feeder.client = client
            feeder.post()
            last = [f"{way}{feeder.rounds - 1}" for way in "pfd"]
            eventually(lambda: all(client.get(f"/cases/{case}").is_success for case in last))
            settled(client)
            eventually(lambda: not unsent(client), 300)
            stored = client.get("/alerts", params={"limit": 100_000}).json()["alerts"]
    cases = {
        case: [e["activity"] for e in own] for case, own in exported(desk).items() if case[0] != "t"
    }
    closed = list(itertools.product("pfd", range(feeder.rounds - 1)))
    assert cases == {f"{w}{n}": ["open", "close"] for w, n in closed} | {c: ["open"] for c in last}
    overdue = [alert["case"] for alert in stored if alert["kind"] == "overdue"]
    assert {f"{way}{n}" for way, n in closed if not n % 4} <= set(overdue)
    assert len(set(overdue)) == len(overdue) and not desk.check() and chat.posted
    delivered = {json.loads(body)["id"] for _, body in hook.posted if body.endswith(b"}")}
    assert {alert["id"] for alert in stored} <= delivered
    print(f"{KILLS} kills, {6 * feeder.rounds - 3} events, {len(stored)} alerts")
