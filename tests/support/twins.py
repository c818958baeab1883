"""The backends as parameters of a test."""

import pytest

from cbr.kernels.backends import has_cuda

CUDA = [pytest.mark.cuda, pytest.mark.skipif(not has_cuda(), reason="no CUDA GPU")]
BACKENDS = ["serial", "cpu", pytest.param("cuda", marks=CUDA)]


def simulated(backend):
    if backend != "cuda":
        return False
    from cbr.kernels.gpu import SIMULATED

    return SIMULATED
