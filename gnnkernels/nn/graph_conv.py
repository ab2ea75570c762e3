from typing import Any

from torch import Tensor

from gnnkernels.nn.combine import add_root
from gnnkernels.nn.conv import Adjacency, Channels, Conv, Features, Size, both_ends
from gnnkernels.nn.linear import Linear, project_aggregate
from gnnkernels.nn.reducers import Aggr


class GraphConv(Conv):
    """The layer of Morris et al., "Weisfeiler and Leman Go Neural: Higher-order Graph Neural Networks" (AAAI 2019).

        out_i = W_rel aggr_j (edge_weight_ji x_j) + bias + W_root x_i

    Arguments and shapes are as for `SAGEConv`; edge_weight is `[edges]`.
    """

    def __init__(
        self, in_channels: Channels, out_channels: int, aggr: Aggr = "add", bias: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(aggr, **kwargs)
        self.in_channels, self.out_channels = in_channels, out_channels
        src_channels, dst_channels = both_ends(in_channels)
        self.lin_rel = Linear(src_channels, out_channels, bias)
        self.lin_root = Linear(dst_channels, out_channels, bias=False)
        self.reset_parameters()

    def forward(
        self, x: Features, edge_index: Adjacency, edge_weight: Tensor | None = None, size: Size = None
    ) -> Tensor:
        aggregate, x_src, x_root = self._aggregation(x, edge_index, size, edge_weight, is_weighted=True)
        out = project_aggregate(self.lin_rel, aggregate, x_src, self._reduces_by("sum", "mean"))
        return add_root(out, self.lin_root, x_root)
