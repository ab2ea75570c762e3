from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gnnkernels.nn.conv import Adjacency, Conv, Features, Size, check_root, densified


class IsomorphismConv(Conv):
    """What `GINConv` and `GINEConv` share: `nn((1 + eps) x + aggregated)`."""

    eps: Tensor

    def __init__(self, nn: Callable[[Tensor], Tensor], eps: float, train_eps: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.nn, self.initial_eps = nn, eps
        if train_eps:
            self.eps = torch.nn.Parameter(torch.empty(1))
        else:
            self.register_buffer("eps", torch.empty(1))

    def reset_parameters(self) -> None:
        super().reset_parameters()
        torch.nn.init.constant_(self.eps, self.initial_eps)

    def _combine(self, aggregated: Tensor, x_root: Tensor | None) -> Tensor:
        if x_root is None:
            return self.nn(aggregated)
        check_root(aggregated, x_root.shape)
        return self.nn(torch.addcmul(aggregated, densified(x_root), 1 + self.eps))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(nn={self.nn})"


class GINConv(IsomorphismConv):
    """The layer of Xu et al., "How Powerful are Graph Neural Networks?" (ICLR 2019).

        out_i = nn((1 + eps) x_i + sum over j of x_j)

    Args:
        nn: any module or function. As in PyG, its parameters are reset.
        train_eps: learn `eps`.
        kwargs: see `Conv`.

    Shapes:
        x `[..., nodes, channels]`, or a pair of these.
    """

    def __init__(
        self, nn: Callable[[Tensor], Tensor], eps: float = 0.0, train_eps: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(nn, eps, train_eps, **kwargs)
        self.reset_parameters()

    def forward(self, x: Features, edge_index: Adjacency, size: Size = None) -> Tensor:
        aggregate, x_src, x_root = self._aggregation(x, edge_index, size)
        if not x_src.is_floating_point():  # such as one-hot labels; `eps` would promote them anyway
            x_src = x_src.to(self.eps.dtype)
        return self._combine(aggregate(x_src), x_root)
