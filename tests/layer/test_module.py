"""The layer's arguments and parameters, and the tools that work on them."""

import copy
import io
import subprocess
import sys

import pytest
import torch
from tests.layer import reference
from tests.layer.targets import assert_close, assert_layer_is_right, geometry_of, on_fused, only
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval, parametrizations, prune
from torch.utils.flop_counter import FlopCounterMode

from volterra import VolterraConv2d, quadratic_from_dense, quadratic_to_dense


@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
@pytest.mark.parametrize("padding_mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("padding", [0, 1, (2, 1), [0, 2], "valid", "same"], ids=str)
def test_padding_is_conv2ds(target, padding, padding_mode):
    """A weight of u·uᵀ makes the quadratic part the square of the convolution with u."""
    arguments = {"padding": padding, "padding_mode": padding_mode, "dilation": (1, 3), "groups": 2}
    linear, root = (
        nn.Conv2d(2, 4, (3, 2), **arguments, bias=bias).to(target.device) for bias in (True, False)
    )
    layer = VolterraConv2d.from_conv(linear, backend=target.backend)
    u = root.weight.detach().flatten(2)
    layer.quadratic_weight.detach().copy_(quadratic_from_dense(u[..., None] * u[..., None, :]))
    input = target.randn(2, 2, 6, 7).requires_grad_()
    actual, expected = layer(input), linear(input) + root(input).square()
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(output.square().sum(), input)[0] for output in (actual, expected)))


def test_attributes_and_initial_weights_are_conv2ds():
    arguments = (4, 6, (3, 2), 2, 1, (1, 2), 2, True, "reflect", "cpu", torch.float64)
    torch.manual_seed(1)
    conv = nn.Conv2d(*arguments)
    torch.manual_seed(1)
    layer = VolterraConv2d(*arguments)
    for name in set(nn.Conv2d.__constants__) - {"output_padding"}:
        assert getattr(layer, name) == getattr(conv, name)
    assert torch.equal(layer.linear_weight, conv.weight)
    assert torch.equal(layer.bias, conv.bias)
    assert layer.quadratic_weight.shape == (6, 2, 21)
    assert not layer.quadratic_weight.any()


def test_repr_names_what_is_not_default():
    assert repr(VolterraConv2d(3, 4, 3, bias=False, backend="unfold")) == (
        "VolterraConv2d(3, 4, kernel_size=(3, 3), stride=(1, 1), backend='unfold', bias=False)"
    )


def test_the_two_parts_are_views_of_the_weight():
    layer = VolterraConv2d(1, 1, (1, 2))
    nn.init.constant_(layer.linear_weight, 1)
    nn.init.constant_(layer.quadratic_weight, 2)
    assert layer.weight.flatten().tolist() == [1, 1, 2, 2, 2]


def test_attributes_can_be_changed_later(target):
    layer, input = target.layer(3, 4, 3, stride=2), target.randn(2, 3, 7, 8)
    layer(input)
    layer.stride, layer.dilation, layer.padding = (1, 1), [2, 2], (2, 2)
    assert layer(input).shape == (2, 4, 7, 8)
    assert_layer_is_right(layer, input)


def test_a_checkpoint_moves_between_backends(target):
    source, layer = target._replace(backend="features").layer(3, 4, 3), target.layer(3, 4, 3)
    assert list(source.state_dict()) == ["weight", "bias"]
    layer.load_state_dict(source.state_dict())
    input = target.randn(2, 3, 5, 6)
    assert layer.backend == target.backend
    assert_close(layer(input), source(input))


def test_copies_and_pickles(target):
    layer, input, file = target.layer(3, 4, 3), target.randn(2, 3, 5, 6), io.BytesIO()
    torch.save(layer, file)
    file.seek(0)
    for twin in (copy.deepcopy(layer), torch.load(file, weights_only=False)):
        assert twin.backend == target.backend
        assert_close(twin(input), layer(input))


def test_deferred_initialisation():
    with torch.device("meta"):
        layer = VolterraConv2d(3, 4, 3)
    layer.to_empty(device="cpu").reset_parameters()
    assert layer.linear_weight.all()
    assert not layer.quadratic_weight.any()


def test_batch_norm_folds_into_the_whole_filter(target):
    layer, norm = target.layer(3, 4, 3, bias=False).eval(), nn.BatchNorm2d(4).to(target.device).eval()
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(tensor, 0.5, 2)
    input = target.randn(2, 3, 5, 6)
    assert_close(fuse_conv_bn_eval(layer, norm)(input), norm(layer(input)))


def test_pruning_removes_the_whole_filter(target):
    layer = prune.ln_structured(target.layer(3, 4, 3, bias=False), "weight", amount=1, n=2, dim=0)
    alive = layer(target.randn(2, 3, 5, 6)).abs().sum((0, 2, 3)) > 0
    assert alive.tolist() == layer.weight_mask[:, 0, 0].bool().tolist()


def test_weight_norm_scales_the_whole_filter(target):
    layer, input = parametrizations.weight_norm(target.layer(3, 4, 3, bias=False)), target.randn(2, 3, 5, 6)
    before = layer(input)
    layer.parametrizations.weight.original0.detach().mul_(3)
    assert_close(layer(input), 3 * before)


@only(lambda target: target.fused or target.backend == "features")
@pytest.mark.parametrize("input_gradient", [False, True])
def test_flops_are_counted(target, input_gradient):
    layer, input = target.layer(4, 6, 3, groups=2), target.randn(2, 4, 5, 7).requires_grad_(input_gradient)
    with FlopCounterMode(display=False) as counter:
        layer(input).sum().backward()
    assert counter.get_total_flops() == (2 + input_gradient) * 2 * (2 * 3 * 5) * 6 * 2 * 54


@on_fused
def test_profiles_name_the_layer(target):
    layer = target.layer(3, 4, 3)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        layer(target.randn(2, 3, 5, 6)).sum().backward()
    assert {"FusedVolterra", "FusedVolterraBackward"} <= {event.name for event in profile.events()}


@pytest.mark.parametrize("symmetric", [False, True])
def test_dense_matrices_give_the_same_function(symmetric):
    layer, input = VolterraConv2d(2, 3, (2, 3), bias=False).double(), torch.randn(1, 2, 2, 3).double()
    dense = torch.randn(3, 2, 6, 6).double()
    with torch.no_grad():
        layer.linear_weight.zero_()
        layer.quadratic_weight.copy_(quadratic_from_dense(dense))
    again = quadratic_to_dense(layer.quadratic_weight, symmetric=symmetric)
    assert torch.equal(again, again.mT if symmetric else again.triu())
    assert torch.equal(quadratic_from_dense(again), layer.quadratic_weight)
    output, x = (
        reference.forward(input, layer.weight, None, geometry_of(layer)).flatten(),
        input[0].flatten(1),
    )
    for matrices in (dense, again):
        assert_close(output, torch.einsum("ci,ocij,cj->o", x, matrices, x))


def test_eight_stacked_layers_train_from_the_default_initialisation(target):
    blocks = [
        (VolterraConv2d(4, 4, 3, padding=1, backend=target.backend), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
        for _ in range(8)
    ]
    model = nn.Sequential(*sum(blocks, ()), nn.Flatten(), nn.Linear(4 * 6 * 6, 4)).to(target.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.005, momentum=0.9)
    images, labels = target.randn(16, 4, 6, 6), torch.arange(16, device=target.device) % 4
    for _ in range(30):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
    assert loss < 0.3
    assert all(layer.quadratic_weight.any() and layer.weight.isfinite().all() for layer, *_ in blocks)


IMPORT = """
import sys, torch
before = set(sys.modules)
import volterra
added = {name.split(".")[0] for name in set(sys.modules) - before}
assert added - set(sys.stdlib_module_names) == {"volterra"}, added
assert not torch.cuda.is_initialized()

volterra.VolterraConv2d(1, 1, 1)(torch.ones(1, 1, 1, 1)).backward()
assert "torch._dynamo" not in sys.modules

from torch.utils.flop_counter import flop_registry
assert torch.ops.volterra.conv2d in flop_registry
"""


def test_importing_loads_nothing_but_the_package():
    """What keeps the import quick: no more of torch, and no Triton, pandas or CUDA."""
    result = subprocess.run([sys.executable, "-c", IMPORT], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
