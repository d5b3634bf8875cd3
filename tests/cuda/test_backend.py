"""The Python side of the backend, with the stand-in where the GPU would be."""

from contextlib import nullcontext

import pytest
import torch
from tests.cuda.harness import NAMES, random_case
from tests.layer.reference import TOLERANCES, relative_error

from volterra.backends import cuda
from volterra.geometry import Geometry
from volterra.terms import term_count


@pytest.fixture
def launches(standin, monkeypatch):
    """Sends the backend's calls to the stand-in, and lists the options of each."""
    options = []

    class Recorder:
        def __getattr__(self, name):
            return lambda *args: (options.append(args[1]), getattr(standin, name)(*args))[1]

    monkeypatch.setattr(cuda, "_extension", Recorder())
    monkeypatch.setattr(cuda, "_chip", lambda index: ((9, 0), 2, True))
    monkeypatch.setattr(torch.cuda, "_DeviceGuard", nullcontext)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda index: 0, raising=False)
    return options


@pytest.mark.parametrize("allow_tf32", [False, True])
def test_both_directions_follow_the_tf32_switch(launches, monkeypatch, allow_tf32):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", allow_tf32)
    case = random_case((2, 3, 5, 6), 8, (3, 3), torch.float32)
    results = [torch.empty_like(like) for like in (case.grad_output, case.input, case.weight, case.bias)]
    cuda.forward(case.input, case.weight, case.bias, results[0], case.geometry)
    cuda.backward(case.grad_output, case.input, case.weight, *results[1:], case.geometry)
    assert {options.allow_tf32 for options in launches} == {allow_tf32}
    for name, result in zip(NAMES, results, strict=True):
        assert relative_error(result, case.expected()[name]) < TOLERANCES[torch.float32], name


def size_refusals(shape, outputs, kernel, stride=(1, 1)):
    geometry = Geometry(kernel, stride, (0, 0), (1, 1), 1)
    weight = torch.empty(outputs, shape[1], term_count(geometry.taps), device="meta")
    return cuda.size_refusals(torch.empty(shape, device="meta"), weight, geometry)


@pytest.mark.parametrize(
    ("problem", "limit"),
    [
        (((1, 1, 20, 20), 1, (16, 17)), "256 taps"),
        (((1, 4096, 3, 3), 4096, (3, 3)), "weights"),
        (((1, 64, 4096, 4096), 64, (3, 3)), "one image"),
        (((1, 1, 3, 3), 1, (3, 3), (1, 2**31)), "stride"),
    ],
)
def test_each_limit_is_named(problem, limit):
    (reason,) = size_refusals(*problem)
    assert limit in reason


def test_the_workspace_stops_growing_with_the_batch(standin):
    options = cuda.Options(132, True, True, cuda.CHUNK_BYTES)
    images = (1, (0, 0, 0, 0))

    def workspace(batch):
        assert not size_refusals((batch, 160, 32, 32), 160, (3, 3))
        problem = 0, (batch, 160, 32, 32), 160, Geometry((3, 3), (1, 1), (1, 1), (1, 1), 1)
        return standin.backward_workspace(problem, options, (images, images, 1, images, 1, 1))

    assert max(workspace(batch) for batch in (128, 10**4, 10**7)) < 2.1 * cuda.CHUNK_BYTES
