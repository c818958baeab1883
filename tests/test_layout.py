"""The shape of the tree, beyond the layers that import-linter holds."""

import ast
import graphlib
import importlib.util
import inspect
import re
import shutil
import subprocess
import sys
import tomllib
from collections import Counter
from pathlib import Path

import typer

import cbr
from cbr.cli.app import COMMANDS, build_application

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = ("cbr", "data", "db", "kernels")


def module_of(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(parts if parts[0] == "cbr" else ("cbr", *parts)).removesuffix(".__init__")


FILES = {module_of(path): path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")}
TREES = {name: ast.parse(path.read_text(encoding="utf-8")) for name, path in FILES.items()}


def imports(name, tree):
    """The modules that a part of a file names, in full."""
    package = name if FILES[name].name == "__init__.py" else name.rpartition(".")[0]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            inner = (f"{module}.{alias.name}" for alias in node.names)
            yield from (one if one in FILES else module for one in inner)


def test_imports_form_no_circle():
    graph = {name: set(imports(name, tree)) for name, tree in TREES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) > set(FILES)


def test_a_function_imports_only_libraries():
    inside = {
        (name, module)
        for name, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        for module in imports(name, node)
    }
    light = {"cbr", *sys.stdlib_module_names} - {"resource"}  # which Windows lacks
    inside = {pair for pair in inside if pair[1] != "cbr.kernels.json_values"}  # which loads Numba
    assert inside and not {pair for pair in inside if pair[1].partition(".")[0] in light}


def test_no_sql_is_run_outside_db():
    running = {
        name
        for name, path in FILES.items()
        if re.search(r"\.(exec_driver_sql|execute|scalars?)\(", path.read_text(encoding="utf-8"))
    }
    # These read users' tables.
    others = {f"cbr.data.sources.{name}" for name in ("cursors", "databases", "delta")}
    assert {n for n in running if not n.startswith("cbr.db")} == others


def test_no_top_level_package_has_over_ten_loose_files():
    counts = {folder: len(list((ROOT / folder).glob("*.py"))) for folder in (*FOLDERS, "tests")}
    assert max(counts.values()) <= 10, counts


def test_the_wheel_lists_every_package():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    packages = {name for name, path in FILES.items() if path.name == "__init__.py"}
    assert set(settings["tool"]["setuptools"]["packages"]) == packages


def test_the_manual_names_all_that_is_public():
    manual = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "docs").rglob("*.md"))
    commands = typer.main.get_command(build_application(COMMANDS)).commands
    names = {*cbr.__all__, *(f"cbr {name}" for name in commands)}
    names |= {
        flag for c in commands.values() for p in c.params for flag in p.opts if flag[0] == "-"
    }
    for kind in (cbr.CaseBase, cbr.SparkHistory, cbr.Verdicts, cbr.Discovery):
        names |= {name for name, _ in inspect.getmembers(kind) if name[0] != "_"}
    assert not {name for name in names if not re.search(re.escape(name) + r"(?![\w-])", manual)}


CLASSES = [node for tree in TREES.values() for node in ast.walk(tree) if type(node) is ast.ClassDef]


def test_no_two_classes_share_a_name():
    counts = Counter(node.name.lstrip("_") for node in CLASSES)
    assert [name for name, count in counts.items() if count > 1] == []


def test_no_class_sets_over_sixteen_attributes():
    def count(node):
        stored = (x for x in ast.walk(node) if type(getattr(x, "ctx", None)) is ast.Store)
        return len({x.attr for x in stored if re.fullmatch(r"self\.\w+", ast.unparse(x))})

    assert {node.name: count(node) for node in CLASSES if count(node) > 16} == {}


def test_a_checkout_without_symbolic_links_runs(tmp_path):
    for folder in FOLDERS:
        skipped = shutil.ignore_patterns("__pycache__", *FOLDERS[1:])
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=skipped)
    for folder in FOLDERS[1:]:  # Git writes a link as a file with its target
        (tmp_path / "cbr" / folder).write_text(f"../{folder}")
    script = "import cbr.data.errors as module; print(module.__file__)"
    ran = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert Path(ran.stdout.decode().strip()) == tmp_path / "data" / "errors.py"
    command = [sys.executable, "-m", "cbr", "generate", "orders.csv", "--cases", "3"]
    assert subprocess.run(command, cwd=tmp_path).returncode == 0
