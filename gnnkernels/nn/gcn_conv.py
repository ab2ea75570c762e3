from typing import Any

import torch
from torch import Tensor, nn

from gnnkernels.nn.conv import Adjacency
from gnnkernels.nn.linear import Linear, project_aggregate
from gnnkernels.nn.normalized_conv import NormalizedConv, loops_choice
from gnnkernels.ops import dense


class GCNConv(NormalizedConv):
    """The layer of Kipf and Welling, "Semi-Supervised Classification with Graph Convolutional Networks" (ICLR 2017).

        out = D^-1/2 (A + I) D^-1/2 x W^T + bias,   D = the row sums of A + I

    Arguments and state_dict keys are PyG's. docs/layers.md lists where results differ.

    Args:
        improved: give added self-loops the weight 2.
        cached: keep the first call's graph and weights, and ignore those of later calls. An unweighted graph is
            normalised only once even without this.
        add_self_loops: give each node that has no self-loop one. By default, the same as `normalize`.
        normalize: if False, `out = A x W^T + bias`.
        kwargs: see `Conv`.

    Shapes:
        x `[..., nodes, in_channels]`, or a sparse matrix; edge_weight `[edges]`; result `[..., nodes, out_channels]`.
    """

    bias: Tensor | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        improved: bool = False,
        cached: bool = False,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(normalize, loops_choice(add_self_loops, normalize), cached, **kwargs)
        self.in_channels, self.out_channels, self.improved = in_channels, out_channels, improved
        self.lin = Linear(in_channels, out_channels, bias=False, glorot=True)
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, edge_index: Adjacency, edge_weight: Tensor | None = None) -> Tensor:
        link, weight = self._link_normalized(x, edge_index, edge_weight)
        if self._reduces_by("sum", "mean") and isinstance(self.lin, Linear):
            out = project_aggregate(self.lin, lambda h: self._propagate(link, h, weight), x, is_linear=True)
        else:
            out = self._propagate(link, self.lin(x), weight)
        return out if self.bias is None else dense.add(out, self.bias)
