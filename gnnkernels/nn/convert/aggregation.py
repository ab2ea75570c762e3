"""Gives a `MessagePassing` layer our scatter, through the aggregation module that it holds.

PyG's modules reduce through one method, `reduce`. Each object's class is changed to a subclass that overrides it, so
its parameters, options and hooks stay as they are.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing, aggr

from gnnkernels.ops.arguments import FLOATS
from gnnkernels.ops.scatter import scatter


class Scattering(aggr.Aggregation):
    def reduce(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
        reduce: str = "sum",
    ) -> Tensor:
        if index is None or x.dtype not in FLOATS or index.dtype not in (torch.int64, torch.int32):
            return super().reduce(x, index, ptr, dim_size, dim, reduce)
        return scatter(x, index, dim, dim_size, reduce).contiguous()  # as PyG's is, and layers take views of it


# The names are PyG's, which keeps a model's repr. They are spelled out so that pickle can find them.
# fmt: off
class SumAggregation(aggr.SumAggregation, Scattering): ...
class MeanAggregation(aggr.MeanAggregation, Scattering): ...
class MaxAggregation(aggr.MaxAggregation, Scattering): ...
class MinAggregation(aggr.MinAggregation, Scattering): ...
class MulAggregation(aggr.MulAggregation, Scattering): ...
class VarAggregation(aggr.VarAggregation, Scattering): ...
class SoftmaxAggregation(aggr.SoftmaxAggregation, Scattering): ...
class PowerMeanAggregation(aggr.PowerMeanAggregation, Scattering): ...
# fmt: on


_OURS = {each.__bases__[0]: each for each in Scattering.__subclasses__()}
_BASIC = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MaxAggregation: "max",
    aggr.MinAggregation: "min",
}


def install(layer: Any) -> str | None:
    """Convert the layer's aggregation, or say why that cannot be done."""
    if layer.aggr_module is not None and retarget(layer.aggr_module):
        is_bypassed = type(layer).aggregate is not MessagePassing.aggregate or "aggregate" in vars(layer)
        return "its own aggregate() decides how it reduces" if is_bypassed else None
    return f"there is no kernel for aggr={layer.aggr}"


def retarget(module: Any) -> bool:
    """Convert the reductions in an aggregation module, and say whether it now has any of ours."""
    for each in list(module.modules()):
        if type(each) in _OURS:
            each.__class__ = _OURS[type(each)]
        elif type(each) is aggr.MultiAggregation:
            each.fused_aggr = None  # this shortcut would call PyG's scatter instead of the members
    return any(isinstance(each, Scattering) for each in module.modules())


def original_class(module: nn.Module) -> type:
    """The module's class before any `retarget`."""
    return type(module).__bases__[0] if isinstance(module, Scattering) else type(module)


def basic_name(module: nn.Module) -> str | None:
    return _BASIC.get(original_class(module))
