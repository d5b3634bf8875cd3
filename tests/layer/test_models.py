"""`convert` and `set_backend`."""

from collections import OrderedDict

import pytest
import torch
from tests.layer.targets import assert_close
from torch import nn
from torch.nn.utils import parametrizations, prune

from volterra import VolterraConv2d, convert, set_backend


def small_model():
    block = nn.Sequential(nn.Conv2d(4, 6, (2, 3), 2, 1, groups=2, bias=False), nn.BatchNorm2d(6))
    stem = nn.Conv2d(3, 4, 3, padding="same", padding_mode="reflect")
    return nn.Sequential(OrderedDict(stem=stem, relu=nn.ReLU(), block=block))


def test_a_trained_model_keeps_its_outputs(target):
    model, input = small_model().to(target.device), target.randn(4, 3, 7, 8)
    model(input).relu().sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.01).step()
    before = model.eval()(input)
    assert convert(model, backend=target.backend) is model
    assert not any(isinstance(module, nn.Conv2d) or module.training for module in model.modules())
    assert_close(model(input), before)


def test_where_chooses_by_name_and_layer():
    model = convert(small_model(), where=lambda name, conv: name == "block.0" and conv.groups == 2)
    assert (type(model.stem), type(model.block[0])) == (nn.Conv2d, VolterraConv2d)


def test_dtype_format_frozen_weights_and_random_state_are_kept():
    model = small_model().to(torch.float64, memory_format=torch.channels_last)
    model.stem.weight.requires_grad_(False)
    state = torch.get_rng_state()
    stem = convert(model).stem
    assert torch.equal(torch.get_rng_state(), state)
    assert (stem.weight.requires_grad, stem.bias.requires_grad) == (False, True)
    assert stem(torch.randn(2, 3, 5, 5).double()).is_contiguous(memory_format=torch.channels_last)


def test_shared_layers_and_tied_weights_stay_shared():
    shared, tied = nn.Conv2d(2, 2, 3), nn.Conv2d(2, 2, 3, dilation=2)
    tied.weight = shared.weight
    model = convert(nn.Sequential(shared, shared, tied))
    assert isinstance(model[0], VolterraConv2d)
    assert model[0] is model[1]
    assert model[2].weight is model[0].weight
    assert model[2].bias is not model[0].bias


class StandardisedConv2d(nn.Conv2d):
    def forward(self, input):
        return self._conv_forward(input, self.weight / self.weight.std(), self.bias)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: StandardisedConv2d(2, 2, 3), "StandardisedConv2d has its own forward"),
        (lambda: parametrizations.spectral_norm(nn.Conv2d(2, 2, 3)), "parametrized"),
        (lambda: prune.l1_unstructured(nn.Conv2d(2, 2, 3), "weight", 0.5), "hooks"),
        (lambda: nn.LazyConv2d(2, 3), "lazy"),
    ],
)
def test_a_layer_that_would_change_is_refused_and_nothing_is_converted(make, cause):
    model = nn.Sequential(nn.Conv2d(2, 2, 3), make())
    with pytest.raises((TypeError, ValueError), match=f"cannot convert '1'.*{cause}"):
        convert(model)
    assert type(model[0]) is nn.Conv2d


def test_a_bare_convolution_cannot_be_converted_in_place():
    with pytest.raises(TypeError, match="from_conv"):
        convert(nn.Conv2d(2, 2, 3))


def test_set_backend_reaches_every_layer():
    model = convert(small_model())
    assert set_backend(model, "unfold") is model
    assert (model.stem.backend, model.block[0].backend) == ("unfold", "unfold")
    assert set_backend(model.stem, "auto").backend == "auto"
