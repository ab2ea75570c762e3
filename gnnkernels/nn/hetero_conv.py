import functools
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from gnnkernels.nn.conv import reset
from gnnkernels.nn.reducers import merge
from gnnkernels.ops import dense
from gnnkernels.ops.arguments import check_choice

EdgeType = tuple[str, str, str]


class HeteroConv(nn.Module):
    """Runs one layer for each type of edge, and merges the results that reach each type of node.

    Every argument of a call is a dict by type of node or of edge, and keywords end in `_dict`. A layer gets its edge
    type's entry, or else that of its nodes: a pair, if its ends differ in type. It is skipped if no dict has its edges.

    Args:
        convs: the layers, by `(source, relation, target)`.
        aggr: "sum", "mean", "min", "max", "cat", or None to stack the results along dimension 1.
    """

    def __init__(self, convs: Mapping[EdgeType, nn.Module], aggr: str | None = "sum") -> None:
        super().__init__()
        if aggr is not None:
            check_choice(aggr, "aggr", ("sum", "mean", "min", "max", "cat"))
        for edge_type, conv in convs.items():
            if not isinstance(edge_type, tuple) or len(edge_type) != 3:
                raise ValueError(f"each key of convs must be (source, relation, target), got {edge_type!r}")
            if edge_type[0] != edge_type[2] and getattr(conv, "add_self_loops", False):
                raise ValueError(f"{edge_type} joins two types of node, so its layer needs add_self_loops=False")
        if unreached := {key[0] for key in convs} - {key[2] for key in convs}:
            warnings.warn(f"no edge type leads to {sorted(unreached)}, so the result will lack them", stacklevel=2)
        self.convs, self.aggr = ByEdgeType(convs), aggr

    def reset_parameters(self) -> None:
        reset(self.convs)

    def forward(self, *args_dict: Mapping[Any, Any], **kwargs_dict: Mapping[Any, Any]) -> dict[str, Tensor]:
        for name in kwargs_dict:
            if not name.endswith("_dict"):
                raise ValueError(f"the keywords of HeteroConv must end in _dict, got {name!r}")
        arriving: dict[str, list[Tensor]] = {}
        for edge_type, conv in self.convs.items():
            if any(edge_type in each for each in (*args_dict, *kwargs_dict.values())):
                args = [entry for each in args_dict for entry in _entry(each, edge_type)]
                kwargs = {
                    name.removesuffix("_dict"): entry
                    for name, each in kwargs_dict.items()
                    for entry in _entry(each, edge_type)
                }
                arriving.setdefault(edge_type[2], []).append(conv(*args, **kwargs))
        return {kind: self._merge(results) for kind, results in arriving.items()}

    def _merge(self, results: list[Tensor]) -> Tensor:
        if self.aggr is None:
            return torch.stack(results, 1)
        if self.aggr == "sum" and all(each.shape == results[0].shape for each in results):
            return functools.reduce(dense.add, results)
        return merge(results, self.aggr)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(num_relations={len(self.convs)})"


class ByEdgeType(nn.Module):
    """A dict of modules whose keys are edge types. They are registered under the names that PyG gives them."""

    def __init__(self, modules: Mapping[EdgeType, nn.Module]) -> None:
        super().__init__()
        self._names: dict[EdgeType, str] = {}
        for edge_type, module in modules.items():
            self[edge_type] = module

    def __setitem__(self, edge_type: EdgeType, module: nn.Module) -> None:
        self._names[edge_type] = f"<{'___'.join(edge_type)}>".replace(".", "#")
        self.add_module(self._names[edge_type], module)

    def __getitem__(self, edge_type: EdgeType) -> nn.Module:
        return getattr(self, self._names[edge_type])

    def __iter__(self) -> Iterator[EdgeType]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def keys(self) -> list[EdgeType]:
        return list(self._names)

    def values(self) -> list[nn.Module]:
        return [self[edge_type] for edge_type in self._names]

    def items(self) -> list[tuple[EdgeType, nn.Module]]:
        return [(edge_type, self[edge_type]) for edge_type in self._names]


def _entry(values: Mapping[Any, Any], edge_type: EdgeType) -> list[Any]:
    """What this type of edge takes from one argument, in a list that is empty if there is nothing."""
    src, _, dst = edge_type
    if edge_type in values:
        return [values[edge_type]]
    if src not in values and dst not in values:
        return []
    return [values[src] if src == dst else (values.get(src), values.get(dst))]
