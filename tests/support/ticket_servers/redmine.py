"""A real Redmine, from Debian's `redmine` and `redmine-sqlite` packages."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from .desk import Desk
from .redmine_database import API_KEY, RedmineDatabase

APPLICATION = Path("/usr/share/redmine")
DATABASE = Path("/var/lib/dbconfig-common/sqlite3/redmine/instances/default/redmine_default")

# Prints its port, and serves until its input closes, so that it never outlives the tests.
# WEBrick comes first because Redmine's Gemfile would hide it.
SERVER = """
require "webrick"
require "./config/environment"
require "rack/handler/webrick"
server = WEBrick::HTTPServer.new(
  BindAddress: "127.0.0.1", Port: 0, AccessLog: [], DoNotReverseLookup: true,
  AcceptCallback: ->(socket) { socket.setsockopt(:TCP, :NODELAY, 1) })
server.mount("/", Rack::Handler::WEBrick, Rails.application)
Rails.logger.level = :error
puts server.config[:Port]
STDOUT.flush
Thread.new { STDIN.read; exit! }
server.start
"""


class Redmine:
    """Runs Redmine on a loopback port with its own database, or skips the test.

    Its clock is the real one. The login is that of a project manager, not an administrator.
    One server holds one desk, and tickets keep their numbers as ids.
    """

    login = API_KEY
    query = "project_id=1"
    oauth = None

    def __init__(self, desk=None, resolved_is_closed=True):
        self.desk = desk or Desk()
        self.resolved_is_closed = resolved_is_closed

    def __enter__(self):
        if not (APPLICATION / "config.ru").exists() or not os.access(DATABASE, os.R_OK):
            pytest.skip("Redmine is not installed, or its database is not readable")
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cbr-redmine-")))
            self._database = RedmineDatabase(shutil.copyfile(DATABASE, folder / "redmine.db"))
            self._database.configure(self.desk, self.resolved_is_closed)
            self.sync()
            environment = os.environ | {
                "RAILS_ENV": "production",
                "DATABASE_URL": f"sqlite3:{self._database.path}?timeout=30000",
            }
            log = stack.enter_context((folder / "errors.log").open("w"))
            process = stack.enter_context(
                subprocess.Popen(
                    ["ruby", "-e", SERVER],
                    cwd=APPLICATION,
                    env=environment,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                )
            )
            stack.callback(process.kill)
            port = process.stdout.readline().strip()
            assert port.isdigit(), f"Redmine did not start:\n{Path(log.name).read_text()}"
            self.url = f"http://127.0.0.1:{int(port)}"
            self.address = f"redmine+{self.url}"
            self._client = stack.enter_context(
                httpx.Client(
                    base_url=self.url,
                    headers={"X-Redmine-API-Key": API_KEY},
                    timeout=60,
                    trust_env=False,
                )
            )
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def key(self, number):
        return str(number)

    def sync(self, desk=None):
        """Write the desk's new tickets, edits, comments and deletions into the database."""
        if desk and desk is not self.desk:
            self._database.clear()
        self.desk = desk or self.desk
        self._database.sync(self.desk)

    def api(self, method, path, json=None):
        """Call the API as the lead, with a path like `issues/7.json`. Returns any JSON."""
        response = self._client.request(method, path, json=json)
        assert response.is_success, f"{response.status_code}: {response.text}"
        return response.json() if response.content.strip() else None

    def expire_login(self):
        self._database.set_key_enabled(False)

    def restore_login(self):
        self._database.set_key_enabled(True)
