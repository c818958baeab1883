import pytest
from twins import CUDA

from cbr.kernels import vote


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=CUDA)])
def place(request):
    """Each processor of the vote."""
    place = vote.choose_processor(request.param, 10**6, [])
    assert (place is vote.HOST) == (request.param == "cpu")
    return place
