"""Every error names the argument, what came and what was expected."""

import pickle

import pytest
import torch
from tests.layer.targets import assert_layer_is_right, on_fused, on_gpu
from torch import nn

from volterra import (
    UnsupportedError,
    VolterraConv2d,
    convert,
    quadratic_from_dense,
    quadratic_to_dense,
    set_backend,
    volterra_conv2d,
)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"in_channels": 0}, ValueError, "in_channels must be at least 1, but is 0"),
        ({"out_channels": 4.0}, TypeError, "out_channels must be an integer, but is 4.0"),
        ({"groups": 3}, ValueError, "in_channels must be a multiple of groups=3, but is 4"),
        ({"groups": 4}, ValueError, "out_channels must be a multiple of groups=4, but is 6"),
        ({"kernel_size": (3, 0)}, ValueError, "kernel_size must be at least 1, but is 0"),
        (
            {"kernel_size": (3, 3, 3)},
            ValueError,
            r"kernel_size must be one integer or two, but is \(3, 3, 3\)",
        ),
        ({"stride": 0}, ValueError, "stride must be at least 1, but is 0"),
        ({"dilation": None}, TypeError, "dilation must be an integer, but is None"),
        ({"padding": -1}, ValueError, "padding must be at least 0, but is -1"),
        ({"padding": "full"}, ValueError, "padding must be 'same', 'valid', .* but is 'full'"),
        ({"padding": "same", "stride": 2}, ValueError, "padding='same' needs stride 1, but stride is 2"),
        ({"padding_mode": "mirror"}, ValueError, "padding_mode must be one of .*'reflect'.* but is 'mirror'"),
        ({"backend": "fast"}, ValueError, "backend must be one of .*'auto'.*'shifted'.* but is 'fast'"),
    ],
)
def test_the_layers_arguments(change, error, message):
    with pytest.raises(error, match=message):
        VolterraConv2d(**{"in_channels": 4, "out_channels": 6, "kernel_size": 3} | change)


@pytest.mark.parametrize(
    ("name", "spoil", "error", "message"),
    [
        ("input", lambda x: x[:, :3], ValueError, "input must have 4 channels, but has 3"),
        ("input", lambda x: x[0, 0], ValueError, r"input must have shape \[N, C, H, W\].* but has \[5, 6\]"),
        ("input", lambda x: x[None], ValueError, r"input must have shape .* but has \[1, 2, 4, 5, 6\]"),
        ("input", lambda x: x[..., :2], ValueError, r"kernel_size \(3, 3\).* padded input, but that is 5×2"),
        ("input", lambda x: x[..., :0], ValueError, "input must be at least 1×1, but is 5×0"),
        ("input", lambda x: x.byte(), TypeError, "input must have .*float32.* but has torch.uint8"),
        ("input", lambda x: x.cfloat(), TypeError, "input must have .*float32.* but has torch.complex64"),
        ("input", lambda x: x.double(), TypeError, "input and weight .* torch.float64 and torch.float32"),
        ("input", lambda x: x.to_sparse(), TypeError, "input must be a dense tensor, .*sparse_coo"),
        ("input", lambda x: x.tolist(), TypeError, "must be tensors, but are list, Tensor, Tensor"),
        ("weight", lambda w: w.to("meta"), ValueError, "input and weight must be on one device, .* and meta"),
        ("weight", lambda w: w[..., :9], ValueError, r"weight must have shape .*54\].* but has \[6, 2, 9\]"),
        ("weight", lambda w: w[..., None], ValueError, r"weight must have shape .* but has \[6, 2, 54, 1\]"),
        ("weight", lambda w: w[:0], ValueError, r"weight must have shape .* but has \[0, 2, 54\]"),
        ("weight", lambda w: w[:5], ValueError, "weight must have a multiple of groups=2 .* but has 5"),
        ("bias", lambda b: b[:5], ValueError, r"bias must have shape \[6\], but has \[5\]"),
        ("bias", lambda b: b.half(), TypeError, "input and bias .* torch.float32 and torch.float16"),
        ("bias", lambda b: b.to("meta"), ValueError, "input and bias must be on one device"),
        ("stride", lambda _: (1.0, 1.0), TypeError, "stride must be an integer, but is 1.0"),
        ("padding", lambda _: 2**62, ValueError, f"padding must be at most 2147483647, but is {2**62}"),
        ("backend", lambda _: None, ValueError, "backend must be one of .* but is None"),
    ],
)
def test_the_functions_arguments(target, name, spoil, error, message):
    tensors = {"input": target.randn(2, 4, 5, 6), "weight": target.randn(6, 2, 54), "bias": target.randn(6)}
    good = tensors | {
        "stride": (2, 2),
        "padding": 0,
        "groups": 2,
        "kernel_size": 3,
        "backend": target.backend,
    }
    with pytest.raises(error, match=message):
        volterra_conv2d(**good | {name: spoil(good[name])})
    assert volterra_conv2d(**good).isfinite().all()


@pytest.mark.parametrize(("mode", "least"), [("reflect", "4×4"), ("circular", "3×3")])
def test_padding_wider_than_the_input(mode, least):
    with pytest.raises(ValueError, match=f"input must be at least {least} .*'{mode}', but is 2×9"):
        VolterraConv2d(1, 1, 3, padding=3, padding_mode=mode)(torch.ones(1, 2, 9))


@on_gpu
def test_an_input_left_on_the_cpu(target):
    layer = target.layer(3, 4, 3)
    with pytest.raises(ValueError, match="one device, but are on cpu and cuda:0"):
        layer(torch.randn(2, 3, 5, 6))
    assert_layer_is_right(layer, target.randn(2, 3, 5, 6))


def test_a_named_backend_never_falls_back():
    with pytest.raises(UnsupportedError, match=r"'cuda' cannot run .* the input is on cpu") as caught:
        VolterraConv2d(3, 4, 3, backend="cuda")(torch.randn(2, 3, 5, 6))
    assert pickle.loads(pickle.dumps(caught.value)).reasons == caught.value.reasons


@on_fused
def test_an_image_past_the_limit_is_refused_before_anything_is_allocated(target):
    input = target.randn(1, 1, 1, 1).expand(1, 1, 3, 2**31)
    with pytest.raises(UnsupportedError, match=str(2**30)):
        target.layer(1, 1, 3)(input)


@on_fused
def test_the_ops_check_their_own_arguments(target):
    input, weight = target.randn(2, 3, 5, 6), target.randn(4, 3, 54)
    settings = (target.backend, False, (3, 3), (1, 1), (0, 0), (1, 1), 1)
    with pytest.raises(TypeError, match="one dtype"):
        torch.ops.volterra.conv2d(input, weight.half(), None, *settings)
    with pytest.raises(ValueError, match=r"grad_output must have .*\(2, 4, 3, 4\)"):
        torch.ops.volterra.conv2d_backward(input, input, weight, (True, True, True), *settings)


@on_fused
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w.half(), "input and weight must have one dtype"),
        (lambda w: w[:1].clone(), "grad_output must have the output's shape"),
    ],
)
def test_a_weight_changed_between_the_passes_never_reaches_a_kernel(target, change, message):
    layer = target.layer(3, 4, 3)
    output = layer(target.randn(2, 3, 5, 6).requires_grad_())
    layer.weight.data = change(layer.weight.data)  # as `layer.half()` does
    with pytest.raises((TypeError, ValueError), match=message):
        output.sum().backward()


@pytest.mark.parametrize("change", [set_backend, lambda model, name: convert(model, backend=name)])
def test_an_unknown_backend_for_a_model(change):
    with pytest.raises(ValueError, match=r"backend must be one of .* but is 'fast'"):
        change(nn.Sequential(), "fast")


def test_dense_matrices_of_the_wrong_shape():
    with pytest.raises(ValueError, match=r"dense must have shape \[..., n, n\], but has \[4, 9, 8\]"):
        quadratic_from_dense(torch.ones(4, 9, 8))
    with pytest.raises(ValueError, match=r"quadratic must have shape .* but has \[4, 54\]"):
        quadratic_to_dense(torch.ones(4, 54))
