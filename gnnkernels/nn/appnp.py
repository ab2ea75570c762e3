from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gnnkernels.backends.interface import accumulator
from gnnkernels.nn.conv import Adjacency, densified
from gnnkernels.nn.normalized_conv import NormalizedConv, check_square


class APPNP(NormalizedConv):
    """The propagation of Gasteiger et al., "Predict then Propagate: Graph Neural Networks meet Personalized PageRank"
    (ICLR 2019). Starting from `out = x`, it repeats K times

        out = (1 - alpha) D^-1/2 (A + I) D^-1/2 out + alpha x

    Args:
        dropout: the probability that an edge is dropped at each step, in training. As in PyG, it stays dropped.
        cached, add_self_loops, normalize: as for `GCNConv`.
        kwargs: see `Conv`.

    Shapes:
        x and the result `[..., nodes, channels]`; edge_weight `[edges]`.
    """

    def __init__(
        self,
        K: int,
        alpha: float,
        dropout: float = 0.0,
        cached: bool = False,
        add_self_loops: bool = True,
        normalize: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(normalize, add_self_loops, cached, **kwargs)
        if K < 0 or not 0 <= dropout <= 1:
            raise ValueError(f"K must be 0 or more and dropout between 0 and 1, got {K} and {dropout}")
        self.K, self.alpha, self.dropout = K, alpha, dropout

    def forward(self, x: Tensor, edge_index: Adjacency, edge_weight: Tensor | None = None) -> Tensor:
        drops = self.training and self.dropout > 0
        link, weight = self._link_normalized(x, edge_index, edge_weight, needs_weights=drops)
        check_square(link)
        if drops and weight is None:
            weight = torch.ones(link.indices.shape[1], dtype=accumulator(x.dtype), device=x.device)
        out = densified(x)
        restart = self.alpha * out
        for _ in range(self.K):
            if drops and weight is not None:
                weight = functional.dropout(weight, self.dropout)
            step = self._propagate(link, out, weight)
            if isinstance(self.alpha, Tensor):  # learned
                out = torch.addcmul(restart, step, 1 - self.alpha)
            else:
                out = torch.add(restart, step, alpha=1 - self.alpha)
        return out

    def __repr__(self) -> str:
        return f"{type(self).__name__}(K={self.K}, alpha={self.alpha})"
