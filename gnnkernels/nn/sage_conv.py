from typing import Any

from torch import Tensor
from torch.nn import functional

from gnnkernels.nn.combine import add_root
from gnnkernels.nn.conv import Adjacency, Channels, Conv, Features, Size, both_ends
from gnnkernels.nn.linear import Linear, project_aggregate
from gnnkernels.nn.reducers import Aggr


class SAGEConv(Conv):
    """The layer of Hamilton et al., "Inductive Representation Learning on Large Graphs" (NeurIPS 2017).

        out_i = W_l aggr_j x_j + bias + W_r x_i

    Args:
        in_channels: one width, or those of sources and targets.
        normalize: scale each result to unit length.
        root_weight: if False, leave out the last term.
        project: send `ReLU(W x_j + b)` instead of `x_j`.
        aggr, kwargs: see `Conv`.

    Shapes:
        x `[..., nodes, in_channels]`, a sparse matrix, or a pair of these; result `[..., targets, out_channels]`.
    """

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        aggr: Aggr = "mean",
        normalize: bool = False,
        root_weight: bool = True,
        project: bool = False,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        src_channels, dst_channels = both_ends(in_channels)
        super().__init__(aggr, src_channels, **kwargs)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.normalize, self.root_weight, self.project = normalize, root_weight, project
        if project:
            if src_channels < 1:
                raise ValueError(f"project=True needs a known number of in_channels, got {in_channels}")
            self.lin = Linear(src_channels, src_channels)
        widen: Any = getattr(self.aggr_module, "get_out_channels", None)  # a list of reductions has it
        self.lin_l = Linear(max(-1, widen(src_channels)) if widen else src_channels, out_channels, bias)
        if root_weight:
            self.lin_r = Linear(dst_channels, out_channels, bias=False)
        self.reset_parameters()

    def forward(self, x: Features, edge_index: Adjacency, size: Size = None) -> Tensor:
        aggregate, x_src, x_root = self._aggregation(x, edge_index, size)
        if self.project:
            x_src = self.lin(x_src).relu()
        out = project_aggregate(self.lin_l, aggregate, x_src, self._reduces_by("sum", "mean"))
        if self.root_weight:
            out = add_root(out, self.lin_r, x_root)
        return functional.normalize(out, dim=-1) if self.normalize else out

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, aggr={self.aggr})"
