"""What is timed on a GPU. Contenders are set up one at a time, so that one that does not fit spoils nothing else."""

import functools
import itertools
from collections.abc import Callable

import torch
from torch import Tensor

import gnnkernels as gk
from bench.attention import layer_step
from bench.gpu import cusparse
from bench.graphs import Edges
from bench.ratios import Row
from bench.workloads import embedding_bag, features, torch_scatter, with_backward
from gnnkernels.graph.cache import MAX_ALIKE

Call = Callable[[], Tensor]
SetUps = dict[str, Callable[[], Call]]  # the first that runs is the reference
BACKENDS = ("cuda", "triton")


def ours(set_up: Callable[[], Call], suffix: str = "") -> SetUps:
    return {f"gk {name}{suffix}": lambda name=name: gk.backend(name)(set_up()) for name in BACKENDS}


def spmm(edges: Edges, width: int) -> SetUps:
    x, matrix, graph = features(edges, width), edges.csr(), edges.graph()
    set_ups: SetUps = {
        "sparse.mm": lambda: functools.partial(torch.sparse.mm, matrix, x),
        "embedding_bag": lambda: functools.partial(embedding_bag(matrix), x),
    }
    for suffix, dtype in (("", torch.float32), (" bfloat16", torch.bfloat16)):
        for name in cusparse.ALGORITHMS:
            set_ups[f"cuSPARSE {name}{suffix}"] = lambda n=name, dtype=dtype: cusparse.spmm(matrix, x.to(dtype), n)
        set_ups |= ours(lambda dtype=dtype: functools.partial(gk.spmm, graph, x.to(dtype), edges.weight), suffix)
    return set_ups


def spmm_training(edges: Edges, width: int, reduce: str) -> SetUps:
    from torch_geometric.utils import scatter

    x, upstream, graph = features(edges, width).requires_grad_(), features(edges, width), edges.graph()

    def pyg(edge_index: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        return scatter(x.index_select(0, edge_index[0]) * weight[:, None], edge_index[1], 0, len(x), reduce)

    def step(function: Callable[..., Tensor], *args: object) -> Call:
        return with_backward(functools.partial(function, *args), x, upstream)

    torch.compiler.reset()
    return {
        **({"sparse.mm": lambda: step(torch.sparse.mm, edges.csr(), x)} if reduce == "sum" else {}),
        "PyG": lambda: step(pyg, edges.edge_index, x, edges.weight),
        "PyG compiled": lambda: step(torch.compile(pyg, dynamic=False), edges.edge_index, x, edges.weight),
        **ours(lambda: step(gk.spmm, graph, x, edges.weight, reduce)),
    }


def scatter_sum(edges: Edges, width: int) -> SetUps:
    src, size = features(edges, width, len(edges.weight)), edges.num_nodes
    index = edges.shuffled().edge_index[1]

    def with_a_new_index() -> Call:
        orders = itertools.cycle([index.roll(shift) for shift in range(MAX_ALIKE + 2)])
        return lambda: gk.scatter(src, next(orders), 0, size)

    return {
        "torch": lambda: functools.partial(torch_scatter, src, index, size, "sum"),
        **ours(lambda: functools.partial(gk.scatter, src, gk.Index(index, size))),
        **ours(with_a_new_index, " new index"),
    }


def scatter_max_training(edges: Edges, width: int) -> SetUps:
    src, upstream = features(edges, width, len(edges.weight)).requires_grad_(), features(edges, width)
    index, size = edges.shuffled().edge_index[1], edges.num_nodes
    return {
        "torch": lambda: with_backward(functools.partial(torch_scatter, src, index, size, "max"), src, upstream),
        **ours(
            lambda: with_backward(
                functools.partial(gk.scatter, src, gk.Index(index, size), reduce="max"), src, upstream
            )
        ),
    }


def gat_layer(edges: Edges, width: int, heads: int) -> SetUps:
    calls = layer_step(edges, width, heads)
    return {name: lambda name=name: calls[name] for name in ("PyG", "PyG compiled")} | ours(lambda: calls["gk"])


LAYER_WIDTH = 64  # the only width at which layers are timed
WORKLOADS: dict[str, Callable[[Edges, int], SetUps]] = {
    "forward": spmm,
    "train_sum": functools.partial(spmm_training, reduce="sum"),
    "train_max": functools.partial(spmm_training, reduce="max"),
    "scatter_sum": scatter_sum,
    "scatter_max": scatter_max_training,
    "gat_4": functools.partial(gat_layer, heads=4),
    "gat_8": functools.partial(gat_layer, heads=8),
}


def rows(backend: str) -> list[Row]:
    us, training = f"gk {backend}", ("train_sum", "train_max")
    float32, bfloat16 = (
        tuple(f"cuSPARSE {name}{suffix}" for name in cusparse.ALGORITHMS) for suffix in ("", " bfloat16")
    )
    return [
        Row("`spmm` sum, against cuSPARSE's best algorithm", ("forward",), float32, 1.3, us),
        Row("the same, against `torch.sparse.mm`", ("forward",), ("sparse.mm",), None, us),
        Row("the same, against `embedding_bag`", ("forward",), ("embedding_bag",), None, us),
        Row("`spmm` sum, forward and backward, against `torch.sparse.mm`", ("train_sum",), ("sparse.mm",), 2, us),
        Row("`spmm` sum in bfloat16, against float32 cuSPARSE", ("forward",), float32, 2, f"{us} bfloat16"),
        Row("the same, against bfloat16 cuSPARSE", ("forward",), bfloat16, None, f"{us} bfloat16"),
        Row("`spmm` sum and max, forward and backward, against PyG", training, ("PyG",), 5, us),
        Row("the same, against compiled PyG", training, ("PyG compiled",), 2, us),
        Row("`scatter` sum given an `Index`, against `scatter_add_`", ("scatter_sum",), ("torch",), 2, us),
        Row("the same, with a new raw index each call", ("scatter_sum",), ("torch",), None, f"{us} new index"),
        Row("`scatter` max, forward and backward, against `scatter_reduce_`", ("scatter_max",), ("torch",), 4, us),
        Row("`GATConv`, forward and backward, against PyG", ("gat_4", "gat_8"), ("PyG",), 6, us),
        Row("`GATConv`, against compiled PyG", ("gat_4", "gat_8"), ("PyG compiled",), 3, us),
        Row("`spmm` on uniform edges, against a copy of as many bytes", ("bandwidth",), ("copy",), 0.8, us),
    ]
