import pytest
import torch
from tests.layer.targets import TARGETS, set_tf32


@pytest.fixture(params=TARGETS)
def target(request):
    """Each backend in the list, on each kind of device that it serves."""
    if reasons := request.param.refusals(torch.float32):
        pytest.skip("; ".join(reasons))
    return request.param


@pytest.fixture(autouse=True)
def _seeded_and_strict():
    torch.manual_seed(0)
    with set_tf32(convolution=False, matmul=False):
        yield
