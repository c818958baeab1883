"""The import rule, and the public names."""

import ast
import importlib.util
import inspect
import re
from pathlib import Path

import pytest
import typer

import cbr
from cbr.cli.app import app

ROOT = Path(__file__).resolve().parents[1]
MAY_IMPORT = {"kernels": {"kernels"}, "data": {"data"}, "db": {"db", "data"}}


def imports(path):
    """The modules that a file of the package names, in full."""
    package = ".".join(["cbr", *path.relative_to(ROOT).parts[:-1]]).replace("cbr.cbr", "cbr")
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def parts_used(paths):
    names = (name.split(".") for path in paths for name in imports(path))
    return {[*name, "the whole"][1] for name in names if name[0] == "cbr"}


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_lower_parts_import_no_higher_one(part):
    assert parts_used((ROOT / part).rglob("*.py")) == MAY_IMPORT[part]


def test_the_reasoning_imports_none_of_the_ways_in():
    core = [path for path in (ROOT / "cbr").glob("*.py") if not path.name.startswith("__")]
    used = parts_used([*core, *(ROOT / "cbr" / "measures").glob("*.py")])
    assert "kernels" in used and not used & {"cli", "monitor", "evaluate", "spark"}


def test_the_manual_names_all_that_is_public():
    manual = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "docs").glob("*.md"))
    commands = typer.main.get_command(app).commands
    names = {*cbr.__all__, *(f"cbr {name}" for name in commands)}
    names |= {
        flag for c in commands.values() for p in c.params for flag in p.opts if flag[0] == "-"
    }
    for kind in (cbr.CaseBase, cbr.SparkHistory, cbr.Verdicts, cbr.Discovery):
        names |= {name for name, _ in inspect.getmembers(kind) if name[0] != "_"}
    assert not {name for name in names if not re.search(re.escape(name) + r"(?![\w-])", manual)}
