"""The list of backends, and the choice among them."""

from torch import Tensor

from volterra.backends import features, shifted, unfold
from volterra.backends.contract import Backend, UnsupportedError
from volterra.geometry import Geometry

BACKENDS: dict[str, Backend] = {module.BACKEND.name: module.BACKEND for module in (features, unfold, shifted)}


def check_name(name: str) -> str:
    if name != "auto" and name not in BACKENDS:
        raise ValueError(f"backend must be one of {('auto', *BACKENDS)}, but is {name!r}")
    return name


def choose(name: str, input: Tensor, weight: Tensor, geometry: Geometry) -> Backend:
    """The backend that `name` means for this problem. A named backend that cannot run it raises."""
    if name == "auto":
        return shifted.BACKEND
    backend = BACKENDS[check_name(name)]
    if reasons := backend.refusals(input, weight, geometry):
        raise UnsupportedError(name, reasons)
    return backend
