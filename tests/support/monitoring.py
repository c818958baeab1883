"""A real monitor for tests: in a thread of this process, or as a process of its own."""

import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from unittest.mock import patch

import httpx
import uvicorn
from making import at

from cbr.monitor.http import server
from cbr.monitor.monitor import Monitor
from cbr.monitor.options import MonitorOptions


def as_json(events):
    """Events of `making.table`, as `POST /events` takes them."""
    return [
        {"case": e[0], "activity": e[1], "time": at(e[2]).isoformat(), **(e[3:] or [{}])[0]}
        for e in events
    ]


def post(client, *events):
    assert client.post("/events", json=as_json(events)).json() == {"accepted": len(events)}


def alerts(client, **query):
    """The kind and the case of each, the oldest first."""
    found = client.get("/alerts", params=query).json()["alerts"]
    return [(alert["kind"], alert["case"]) for alert in reversed(found)]


def activities(client, case):
    return [event["activity"] for event in client.get(f"/cases/{case}").json().get("events", [])]


def sources(client):
    return {one["branch"]: one for one in client.get("/healthz").json()["sources"]}


def channels(client):
    return {channel["name"]: channel for channel in client.get("/healthz").json()["channels"]}


def unsent(client):
    return sum(channel["unsent"] for channel in channels(client).values())


def eventually(find, seconds=60):
    """The first true thing that `find` gives."""
    end = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.05)
    return found


def settled(client):
    def calm():
        health = client.get("/healthz").json()
        return health["settled"] and health

    return eventually(calm)


@contextmanager
def running(base, **options):
    """A client of a monitor on the events' clock, unless the options say otherwise."""
    serving = MonitorOptions(**{"port": 0, "clock": "events", "poll": "0.05"} | options)
    patient = patch("cbr.monitor.monitor.FRESH_WAIT_S", 60)  # no test may depend on speed
    with patient, server.bind_socket(serving) as listener, Monitor(base.path, serving) as monitor:
        listener.listen()
        app = server.create_app(monitor)
        web = uvicorn.Server(uvicorn.Config(app, log_level="warning", proxy_headers=False))
        thread = threading.Thread(target=web.run, args=([listener],))
        thread.start()
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            # It is plain HTTP, and loading the certificates would only take time.
            with httpx.Client(base_url=url, timeout=60, trust_env=False, verify=False) as client:
                yield client
        finally:
            monitor.stop.set()
            web.should_exit = True
            thread.join()


@contextmanager
def process(*arguments):
    """A command that serves, and its client. It is killed at the end."""
    command = [sys.executable, "-m", "cbr", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        try:
            said = ""
            while not (url := re.search(r"at (https?://\S+)", said)):
                said += (line := child.stderr.readline())
                assert line, said
            with httpx.Client(base_url=url[1], timeout=60, trust_env=False) as client:
                yield child, client
        finally:
            child.kill()
