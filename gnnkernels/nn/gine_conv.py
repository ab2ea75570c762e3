from typing import Any

import torch
from torch import Tensor

from gnnkernels.nn.conv import Adjacency, Features, Size, densified
from gnnkernels.nn.gin_conv import IsomorphismConv
from gnnkernels.nn.linear import Linear
from gnnkernels.ops import dense
from gnnkernels.ops.arguments import REALS, check_device, check_features
from gnnkernels.ops.linear import spread


class GINEConv(IsomorphismConv):
    """The layer of Hu et al., "Strategies for Pre-training Graph Neural Networks" (ICLR 2020).

        out_i = nn((1 + eps) x_i + sum over j of ReLU(x_j + edge_attr_ji))

    Args:
        edge_dim: the width of `edge_attr`, which is then projected to that of `x`. The rest is as for `GINConv`.

    Shapes:
        x `[..., nodes, channels]`, or a pair of these; edge_attr `[edges, channels or edge_dim]`.
    """

    def __init__(
        self, nn: torch.nn.Module, eps: float = 0.0, train_eps: bool = False, edge_dim: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(nn, eps, train_eps, **kwargs)
        self.lin = None if edge_dim is None else Linear(edge_dim, _input_width(nn))
        self.reset_parameters()

    def forward(self, x: Features, edge_index: Adjacency, edge_attr: Tensor | None = None, size: Size = None) -> Tensor:
        link, _, x_src, x_root = self._link_pair(x, edge_index, size)
        x_src = densified(x_src)
        check_features(x_src, "x")
        check_features(edge_attr, "edge_attr", REALS)
        assert edge_attr is not None
        check_device(edge_attr, "edge_attr", x_src, "x")
        messages = self._from_by_node(spread(link.view("sources"), self._by_node(x_src)))
        term = edge_attr if self.lin is None else self.lin(edge_attr)
        if term.dim() < 2 or term.shape != messages.shape[-term.dim() :]:
            raise ValueError(
                f"edge_attr must have a row for each of {link.indices.shape[1]} edges, and {x_src.shape[-1]} channels "
                f"like x unless edge_dim is set; got shape {list(edge_attr.shape)}"
            )
        return self._combine(self._propagate(link.view("targets"), dense.add(messages, term).relu_(), None), x_root)


def _input_width(network: torch.nn.Module) -> int:
    first = network[0] if isinstance(network, torch.nn.Sequential) else network
    for name in ("in_features", "in_channels"):
        if hasattr(first, name):
            return getattr(first, name)
    raise ValueError(f"edge_dim needs nn to start with a layer that has in_features or in_channels, got {first}")
