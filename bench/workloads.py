"""What is timed. A workload maps the name of each contender to a call; all its calls compute the same tensor.

Each contender's structure is prepared here, outside the timed call. Names that start with "gk" are ours.
"""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

import gnnkernels as gk
from bench.graphs import Edges
from gnnkernels.graph.cache import MAX_ALIKE

Calls = dict[str, Callable[[], Tensor]]

# Routes through an [edges, features] tensor never win on larger inputs than this, and take minutes there.
MAX_MESSAGE_BYTES = 512 << 20


def features(edges: Edges, width: int, rows: int | None = None) -> Tensor:
    return torch.randn(rows or edges.num_nodes, width, device=edges.weight.device)


def with_backward(forward: Callable[[], Tensor], x: Tensor, upstream: Tensor) -> Callable[[], Tensor]:
    return lambda: torch.autograd.grad(forward(), x, upstream)[0]


def embedding_bag(matrix: Tensor) -> Callable[[Tensor], Tensor]:
    col, ptr, weight = matrix.col_indices(), matrix.crow_indices(), matrix.values()
    return lambda x: functional.embedding_bag(
        col, x, ptr, mode="sum", per_sample_weights=weight, include_last_offset=True
    )


def torch_scatter(src: Tensor, index: Tensor, size: int, reduce: str) -> Tensor:
    out, index = src.new_zeros(size, src.shape[1]), index[:, None].expand_as(src)
    if reduce == "sum":
        return out.scatter_add_(0, index, src)
    return out.scatter_reduce_(0, index, src, {"max": "amax"}.get(reduce, reduce), include_self=False)


def gather_scatter(edge_index: Tensor, x: Tensor, weight: Tensor, reduce: str) -> Tensor:
    return torch_scatter(x.index_select(0, edge_index[0]) * weight[:, None], edge_index[1], len(x), reduce)


def spmm(edges: Edges, width: int) -> Calls:
    x, graph, matrix, shuffled = features(edges, width), edges.graph(), edges.csr(), edges.shuffled()
    x16, shuffled_graph, bag = x.bfloat16(), shuffled.graph(), embedding_bag(matrix)
    return {
        "sparse.mm": lambda: torch.sparse.mm(matrix, x),
        "sparse.mm with reduce": lambda: torch.sparse.mm(matrix, x, "sum"),
        "embedding_bag": lambda: bag(x),
        "gk": lambda: gk.spmm(graph, x, edges.weight),
        "gk shuffled": lambda: gk.spmm(shuffled_graph, x, shuffled.weight),
        "gk raw": lambda: gk.spmm(shuffled.edge_index, x, shuffled.weight),
        "gk bfloat16": lambda: gk.spmm(graph, x16, edges.weight),
    }


def spmm_training(edges: Edges, width: int, reduce: str) -> Calls:
    """Forward, and the gradient of the features."""
    x, upstream = features(edges, width).requires_grad_(), features(edges, width)
    # With int32 indices and `reduce`, torch 2.13 gives a wrong gradient on the larger graphs.
    graph, matrix, shuffled = edges.graph(), edges.csr(torch.int64), edges.shuffled()
    shuffled_graph = shuffled.graph()
    forwards = {"sparse.mm with reduce": lambda: torch.sparse.mm(matrix, x, {"max": "amax"}.get(reduce, reduce))}
    if len(edges.weight) * width * 4 <= MAX_MESSAGE_BYTES:
        forwards["gather and scatter"] = lambda: gather_scatter(edges.edge_index, x, edges.weight, reduce)
    by_hand = {}
    if reduce != "max":
        divisor = graph.in_degree()[edges.edge_index[1]] if reduce == "mean" else 1
        as_sum = edges._replace(weight=edges.weight / divisor)
        scaled = as_sum.csr()
        bag, transposed_bag = embedding_bag(scaled), embedding_bag(as_sum.transposed().csr())
        forwards |= {"sparse.mm": lambda: torch.sparse.mm(scaled, x), "embedding_bag": lambda: bag(x)}
        by_hand["embedding_bag twice"] = lambda: (bag(x.detach()), transposed_bag(upstream))[1]
    forwards["gk"] = lambda: gk.spmm(graph, x, edges.weight, reduce)
    forwards["gk shuffled"] = lambda: gk.spmm(shuffled_graph, x, shuffled.weight, reduce)
    return {name: with_backward(forward, x, upstream) for name, forward in forwards.items()} | by_hand


def sddmm(edges: Edges, width: int) -> Calls:
    x_src, x_dst, graph, matrix = features(edges, width), features(edges, width), edges.graph(), edges.csr()
    source, target = edges.edge_index
    calls = {"sampled_addmm": lambda: torch.sparse.sampled_addmm(matrix, x_dst, x_src.t(), beta=0).values()}
    if len(source) * width * 4 <= MAX_MESSAGE_BYTES:
        calls["gather, multiply, sum"] = lambda: (
            x_src.index_select(0, source).mul_(x_dst.index_select(0, target)).sum(1)
        )
    return calls | {"gk": lambda: gk.sddmm(graph, x_src, x_dst)}


def scatter(edges: Edges, width: int, reduce: str) -> Calls:
    """The graph's targets in a new order on each call. There are more orders than our cache keeps, so it never hits."""
    src, size = features(edges, width, len(edges.weight)), edges.num_nodes
    orders = [edges.shuffled().edge_index[1].clone() for _ in range(MAX_ALIKE + 2)]
    ours, theirs = itertools.cycle(orders), itertools.cycle(orders)
    return {
        "torch": lambda: torch_scatter(src, next(theirs), size, reduce),
        "gk": lambda: gk.scatter(src, next(ours), 0, size, reduce),
    }


def check(name: str, actual: Tensor, expected: Tensor, has_kinks: bool = False) -> None:
    """Compare in norm: a maximum that is nearly tied may rightly send one gradient elsewhere.

    Among tens of millions of LeakyReLU inputs, one or two round to the other side of 0, which rightly changes the
    gradient at that edge's two ends. `has_kinks` leaves out the worst two rows in each 100,000.
    """
    assert actual.shape == expected.shape, f"{name} has shape {actual.shape}"
    difference = actual.float() - expected
    if has_kinks:
        difference[difference.norm(dim=1).topk(2 * (len(difference) // 100_000)).indices] = 0
    error = difference.norm() / expected.norm()
    assert error < (1e-2 if actual.dtype is torch.bfloat16 else 1e-3), f"{name} is off by {error:.1e}"
