"""Tensors as users really pass them: any strides, format, device and stream."""

import itertools

import pytest
import torch
from tests.layer import reference
from tests.layer.targets import (
    SAME_3X3,
    assert_close,
    assert_layer_is_right,
    assert_step_is_right,
    on_gpu,
    only,
)
from torch import nn
from torch._prims_common import suggest_memory_format

from volterra.memory_format import is_channels_last


def misaligned(tensor):
    return torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view_as(tensor)


def sliced(tensor):
    return tensor.repeat_interleave(2, -1)[..., 1::2]


def reversed_dimensions(tensor):
    order = list(reversed(range(tensor.dim())))
    return tensor.permute(order).contiguous().permute(order)


def channels_last(tensor, copy=torch.Tensor.contiguous):
    return copy(tensor.movedim(1, -1)).movedim(-1, 1) if tensor.dim() > 1 else tensor


ARRANGEMENTS = {
    "contiguous": lambda tensor: tensor,
    "transposed": reversed_dimensions,
    "sliced": sliced,
    "expanded": lambda tensor: tensor[:1].expand_as(tensor),
    "misaligned": misaligned,
    "channels-last": channels_last,
    "misaligned channels-last": lambda tensor: channels_last(tensor, misaligned),
    "lazily negated": torch._neg_view,
}
arrangements = pytest.mark.parametrize("arrange", ARRANGEMENTS.values(), ids=ARRANGEMENTS)


@arrangements
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_any_strides(target, arrange, dtype):
    tensors = [arrange(tensor) for tensor in target.tensors((2, 8, 6, 8), 16, SAME_3X3, dtype)]
    grad_output = arrange(target.randn(2, 16, 6, 8, dtype=dtype))
    assert_step_is_right(target.convolve(*tensors), tensors, SAME_3X3, grad_output)


def test_the_gradient_of_a_sum(target):
    input, weight, _ = tensors = target.tensors((2, 3, 5, 7), 4, SAME_3X3)
    target.convolve(*tensors).sum().backward()
    expected = reference.backward(torch.ones(2, 4, 5, 7), input, weight, SAME_3X3)
    for tensor, gradient in zip(tensors, expected, strict=True):
        assert_close(tensor.grad, gradient)


@pytest.mark.parametrize("model_format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("channels", [1, 3])
def test_the_output_has_the_strides_and_dtype_of_conv2d(target, model_format, channels):
    layer = nn.Sequential(target.layer(channels, 4, 3)).to(memory_format=model_format)
    conv = nn.Conv2d(channels, 4, 3, device=target.device).to(memory_format=model_format)
    planar = target.randn(2, channels, 6, 9)
    interleaved = torch.empty_like(planar, memory_format=torch.channels_last).copy_(planar)
    inputs = [planar, planar.mT, planar[0], interleaved, interleaved[:, :, 1:, ::2], interleaved[:1]]
    for input, grad_enabled in itertools.product(inputs, (False, True)):
        with torch.set_grad_enabled(grad_enabled):
            actual, expected = layer(input), conv(input)
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        assert actual.squeeze().stride() == expected.squeeze().stride()
        assert_close(actual, layer[0](input.contiguous()))


def test_channels_last_is_read_from_strides_as_torch_reads_it():
    for shape in itertools.product((1, 3), repeat=4):
        for order in itertools.permutations(range(4)):
            images = torch.empty_permuted(shape, order)
            for view in (images, images[..., ::2], images[:, :1], images[:, :1].expand(shape)):
                assert is_channels_last(view) == (suggest_memory_format(view) == torch.channels_last)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_the_output_can_be_changed_in_place(target, memory_format):
    layer = target.layer(3, 4, 3, padding=1)
    input = target.randn(2, 3, 5, 6).contiguous(memory_format=memory_format).requires_grad_()
    assert_layer_is_right(layer, input, lambda x: layer(x).mul_(2).div_(2))


def test_an_empty_batch(target):
    layer, input = target.layer(3, 4, 3), target.randn(0, 3, 5, 6).requires_grad_()
    output = layer(input)
    assert output.shape == (0, 4, 3, 4)
    output.sum().backward()
    assert input.grad.shape == input.shape
    assert not layer.weight.grad.any()
    assert not layer.bias.grad.any()


def test_an_unbatched_input(target):
    layer = target.layer(3, 4, 3)
    assert_layer_is_right(layer, target.randn(1, 3, 5, 6).requires_grad_(), lambda x: layer(x[0])[None])


@pytest.mark.parametrize("wanted", list(itertools.product((False, True), repeat=3))[1:], ids=str)
def test_frozen_tensors(target, wanted):
    tensors = target.tensors((2, 3, 5, 6), 4, SAME_3X3)
    for tensor, requires_grad in zip(tensors, wanted, strict=True):
        tensor.requires_grad_(requires_grad)
    assert_step_is_right(target.convolve(*tensors), tensors, SAME_3X3)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference(target, mode):
    _, weight, bias = target.tensors((2, 3, 5, 6), 4, SAME_3X3)
    with mode():
        input = target.randn(2, 3, 5, 6).contiguous(memory_format=torch.channels_last)
        output = target.convolve(input, weight, bias)
    assert not output.requires_grad
    assert_close(output, reference.forward(input, weight, bias, SAME_3X3))


@only(lambda target: target.fused or target.backend == "unfold")
def test_only_the_input_and_the_weight_are_saved(target):
    input, weight, bias = target.tensors((2, 3, 5, 6), 4, SAME_3X3)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor.data_ptr()), id):
        target.convolve(input, weight, bias)
    assert saved == [input.data_ptr(), weight.data_ptr()]


def test_the_meta_device(target):
    layer = target.layer(3, 4, 3, stride=2).to("meta")
    output = layer(torch.empty(2, 3, 9, 7, device="meta"))
    assert output.is_meta
    assert output.shape == (2, 4, 4, 3)
    output.sum().backward()
    assert layer.weight.grad.shape == layer.weight.shape


def test_a_tensor_subclass_stays_one(target):
    class Image(torch.Tensor):
        pass

    layer, input = target.layer(3, 4, 3), target.randn(2, 3, 5, 6).requires_grad_()
    assert type(layer(input.as_subclass(Image))) is Image
    assert_layer_is_right(layer, input, lambda x: layer(x.as_subclass(Image)).as_subclass(torch.Tensor))


@on_gpu
def test_a_side_stream(target):
    input, weight, bias = target.tensors((2, 3, 5, 6), 4, SAME_3X3)
    target.convolve(input, weight, bias).sum().backward()  # loading kernels would synchronise
    late = torch.zeros_like(input)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)  # work on any other stream would still see the zeros
        late.copy_(input.detach()).requires_grad_()
        assert_step_is_right(target.convolve(late, weight, bias), (late, weight, bias), SAME_3X3)


@on_gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_device_other_than_the_current_one(target):
    second = target._replace(device="cuda:1")
    assert_layer_is_right(second.layer(3, 4, 3), second.randn(2, 3, 5, 6).requires_grad_())
    assert torch.cuda.current_device() == 0


@on_gpu
def test_a_step_never_waits_for_the_gpu(target):
    layer, input = target.layer(3, 4, 3), target.randn(2, 3, 5, 6).requires_grad_()
    torch.cuda.set_sync_debug_mode("error")
    try:
        layer(input).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert input.grad.any()
