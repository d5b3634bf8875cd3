"""The rule that `auto` follows."""

import warnings

import pytest
import torch
from tests.layer.targets import SAME_3X3, Target, assert_layer_is_right, on_fused
from torch._subclasses import FakeTensorMode

from volterra import backends
from volterra.backends import choose, cpu, cuda
from volterra.geometry import Geometry
from volterra.terms import term_count

PATCHES = Geometry((4, 4), (4, 4), (0, 0), (1, 1), 1)


def automatic(device, geometry=SAME_3X3, dtype=torch.float32):
    input = torch.empty(2, 3, 8, 8, device=device, dtype=dtype)
    return choose("auto", input, input.new_empty(4, 3, term_count(geometry.taps)), geometry).name


@pytest.fixture
def auto_takes_cuda(monkeypatch):
    monkeypatch.setattr(backends, "AUTO_TAKES_CUDA", True)


def test_cuda_is_not_taken_before_the_gpu_check_has_passed(monkeypatch):
    monkeypatch.setattr(cuda, "BACKEND", cuda.BACKEND._replace(refusals=lambda *_: []))
    with FakeTensorMode():
        assert automatic("cuda") == "shifted"
        monkeypatch.setattr(backends, "AUTO_TAKES_CUDA", True)
        assert automatic("cuda") == "cuda"


@on_fused
@pytest.mark.usefixtures("auto_takes_cuda")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_the_devices_fused_backend_comes_first(target, dtype):
    assert automatic(target.device, dtype=dtype) == target.backend


def test_without_one_the_stride_decides():
    assert (automatic("meta"), automatic("meta", PATCHES)) == ("shifted", "unfold")


def test_a_cpu_without_the_extension_still_works(monkeypatch):
    monkeypatch.setattr(cpu, "BACKEND", cpu.BACKEND._replace(refusals=lambda *_: ["not built"]))
    assert automatic("cpu") == "shifted"
    assert_layer_is_right(Target("auto", "cpu").layer(3, 4, 3), torch.randn(2, 3, 5, 6))


@pytest.mark.gpu
def test_float64_on_a_gpu_works():
    target = Target("auto", "cuda")
    assert_layer_is_right(target.layer(3, 4, 3).double(), target.randn(2, 3, 5, 6, dtype=torch.float64))


@pytest.mark.usefixtures("auto_takes_cuda")
def test_a_faulty_installation_is_reported_once(monkeypatch):
    monkeypatch.setattr(cuda, "installation_fault", lambda: "the driver is too old")
    backends._warn_once.cache_clear()
    with warnings.catch_warnings(record=True) as caught, FakeTensorMode():
        warnings.simplefilter("always")
        assert [automatic("cuda"), automatic("cuda")] == ["shifted", "shifted"]
    (message,) = [str(warning.message) for warning in caught if "Volterra" in str(warning.message)]
    assert message.endswith("'cuda' cannot run: the driver is too old")
