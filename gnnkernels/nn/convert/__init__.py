"""`accelerate`. The modules that import PyG are loaded only once it is called."""

import sys
from typing import Literal, overload

from torch import nn

from gnnkernels.nn.convert.report import Report


@overload
def accelerate(model: nn.Module, *, report: Literal[False] = False) -> nn.Module: ...
@overload
def accelerate(model: nn.Module, *, report: Literal[True]) -> tuple[nn.Module, Report]: ...
def accelerate(model: nn.Module, *, report: bool = False) -> nn.Module | tuple[nn.Module, Report]:
    """Move a PyG model onto our kernels, keeping its parameter objects, its state_dict and its outputs.

    A layer that `gk.nn` has is swapped for that one. Any other `MessagePassing` layer stays, and gets our aggregation;
    so does one that swapping would change, such as a subclass or a layer with hooks. PyG itself is not patched.

    The model is converted in place. Use the result, which is a new object if the model is itself a swapped layer.

    Args:
        report: also return what was done to each layer, and why. It prints as a table.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    changes = Report()
    if "torch_geometric" in sys.modules:  # or else the model holds none of its layers
        from gnnkernels.nn.convert.walk import Walk

        model = Walk(changes).convert(model, "")
    return (model, changes) if report else model
