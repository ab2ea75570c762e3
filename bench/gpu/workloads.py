"""What is timed on a GPU. Contenders are set up one at a time, so that one that does not fit spoils nothing else."""

import functools
import itertools
from collections.abc import Callable

import torch
from torch import Tensor

import gnnkernels as gk
from bench import layers
from bench.attention import layer_step
from bench.gpu import cusparse
from bench.graphs import Edges
from bench.ratios import Row
from bench.workloads import Calls, embedding_bag, features, torch_scatter, with_backward
from gnnkernels.graph.cache import MAX_ALIKE

Call = Callable[[], Tensor]
SetUps = dict[str, Callable[[], Call]]  # the first that runs is the reference
Workload = Callable[[Edges, int], SetUps]
BACKENDS = ("cuda", "triton")


def ours(set_up: Callable[[], Call], suffix: str = "", backends: tuple[str, ...] = BACKENDS) -> SetUps:
    return {f"gk {name}{suffix}": lambda name=name: gk.backend(name)(set_up()) for name in backends}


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


def sddmm(edges: Edges, width: int) -> SetUps:
    x_src, x_dst, graph, matrix = features(edges, width), features(edges, width), edges.graph(), edges.csr()
    return {
        "sampled_addmm": lambda: lambda: torch.sparse.sampled_addmm(matrix, x_dst, x_src.t(), beta=0).values(),
        **ours(lambda: functools.partial(gk.sddmm, graph, x_src, x_dst)),
    }


def layer(make: Callable[..., Calls], backends: tuple[str, ...] = BACKENDS, **options: object) -> Workload:
    def set_ups(edges: Edges, width: int) -> SetUps:
        calls = make(edges, width, **options)
        step = calls.pop("gk")
        return {name: lambda call=call: call for name, call in calls.items()} | ours(lambda: step, "", backends)

    return set_ups


LAYER_WIDTH = 64
LAYERS = {  # timed at that width only
    "gat_4": layer(layer_step, heads=4),
    "gat_8": layer(layer_step, heads=8),
    "gatv2": layer(layer_step, ("triton",), heads=4, name="GATv2Conv"),
    "transformer": layer(layer_step, ("triton",), heads=4, name="TransformerConv"),
    "gcn": layer(layers.gcn_layer),
    "sage": layer(layers.sage_layer),
    "unseen": layer(layers.sage_on_unseen_graphs),
}
WORKLOADS: dict[str, Workload] = {
    "forward": spmm,
    "train_sum": functools.partial(spmm_training, reduce="sum"),
    "train_max": functools.partial(spmm_training, reduce="max"),
    "scatter_sum": scatter_sum,
    "scatter_max": scatter_max_training,
    "sddmm": sddmm,
    **LAYERS,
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
        Row("`sddmm` dot, against `sampled_addmm`", ("sddmm",), ("sampled_addmm",), None, us),
        Row("`GCNConv` and `SAGEConv`, forward and backward, against PyG", ("gcn", "sage"), ("PyG",), None, us),
        Row("the same, against PyG with CSR", ("gcn", "sage"), ("PyG with CSR",), None, us),
        Row("`SAGEConv` on a new graph each call, against PyG", ("unseen",), ("PyG",), None, us),
        Row("`GATv2Conv` and `TransformerConv`, against PyG", ("gatv2", "transformer"), ("PyG",), None, us),
        Row("`GATConv`, forward and backward, against PyG", ("gat_4", "gat_8"), ("PyG",), 6, us),
        Row("`GATConv`, against compiled PyG", ("gat_4", "gat_8"), ("PyG compiled",), 3, us),
        Row("`spmm` on uniform edges, against a copy of as many bytes", ("bandwidth",), ("copy",), 0.8, us),
    ]
