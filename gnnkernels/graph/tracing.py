"""Tells plain eager execution, where tensors can be read through their address, from everything else."""

import torch
from torch import Tensor
from torch.autograd import forward_ad


def is_transformed() -> bool:
    """Whether a `torch.func` transform or forward-mode differentiation is under way."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_concrete(*tensors: Tensor | None) -> bool:
    """Whether nothing traces, transforms or intercepts ops on these tensors, and their memory holds their values."""
    if torch.compiler.is_compiling() or is_transformed() or torch._C._is_tracing():
        return False
    for tensor in tensors:
        if tensor is not None and (
            torch._C._dispatch_isTensorSubclassLike(tensor)  # also true under any dispatch mode
            or tensor.is_meta
            or tensor.is_neg()
            or tensor._is_zerotensor()
        ):
            return False
    return True
