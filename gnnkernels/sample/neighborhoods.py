"""Multi-hop neighbour sampling."""

from collections.abc import Iterable
from typing import Any, Literal

import torch
from torch import Tensor

from gnnkernels.backends.sampling import Fanout
from gnnkernels.sample.adjacency import Adjacency, sampler_for
from gnnkernels.sample.arguments import checked_count, checked_nodes, draw_key
from gnnkernels.sample.batch import Batch
from gnnkernels.sample.eager import eager
from gnnkernels.sample.graphs import AnyGraph, adjacency_of

Replace = bool | Literal["if_fewer"]

ALL = -1


@eager
def neighbors(
    graph: AnyGraph,
    seeds: Tensor,
    fanouts: Iterable[int],
    replace: Replace = False,
    edge_weight: Tensor | None = None,
    generator: torch.Generator | None = None,
) -> Batch:
    """Sample edges into the seeds, then into the nodes that those reach, and so on.

    A generator's state gives the same sample on every device and for any number of threads.

    Args:
        graph: a `Graph`, a `WeightedGraph`, an `edge_index` or a sparse matrix.
        seeds: node ids. Each copy of a repeated seed gets a sample of its own; the first serves as a source.
        fanouts: for each hop, how many edges a node gets; -1 for all.
        replace: whether an edge may be drawn twice. `"if_fewer"` is GraphSAGE's rule: exactly the fan-out, with
            replacement only where a node has fewer edges than that.
        edge_weight: `[edges]`. Each draw is in proportion to the weights of the edges that it may choose.
    """
    fanouts, replace = checked_fanouts(fanouts, "fanouts"), checked_replace(replace)
    adjacency = adjacency_of(graph, "in", edge_weight)
    seeds = checked_nodes(seeds, "seeds", adjacency.num_rows, adjacency.device)
    return sample_hops(adjacency, seeds, fanouts, replace, draw_key(generator))


def checked_fanouts(fanouts: Any, name: str) -> list[int]:
    if not isinstance(fanouts, Iterable) or isinstance(fanouts, dict | str):
        raise TypeError(f"{name} must be a list with one integer for each hop, got {fanouts!r}")
    return [checked_count(fanout, f"{name}[{hop}]", lowest=ALL) for hop, fanout in enumerate(fanouts)]


def checked_replace(replace: Any) -> Replace:
    if replace not in (False, True, "if_fewer"):
        raise ValueError(f"replace must be False, True or 'if_fewer', got {replace!r}")
    return replace


def sample_hops(adjacency: Adjacency, seeds: Tensor, fanouts: list[int], replace: Replace, key: int) -> Batch:
    """`neighbors`, for arguments that have been checked."""
    sampler, rows = sampler_for(adjacency.device), adjacency.rows
    rules = [_rule(fanout, replace, rows.max_degree) for fanout in fanouts]
    with adjacency.workspace(sampler) as workspace:
        return Batch(sampler.neighbors(rows, workspace, seeds, rules, key))


def _rule(fanout: int, replace: Replace, max_degree: int) -> Fanout:
    if fanout == ALL:
        return Fanout(max_degree, 0)
    return Fanout(fanout, fanout if replace == "if_fewer" else max_degree + 1 if replace else 0)
