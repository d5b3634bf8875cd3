"""Changes to every layer of a model."""

from collections.abc import Callable
from typing import TypeVar

from torch import nn

from volterra.backends import check_name
from volterra.module import VolterraConv2d

Model = TypeVar("Model", bound=nn.Module)


def convert(
    model: Model, where: Callable[[str, nn.Conv2d], bool] | None = None, *, backend: str = "auto"
) -> Model:
    """Replaces each `nn.Conv2d` that `where(name, conv)` accepts with a Volterra layer of the same function.

    Works in place, and returns the model.
    """
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.Conv2d) and (where is None or where(name, module)):
            model.set_submodule(name, VolterraConv2d.from_conv(module, backend=backend))
    return model


def set_backend(model: Model, backend: str) -> Model:
    """Sets the backend of every Volterra layer in the model, and returns the model."""
    check_name(backend)
    for module in model.modules():
        if isinstance(module, VolterraConv2d):
            module.backend = backend
    return model
