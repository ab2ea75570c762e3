from typing import Any

from torch import Tensor

from gnnkernels.nn.conv import Adjacency
from gnnkernels.nn.normalized_conv import NormalizedConv


class LGConv(NormalizedConv):
    """The layer of He et al., "LightGCN: Simplifying and Powering Graph Convolution Network for Recommendation"
    (SIGIR 2020).

        out = D^-1/2 A D^-1/2 x,   or A x without `normalize`

    Shapes:
        x and the result `[..., nodes, channels]`; edge_weight `[edges]`.
    """

    def __init__(self, normalize: bool = True, **kwargs: Any) -> None:
        super().__init__(normalize, False, False, **kwargs)

    def forward(self, x: Tensor, edge_index: Adjacency, edge_weight: Tensor | None = None) -> Tensor:
        link, weight = self._link_normalized(x, edge_index, edge_weight)
        return self._propagate(link, x, weight)
