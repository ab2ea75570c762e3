"""Random walks."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from gnnkernels.backends import memory
from gnnkernels.backends.sampling import Bias, Rows, Sampler
from gnnkernels.graph import Index
from gnnkernels.ops.scatter import scatter
from gnnkernels.sample.adjacency import Adjacency, pairs_of, sampler_for
from gnnkernels.sample.arguments import checked_count, checked_nodes, checked_number, draw_key
from gnnkernels.sample.eager import eager
from gnnkernels.sample.graphs import AnyGraph, adjacency_of

BIAS_RANGE = 1e-50, 1e50
ENDED = -1


@eager
def random_walk(
    graph: AnyGraph,
    start: Tensor,
    length: int,
    p: float = 1,
    q: float = 1,
    edge_weight: Tensor | None = None,
    generator: torch.Generator | None = None,
) -> Tensor:
    """`[len(start), length + 1]` node ids. Walks follow edges from source to target, and stay at a dead end.

    Unless `p` and `q` are 1, this is the walk of "node2vec" (Grover and Leskovec, 2016), exactly. After a step from t,
    the weight of an edge to x is divided by `p` if x is t, and otherwise by `q` if there is no edge from t to x.

    A generator's state gives the same walks on every device and for any number of threads.
    """
    length, p, q = (
        checked_count(length, "length"),
        checked_number(p, "p", *BIAS_RANGE),
        checked_number(q, "q", *BIAS_RANGE),
    )
    adjacency = adjacency_of(graph, "out", edge_weight)
    start = checked_nodes(start, "start", adjacency.num_rows, adjacency.device)
    return _walk(adjacency, start, length, draw_key(generator), None if p == q == 1 else _bias(adjacency, p, q))


@eager
def metapath_walk(
    metapath: Sequence[AnyGraph], start: Tensor, length: int, generator: torch.Generator | None = None
) -> Tensor:
    """`[len(start), length + 1]` node ids, where step i follows an edge of `metapath[i % len(metapath)]`.

    Each graph is one relation, usually bipartite, whose targets are the next one's sources. A walk cannot stay at a
    dead end, since the next node must be of another type, so it holds -1 from there on.
    """
    length = checked_count(length, "length")
    if not isinstance(metapath, Sequence) or not metapath:
        raise TypeError(f"metapath must be a list of one or more graphs, got {metapath!r}")
    relations = [adjacency_of(graph, "out", square=False) for graph in metapath]
    _check_chain(relations, length)
    here = checked_nodes(start, "start", relations[0].num_rows, relations[0].device)
    key, columns = draw_key(generator), [here]
    for step, relation in zip(range(length), itertools.cycle(relations)):
        if relation.num_rows:  # otherwise every walk has ended
            node, ptr = here.clamp(min=0), relation.rows.ptr
            moves = (here != ENDED) & (ptr[node] < ptr[node + 1])
            here = torch.where(moves, _walk(relation, node, 1, key + step)[:, 1], ENDED)
        columns.append(here)
    return torch.stack(columns, 1)


def _walk(adjacency: Adjacency, start: Tensor, length: int, key: int, bias: Bias | None = None) -> Tensor:
    out = memory.empty(start, (len(start), length + 1))
    sampler_for(adjacency.device).walk(adjacency.rows, start, out, key, bias)
    return out


def _bias(adjacency: Adjacency, p: float, q: float) -> Bias:
    sampler, scale = sampler_for(adjacency.device), min(1, q)
    chances = torch.tensor([scale / p, scale, scale / q], dtype=torch.float64, device=adjacency.device)
    edge_set = adjacency.edge_set(sampler)
    return Bias(chances, edge_set, adjacency.part(_pair_weights, sampler, edge_set) if scale / p > 1 else None)


def _pair_weights(rows: Rows, sampler: Sampler, edge_set: Tensor) -> Tensor | None:
    row, col = pairs_of(rows)
    opposite, parallel = sampler.find_edges(rows, edge_set, col, row), sampler.find_edges(rows, edge_set, row, col)
    if rows.cumulative is None:
        totals = torch.bincount(parallel, minlength=len(edge_set))
    else:
        weight = rows.cumulative - torch.where(row.diff(prepend=row[:1] - 1) == 0, rows.cumulative.roll(1), 0)
        totals = scatter(weight, Index(parallel, len(edge_set)))
    pairs = torch.stack([totals[opposite].masked_fill_(opposite < 0, 0), totals[parallel]], 1)
    return None if (pairs == 1).all() else pairs.double()


def _check_chain(relations: list[Adjacency], length: int) -> None:
    for step in range(1, min(length, len(relations) + 1)):
        position = step % len(relations)
        last, this = relations[step - 1], relations[position]
        if last.num_cols != this.num_rows:
            raise ValueError(
                f"metapath[{step - 1}] has {last.num_cols} targets but metapath[{position}] has {this.num_rows}"
                " sources; give each Graph its num_nodes as (sources, targets)"
            )
        if last.device != this.device:
            raise ValueError(f"metapath[{step - 1}] is on {last.device} but metapath[{position}] is on {this.device}")
