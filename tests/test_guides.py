"""The guides run from top to bottom, and the manual's links lead somewhere."""

import os
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from monitoring import running, settled
from threadpoolctl import threadpool_limits

from cbr.data.network.addresses import SourceSpec
from cbr.monitor.http import server

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
MONITOR_URL = "http://127.0.0.1:8000"
LOCAL_PROGRAMS = {"cp", "install", "openssl", "printf", "rm"}
# These would change the machine, so they are the only commands that are not run.
ADMINISTRATION = ("useradd ", "systemctl ", "python3 -m venv ", "/opt/cbr/bin/pip install ")


def code_blocks(text):
    """Yield each block's language, its code, and the name of the file to save it as, if any."""
    start = 0
    for block in FENCE.finditer(text):
        name = re.search(r"Save\s+this\s+as\s+`([^`]+)`", text[start : block.start()])
        yield block[1], block[2], name and name[1]
        start = block.end()


def bash(command):
    result = subprocess.run(["bash", "-ec", command], capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, f"{command}\n{result.stderr}"
    return result.stdout


class Reader:
    """Follows a guide in the current folder, where it also keeps the system's folders.

    `cbr serve` stops once its options are checked. A monitor with those options runs only while a
    block's `curl` commands need it.
    """

    def __init__(self, run, folder):
        self.run, self.folder = run, folder
        self.variables, self.services = {}, []
        self.base = self.options = self.client = None
        (folder / "etc/systemd/system").mkdir(parents=True)

    def serve(self, path, options):
        server._check_certificate(options)
        for source in options.follow:
            spec = SourceSpec.parse(source)
            assert spec.address or Path(spec.location).is_file()
        self.base, self.options = SimpleNamespace(path=path), options

    def follow(self, guide):
        for language, code, name in code_blocks(guide.read_text(encoding="utf-8")):
            code = re.sub(r"/(etc|var/lib)/", rf"{self.folder}/\1/", code)
            if name:
                Path(name).write_text(code, encoding="utf-8")
                self.services += re.findall("^ExecStart=(.*)", code, re.MULTILINE)
            elif language == "python":
                exec(compile(code, guide.name, "exec"), self.variables)
            elif language == "sh":
                with ExitStack() as monitors:
                    for line in code.replace("\\\n", "").splitlines():
                        self.run_line(line.replace("~/cbr", shlex.quote(str(ROOT))), monitors)
                self.client = None
            else:
                assert language in ("text", "nginx"), f"nothing checks this block:\n{code}"

    def run_line(self, line, monitors):
        line = re.sub("^sudo (-u cbr )?", "", line).replace("/opt/cbr/bin/cbr", "cbr")
        program, *arguments = shlex.split(line)
        if program == "cbr":
            self.run_cbr(arguments)
        elif program == "export":
            name = arguments[0].partition("=")[0]
            os.environ[name] = bash(f'{line}; printf %s "${name}"')
        elif program == "curl":
            self.run_curl(line, monitors)
        elif line.startswith(ADMINISTRATION):
            if program == "systemctl" and arguments[0] in ("enable", "start"):
                (service,) = self.services
                self.run_line(service, monitors)
        else:
            assert program in LOCAL_PROGRAMS, f"nothing checks this command: {line}"
            bash(line.replace(" -o cbr", ""))

    def run_cbr(self, arguments):
        redirected = arguments[-2:-1] == [">"]
        result = self.run(*(arguments[:-2] if redirected else arguments))
        assert result.status == 0, f"cbr {shlex.join(arguments)}\n{result.err}"
        if redirected:
            Path(arguments[-1]).write_text(result.out, encoding="utf-8")

    def run_curl(self, line, monitors):
        assert re.findall(r"\w+://[^/]+", line) == [MONITOR_URL]
        is_local = all(Path(source).is_file() for source in self.options.follow)
        assert is_local and not self.options.routes, "this monitor would contact other hosts"
        if not self.client:
            options = vars(self.options) | {"port": 0}
            self.client = monitors.enter_context(running(self.base, **options))
            if self.options.token:
                self.client.headers["Authorization"] = f"Bearer {self.options.token}"
            assert settled(self.client)["status"] == "ok"
        url = str(self.client.base_url).rstrip("/")
        bash(f"{line.replace(MONITOR_URL, url)} --fail --silent --show-error --noproxy '*'")


@pytest.fixture
def quick_training(quick_backtests, monkeypatch):
    """Very small models, since only the commands are tested here and not their figures."""
    sizes = {
        "EXAMPLES": 1000,
        "ROUNDS": 5,
        "TRIAL_EXAMPLES": 500,
        "TRIAL_ROUNDS": 3,
        "MOMENTS": 100,
    }
    for name, size in sizes.items():
        monkeypatch.setattr(f"cbr.training.self_test.{name}", size)
    monkeypatch.setattr("cbr.evaluate.backtest.rivals.ROUNDS", (1, 2, 3))
    monkeypatch.setattr("cbr.evaluate.backtest.protocol.WATCHED_CASES", 20)


@pytest.mark.parametrize("name", ["desk-lead", "operator", "data-scientist"])
def test_a_guide_runs_from_top_to_bottom(name, run, quick_training, tmp_path, monkeypatch):
    if name == "operator" and not all(map(shutil.which, ("curl", "openssl"))):
        pytest.skip("the guide needs curl and openssl")
    reader = Reader(run, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(server, "serve", reader.serve)
    monkeypatch.setattr(
        "cbr.monitor.channels.notifier.AppriseService.send", lambda service, note: None
    )
    monkeypatch.setattr("cbr.cli.commands.serve.send_test", lambda *arguments: None)
    with patch.dict(os.environ), threadpool_limits(1):
        reader.follow(ROOT / "docs" / "guides" / f"{name}.md")


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """The anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken
