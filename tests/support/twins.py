"""The backends as parameters of a test."""

import pytest

from cbr.kernels import vote
from cbr.kernels.backends import has_cuda

CUDA = [pytest.mark.cuda, pytest.mark.skipif(not has_cuda(), reason="no CUDA GPU")]
BACKENDS = ["serial", "cpu", pytest.param("cuda", marks=CUDA)]


def simulated(backend):
    if backend != "cuda":
        return False
    from cbr.kernels.gpu import SIMULATED

    return SIMULATED


def count_queries(processor):
    """How many queries a test of the vote can afford on a processor."""
    return 20 if processor is not vote.HOST and simulated("cuda") else 300
