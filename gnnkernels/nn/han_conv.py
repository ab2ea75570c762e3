from typing import Any

import torch
from torch import Tensor, nn

from gnnkernels.nn.conv import Adjacency, Conv, glorot, reset
from gnnkernels.nn.hetero_conv import EdgeType
from gnnkernels.nn.linear import Linear, product
from gnnkernels.nn.reducers import SUMS
from gnnkernels.ops.attention import gat_attention

ByNodeType = dict[str, Tensor | None]


class HANConv(Conv):
    """The layer of Wang et al., "Heterogeneous Graph Attention Network" (WWW 2019).

    Each type of edge runs graph attention and a ReLU, giving `z`. Each type of node then mixes the `z` that reach it,
    by the softmax of `<q, mean over nodes of tanh(W_k z + b)>`. A type that no edge reaches gets None.

    Args:
        in_channels: one width, or one for each type of node.
        out_channels: the width of all heads together.
        metadata: the types of node, and those of edge as `(source, relation, target)`.
        dropout: on the attention weights, in training.

    Shapes:
        Each x `[nodes, in_channels]`, or a sparse matrix; each result `[nodes, out_channels]`.
    """

    AGGREGATIONS = SUMS

    def __init__(
        self,
        in_channels: int | dict[str, int],
        out_channels: int,
        metadata: tuple[list[str], list[EdgeType]],
        heads: int = 1,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        kwargs.setdefault("node_dim", 0)
        super().__init__(**kwargs)
        if self.flow != "source_to_target" or self.node_dim not in (0, -2):
            raise ValueError(f'HANConv needs flow="source_to_target" and node_dim=0, got {kwargs}')
        if heads < 1 or out_channels % heads:
            raise ValueError(f"heads must be 1 or more and divide out_channels, got {heads} and {out_channels}")
        if not 0 <= dropout <= 1:
            raise ValueError(f"dropout must be between 0 and 1, got {dropout}")
        self.in_channels = in_channels if isinstance(in_channels, dict) else dict.fromkeys(metadata[0], in_channels)
        self.out_channels, self.metadata, self.heads = out_channels, metadata, heads
        self.negative_slope, self.dropout = negative_slope, dropout
        self.k_lin = Linear(out_channels, out_channels)
        self.q = nn.Parameter(torch.empty(1, out_channels))
        self.proj = nn.ModuleDict({kind: Linear(width, out_channels) for kind, width in self.in_channels.items()})
        self.lin_src, self.lin_dst = nn.ParameterDict(), nn.ParameterDict()
        for vectors in (self.lin_src, self.lin_dst):
            for edge_type in metadata[1]:
                vectors["__".join(edge_type)] = nn.Parameter(torch.empty(1, heads, out_channels // heads))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset(self.proj)
        for vector in (*self.lin_src.values(), *self.lin_dst.values()):
            glorot(vector)
        self.k_lin.reset_parameters()
        glorot(self.q)

    def forward(
        self,
        x_dict: dict[str, Tensor],
        edge_index_dict: dict[EdgeType, Adjacency],
        return_semantic_attention_weights: bool = False,
    ) -> ByNodeType | tuple[ByNodeType, ByNodeType]:
        hidden = {kind: self._project(kind, x) for kind, x in x_dict.items()}
        arriving: dict[str, list[Tensor]] = {kind: [] for kind in x_dict}
        for edge_type, graph in edge_index_dict.items():
            z = self._attend(edge_type, graph, hidden)
            arriving[edge_type[-1]].append(z)
        mixed = {kind: self._mix(results) for kind, results in arriving.items()}
        out = {kind: pair[0] for kind, pair in mixed.items()}
        return (out, {kind: pair[1] for kind, pair in mixed.items()}) if return_semantic_attention_weights else out

    def _project(self, kind: str, x: Tensor) -> Tensor:
        if kind not in self.proj:
            raise ValueError(f"x_dict has the node type {kind!r}, but the layer was made for {list(self.proj)}")
        if x.dim() != 2:
            raise ValueError(f"x_dict[{kind!r}] must have shape [nodes, channels], got {list(x.shape)}")
        return self.proj[kind](x)

    def _attend(self, edge_type: EdgeType, graph: Adjacency, hidden: dict[str, Tensor]) -> Tensor:
        key, (src, _, dst) = "__".join(edge_type), edge_type
        if key not in self.lin_src:
            raise ValueError(f"edge_index_dict has {edge_type}, but the layer was made for {self.metadata[1]}")
        if src not in hidden or dst not in hidden:
            raise ValueError(f"{edge_type} needs features at both ends, but x_dict has only {list(hidden)}")
        scores = _head_scores(hidden[src], self.lin_src[key]), _head_scores(hidden[dst], self.lin_dst[key])
        value, dropout = hidden[src].unflatten(1, (self.heads, -1)), self.dropout if self.training else 0
        out: Any = gat_attention(graph, value, *scores, None, self.negative_slope, dropout)
        return out.flatten(1).relu()

    def _mix(self, results: list[Tensor]) -> tuple[Tensor | None, Tensor | None]:
        if not results or not results[0].shape[0]:
            return results[0] if results else None, None
        summaries = torch.stack([self.k_lin(z).tanh_().mean(0) for z in results])
        weights = (summaries * self.q).sum(1).softmax(0)
        out = weights[0] * results[0]
        for position in range(1, len(results)):
            out = torch.addcmul(out, weights[position], results[position])
        return out, weights

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.out_channels}, heads={self.heads})"


def _head_scores(h: Tensor, vectors: Tensor) -> Tensor:
    """Each head's dot product with its vector, as one matrix product."""
    diagonal = torch.eye(vectors.shape[1], dtype=vectors.dtype, device=vectors.device)
    return product(h, (diagonal[:, :, None] * vectors).flatten(1))
