from typing import Any

from torch import Tensor

from gnnkernels.nn.conv import Adjacency, Features, Size
from gnnkernels.nn.normalized_conv import NormalizedConv, loops_choice
from gnnkernels.nn.reducers import Aggr


class Aggregate(NormalizedConv):
    """The Aggregate phase: for each target i, reduce `edge_weight[e] * x[j]` over its edges e from j to i.

    Args:
        aggr: "sum", "mean", "max", "min", "var", "std" or "lstm"; or a list of these, whose results are concatenated.
        normalize, add_self_loops: weigh the edges as `GCNConv` does.
        kwargs: see `Conv`.

    Shapes:
        x `[..., sources, channels]`, or a pair whose second only counts the targets; edge_weight `[edges]`;
        result `[..., targets, channels]`.
    """

    def __init__(
        self, aggr: Aggr = "sum", normalize: bool = False, add_self_loops: bool | None = None, **kwargs: Any
    ) -> None:
        super().__init__(normalize, loops_choice(add_self_loops, normalize), False, aggr=aggr, **kwargs)

    def forward(
        self, x: Features, edge_index: Adjacency, edge_weight: Tensor | None = None, size: Size = None
    ) -> Tensor:
        if not self.normalize:
            pair = (x, None) if isinstance(x, Tensor) else x  # the graph or `size` may count other targets
            link, weight, x_src, _ = self._link_pair(pair, edge_index, size, edge_weight)
            return self._propagate(link, x_src, weight)
        if size is not None or not isinstance(x, Tensor):
            raise ValueError("normalize=True needs a square graph, so one tensor as x and no size")
        link, weight = self._link_normalized(x, edge_index, edge_weight)
        return self._propagate(link, x, weight)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.aggr}{', normalize=True' if self.normalize else ''})"
