from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from gnnkernels.graph import Graph
from gnnkernels.nn.conv import reset
from gnnkernels.nn.graph_conv import GraphConv
from gnnkernels.nn.pool.scored import ScoredPooling
from gnnkernels.nn.pool.select import Activation, SelectTopK


class SAGPooling(ScoredPooling):
    """The pool of Lee et al., "Self-Attention Graph Pooling" (ICML 2019): `TopKPooling` on the result of a graph layer.

    Arguments and state_dict keys are PyG's. `TopKPooling` explains those that it shares.

    Args:
        GNN: makes the scoring layer, as `GNN(in_channels, 1, **kwargs)`. That is called with `(x, edge_index)`.
    """

    def __init__(
        self,
        in_channels: int,
        ratio: float | None = 0.5,
        GNN: Callable[..., nn.Module] = GraphConv,
        min_score: float | None = None,
        multiplier: float = 1.0,
        nonlinearity: Activation = "tanh",
        **kwargs: Any,
    ) -> None:
        super().__init__(in_channels, ratio, min_score, multiplier)
        self.gnn = GNN(in_channels, 1, **kwargs)
        self.select = SelectTopK(1, ratio, min_score, nonlinearity)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset(self.gnn)
        super().reset_parameters()

    def _evidence(self, attn: Tensor, graph: Graph | Tensor) -> Tensor:
        return self.gnn(attn, graph)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({type(self.gnn).__name__}, {self._settings()})"
