"""The reasons for which swapping a PyG layer for ours would change what a model does."""

import inspect
from collections.abc import Iterator
from typing import Any

from torch import nn
from torch_geometric import nn as pyg

from gnnkernels import nn as ours
from gnnkernels.nn.convert.aggregation import basic_name

_NAMES = (
    "APPNP ChebConv GATConv GATv2Conv GCNConv GINConv GINEConv GraphConv HANConv HeteroConv LGConv RGCNConv SAGEConv "
    "SGConv TransformerConv"
)
COUNTERPARTS: dict[type, Any] = {getattr(pyg, name): getattr(ours, name) for name in _NAMES.split()}
ATTENTION = (pyg.GATConv, pyg.GATv2Conv, pyg.TransformerConv)


def why_not_swap(layer: Any) -> str | None:
    if type(layer) not in COUNTERPARTS:
        base = next((each for each in type(layer).__mro__ if each in COUNTERPARTS), None)
        return f"it is a subclass of {base.__name__}" if base else "gk.nn has no such layer"
    if change := customisation(layer):
        return f"it {change}"
    for name, part in _replaced_parts(layer):
        if change := customisation(part):
            return f"its {name} {change}"
        if type(part) is not pyg.Linear:
            return f"its {name} is a {type(part).__name__}"
    if isinstance(layer, pyg.HeteroConv):
        return None
    return _why_not_aggregation(layer) or _why_not_options(layer)


def customisation(module: nn.Module) -> str | None:
    """What was done to this very object, which a new one would lack."""
    attributes = vars(module)
    num_hooks = sum(len(hooks) for name, hooks in attributes.items() if name.endswith("_hooks"))
    if num_hooks > (isinstance(module, pyg.Linear) and "_hook" in attributes):  # that one takes the input's size
        return "has hooks"
    if attributes.get("_explain"):
        return "is being explained"
    for name, value in attributes.items():
        if callable(getattr(type(module), name, None)) and not _is_pygs_propagate(module, value):
            return f"has its own {name}()"
    return None


def _is_pygs_propagate(module: nn.Module, method: Any) -> bool:
    """PyG itself sets one of these two on a layer, when `explain` or `decomposed_layers` changes."""
    versions = (getattr(type(module), name, None) for name in ("_orig_propagate", "_jinja_propagate"))
    return inspect.ismethod(method) and method.__func__ in versions


def _replaced_parts(layer: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """The linear maps, which our layers may apply in another order or without calling them."""
    for name, child in layer.named_children():
        if name in ("lins", "proj"):
            yield from ((f"{name}.{key}", each) for key, each in child.named_children())
        elif name.startswith(("lin", "res")) and not isinstance(child, nn.ParameterDict):
            yield name, child


def _why_not_aggregation(layer: Any) -> str | None:
    reducer = layer.aggr_module
    if reducer is None:
        return "it has no aggregation"
    if any(customisation(each) for each in reducer.modules()):
        return "its aggregation has hooks or methods of its own"
    accepted = ("sum",) if isinstance(layer, ATTENTION) else COUNTERPARTS[type(layer)].AGGREGATIONS
    if accepted and basic_name(reducer) not in accepted:
        return f"ours has no aggr={layer.aggr}"
    return None


def _why_not_options(layer: Any) -> str | None:
    if isinstance(layer, pyg.GCNConv) and layer.improved and layer.add_self_loops:
        return "PyG ignores improved=True on an unweighted graph, and ours does not"
    if isinstance(layer, (*ATTENTION, pyg.HANConv)) and layer.flow == "target_to_source":
        return "ours takes no pair of features with this flow"
    if layer.node_dim == -1:
        return "ours needs channels along the last dimension"
    return None
