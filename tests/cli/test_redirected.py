"""Output that goes to a file or a pipe."""

import io
import os
import subprocess
import sys

import pytest
from making import table

from cbr.cli import main

NAME = "é漢😀"


@pytest.mark.parametrize(
    "setting",
    [
        {"PYTHONIOENCODING": "cp1252"},
        {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
    ],
)
def test_it_is_utf8_in_any_locale(setting, tmp_path):
    (tmp_path / "a.csv").write_bytes(
        f"case,activity,time,{NAME}\na,{NAME},2024-01-01,x\na,b,2024-01-02,y\n".encode()
    )
    command = [sys.executable, "-m", "cbr", "discover", str(tmp_path / "a.csv")]
    env = os.environ | setting
    assert NAME.encode() in subprocess.run(command, env=env, capture_output=True).stdout
    assert (
        NAME.encode() in subprocess.run([*command, "--case=x"], env=env, capture_output=True).stderr
    )


def test_line_ends_are_not_doubled_as_on_windows(desk, monkeypatch):
    desk.load(table((f"{NAME}\r\nb", "open", 600)))
    out = io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n", write_through=True)
    monkeypatch.setattr(sys, "stdout", out)
    with pytest.raises(SystemExit):
        main(["classify", str(desk.path), "--format", "csv"])
    assert f'"{NAME}\r\nb"'.encode() in out.buffer.getvalue()
    assert b"\r\r" not in out.buffer.getvalue()
