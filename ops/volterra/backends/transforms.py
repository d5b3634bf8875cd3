"""Tells when a hand-written backward pass is not enough."""

import torch
from torch.autograd import forward_ad


def differentiates_by_transform() -> bool:
    """Whether `torch.func` or forward-mode differentiation is active. torch has no public way to ask."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
