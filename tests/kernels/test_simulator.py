"""Without a GPU, the tests marked `cuda` run in Numba's simulator."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from cbr.kernels.backends import has_cuda

_CUDA = re.compile(r"mark\.cuda|from twins import")


def test_cuda_tests_pass_in_the_simulator():
    if has_cuda():
        pytest.skip("the tests marked cuda run directly")
    # The simulator is chosen when Numba is imported, so it needs a process of its own.
    tests = Path(__file__).parents[1]
    marked = [path for path in sorted(tests.rglob("test_*.py")) if _CUDA.search(path.read_text())]
    marked.remove(Path(__file__))
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-m", "cuda", "-p", "no:cacheprovider", *marked],
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"},
        cwd=tests.parent,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert re.search(r"\d+ passed", run.stdout), run.stdout
