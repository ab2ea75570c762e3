import torch
from torch import Tensor, nn

from gnnkernels.backends.interface import accumulator
from gnnkernels.graph import Graph
from gnnkernels.graph.link import Link
from gnnkernels.graph.tracing import is_concrete
from gnnkernels.nn.linear import Linear
from gnnkernels.ops import dense
from gnnkernels.ops.arguments import check_choice, check_features, edge_weights, link_graph
from gnnkernels.ops.gcn import gcn_aggregate, gcn_weights
from gnnkernels.ops.linear import aggregate


class GCNConv(nn.Module):
    """The layer of Kipf and Welling, "Semi-Supervised Classification with Graph Convolutional Networks" (ICLR 2017).

        out = D^-1/2 (A + I) D^-1/2 x W^T + bias,   D = the row sums of A + I

    Arguments and state_dict keys are PyG's. docs/layers.md lists where results differ.

    Args:
        improved: give added self-loops the weight 2.
        cached: keep the first call's graph and weights, and ignore those of later calls. An unweighted graph is
            normalised only once even without this.
        add_self_loops: give each node that has no self-loop one. By default, the same as `normalize`.
        normalize: if False, `out = A x W^T + bias`.
        flow: "source_to_target", or "target_to_source" to send messages against the edges.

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
        *,
        flow: str = "source_to_target",
    ) -> None:
        super().__init__()
        check_choice(flow, "flow", ("source_to_target", "target_to_source"))
        if add_self_loops and not normalize:
            raise ValueError(
                "GCNConv adds self-loops only while normalising; set normalize=True or add_self_loops=False"
            )
        self.in_channels, self.out_channels = in_channels, out_channels
        self.improved, self.cached, self.normalize, self.flow = improved, cached, normalize, flow
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops
        self.lin = Linear(in_channels, out_channels, bias=False, glorot=True)
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.lin.reset_parameters()
        if self.bias is not None:
            nn.init.zeros_(self.bias)
        self._first_call: tuple[Graph, Tensor | None] | None = None

    def forward(self, x: Tensor, edge_index: Graph | Tensor, edge_weight: Tensor | None = None) -> Tensor:
        if not isinstance(x, Tensor):
            raise TypeError(f"x must be one tensor, as GCNConv has no bipartite form; got {type(x).__name__}")
        if x.dim() < 2:
            raise ValueError(f"x must have shape [..., nodes, channels], got {list(x.shape)}")
        if (
            x.layout is torch.strided and x.shape[-1] < self.out_channels
        ):  # the two commute, so aggregate the narrower side
            out = self.lin(self._aggregate(x, edge_index, edge_weight))
        else:
            out = self._aggregate(self.lin(x), edge_index, edge_weight)
        return out if self.bias is None else dense.add(out, self.bias)

    def _aggregate(self, x: Tensor, graph: Graph | Tensor, edge_weight: Tensor | None) -> Tensor:
        check_features(x, "x")
        if x.dim() > 2:
            by_node = x.movedim(-2, 0)
            return (
                self._aggregate(by_node.flatten(1), graph, edge_weight).unflatten(1, by_node.shape[1:]).movedim(0, -2)
            )
        if self._first_call:
            graph, edge_weight = self._first_call[0], None
        link, values = link_graph(graph, x, reverse=self.flow == "target_to_source")
        weight = edge_weights(link, x, edge_weight, values)
        if not self.normalize:
            return aggregate(link, x, weight, "sum")
        fill = (2 if self.improved else 1) if self.add_self_loops else 0
        return gcn_aggregate(link, x, self._normalise(link, weight, fill, accumulator(x.dtype)), fill)

    def _normalise(self, link: Link, weight: Tensor | None, fill: int, dtype: torch.dtype) -> Tensor | None:
        if self._first_call:
            weight = self._first_call[1]
            return None if weight is None else weight.to(dtype)
        if link.num_src != link.num_dst:
            raise ValueError(f"normalising needs a square graph, got {link.num_src} sources and {link.num_dst} targets")
        if weight is not None and weight.dim() > 1:
            raise ValueError(f"edge_weight must hold one number per edge, got shape {list(weight.shape)}")
        is_learned = weight is not None and weight.requires_grad  # such weights change, so are never kept
        weight = None if weight is None else gcn_weights(link, weight, fill)
        if self.cached and not is_learned and is_concrete(link.indices, weight):
            with torch.inference_mode(False):  # training may follow an inference pass
                self._first_call = Graph(link.indices, link.num_src), None if weight is None else weight.clone()
        return weight

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels})"
