"""Builds our layer around the very parameters, buffers and submodules of PyG's."""

import inspect
import warnings
from collections.abc import Collection
from typing import Any

import torch
from torch import nn
from torch_geometric import nn as pyg

from gnnkernels.nn import HeteroConv, reducers
from gnnkernels.nn.conv import Conv
from gnnkernels.nn.convert import aggregation
from gnnkernels.nn.convert.obstacles import COUNTERPARTS
from gnnkernels.nn.linear import Linear
from gnnkernels.nn.normalized_conv import NormalizedConv

Memo = dict[nn.Module, nn.Module]

# Attributes of PyG's layers that mean nothing to ours.
_PYG_ONLY = ("inspector", "fuse", "propagate")


def swap(layer: Any, memo: Memo) -> nn.Module:
    """`memo` holds the parts that were converted already, for layers that share them."""
    new = _blank(layer)
    _adopt_tensors(new, layer)
    for name, child in layer._modules.items():
        if name == "aggr_module":
            if isinstance(new, Conv):
                new.aggr, new.aggr_module = layer.aggr, _reducer(child, memo)
        elif not (isinstance(new, HeteroConv) and name == "convs"):
            setattr(new, name, child if name == "nn" else _with_our_linear(child, memo))
    if isinstance(new, NormalizedConv):
        new.doubles_sparse_loops, new._first_call = True, getattr(layer, "_cached_edge_index", None)
    if isinstance(layer, pyg.SGConv):
        new._cached_x = None if layer._cached_x is None else layer._cached_x.detach()
    for name, value in vars(layer).items():  # whatever the user has attached
        if not (name.startswith("_") or name in _PYG_ONLY or hasattr(new, name)):
            setattr(new, name, value)
    for module in set(new.modules()) - set(layer.modules()):
        module.training = layer.training
    return new


def _blank(layer: Any) -> Any:
    """Our layer with the same options. On the meta device it takes no memory and draws no random numbers."""
    if isinstance(layer, pyg.HeteroConv):
        with warnings.catch_warnings(action="ignore"):  # PyG gave them already
            return HeteroConv(dict(layer.convs.items()), layer.aggr)
    kind = COUNTERPARTS[type(layer)]
    options = _options(layer, inspect.signature(kind).parameters)
    if issubclass(kind, Conv):
        options["node_dim"] = layer.node_dim
    with torch.device("meta"):
        return kind(**options)


def _options(layer: Any, names: Collection[str]) -> dict[str, Any]:
    """Constructor arguments. Most are attributes of the same name; parts that `swap` brings are left out."""
    options = {name: getattr(layer, name) for name in (*names, "flow") if name != "aggr" and hasattr(layer, name)}
    if "bias" in names:
        options["bias"] = False
    if isinstance(layer, pyg.GINConv | pyg.GINEConv):
        function = None if isinstance(layer.nn, nn.Module) else layer.nn  # a module would have its weights reset
        options |= {"nn": function, "eps": layer.initial_eps, "train_eps": isinstance(layer.eps, nn.Parameter)}
    elif isinstance(layer, pyg.ChebConv):
        options["K"] = len(layer.lins)
    elif isinstance(layer, pyg.RGCNConv):
        options["root_weight"] = False
    return options


def _adopt_tensors(new: nn.Module, old: nn.Module) -> None:
    for name, parameter in old._parameters.items():
        if parameter is not None:
            new._parameters.pop(name, None)  # optimisers save their state by position, so the order must be PyG's
            setattr(new, name, parameter)
    for name, buffer in old._buffers.items():
        new.register_buffer(name, buffer, persistent=name not in old._non_persistent_buffers_set)


def _with_our_linear(module: Any, memo: Memo) -> Any:
    if module not in memo and type(module) is pyg.Linear:
        width = -1 if nn.parameter.is_lazy(module.weight) else module.weight.shape[1]
        with torch.device("meta"):
            new = Linear(width, module.out_channels, bias=False, glorot=module.weight_initializer == "glorot")
        _adopt_tensors(new, module)
        memo[module] = new
    if type(module) is nn.ModuleList:
        return nn.ModuleList(_with_our_linear(each, memo) for each in module)
    if type(module) is nn.ModuleDict:
        return nn.ModuleDict({key: _with_our_linear(each, memo) for key, each in module.items()})
    return memo.get(module, module)


def _reducer(module: Any, memo: Memo) -> nn.Module:
    """Ours, if we have one that makes no row of features per edge. Otherwise PyG's, on our scatter."""
    new: Any = module
    kind = aggregation.original_class(module)
    if name := aggregation.basic_name(module):
        new = reducers.Basic(name)
    elif kind is pyg.StdAggregation and not module.var_aggr.semi_grad:
        new = reducers.Variance(root=True)
    elif kind is pyg.VarAggregation and not module.semi_grad:
        new = reducers.Variance(root=False)
    elif kind is pyg.LSTMAggregation:
        with torch.device("meta"):
            new = reducers.Recurrent(module.in_channels, module.out_channels)
        new.lstm = module.lstm
    elif kind is pyg.MultiAggregation and module.mode in reducers.Multi.MODES:
        new = reducers.Multi([_reducer(each, memo) for each in module.aggrs])
        new.mode, new.out_channels = module.mode, module.out_channels
        if module.mode == "proj":
            new.lin = _with_our_linear(module.lin, memo)
    else:
        aggregation.retarget(module)
    return new
