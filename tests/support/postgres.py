"""A real PostgreSQL server that listens only on a socket of its own."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from glob import glob
from pathlib import Path

import pytest


@contextmanager
def postgres():
    """Gives the URL of its database."""
    initdb = shutil.which("initdb") or max(glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    if not initdb:
        pytest.skip("PostgreSQL is not installed")
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory(prefix="cbr-pg-", dir="/tmp") as folder:  # a short path
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [Path(initdb).resolve().with_name(program), "-D", "data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--username=desk", "--auth=trust", "--no-sync", "--locale=C", "-E", "UTF8")
        run("pg_ctl", "start", "-l", "log", "-o", f"-k {folder} -c listen_addresses= -F")
        try:
            yield f"postgresql+psycopg://desk:pa55word@/postgres?host={folder}"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")
