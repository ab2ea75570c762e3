"""Multi-hop neighbour sampling."""

import itertools
from collections.abc import Iterable
from typing import Any, Literal

import torch
from torch import Tensor

from gnnkernels.backends import memory
from gnnkernels.backends.sampling import Fanout, Picks
from gnnkernels.graph.structure import INT32_EDGES
from gnnkernels.sample.adjacency import Adjacency, sampler_for
from gnnkernels.sample.arguments import checked_count, checked_nodes, draw_key
from gnnkernels.sample.batch import Batch
from gnnkernels.sample.eager import eager
from gnnkernels.sample.graphs import AnyGraph, adjacency_of

Replace = bool | Literal["if_fewer"]

ALL = -1
MAX_BATCH = INT32_EDGES  # seeds plus edges, so that labels and offsets fit in 32 bits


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
    rules = [_rule(fanout, replace, rows.max_degree) for fanout in (*fanouts, 0)]
    _check_size(len(seeds))
    edges, e_id = seeds.new_empty((2, 0), dtype=torch.int32), seeds.new_empty(0)
    with adjacency.label_table() as table:
        frontier = sampler.admit(rows, table, seeds.to(torch.int32, copy=True), 0, rules[0], True)
        frontiers, offsets = [frontier], [frontier.offsets[:1]]
        for rule, next_rule in itertools.pairwise(rules):
            done = e_id.numel()
            _check_size(len(seeds) + done + frontier.num_edges)
            # The last hop is usually most of the batch, and this way it is never copied.
            edges, e_id = _extended(edges, frontier.num_edges), _extended(e_id, frontier.num_edges)
            picks = Picks(edges[0, done:], edges[1, done:], e_id[done:])
            sampler.pick(rows, frontier, rule, key, picks)
            offsets.append(frontier.offsets[1:] + done)
            num_known = frontier.first_label + frontier.nodes.numel()
            frontiers.append(frontier := sampler.admit(rows, table, picks.source, num_known, next_rule, False))
        n_id = torch.cat([each.nodes for each in frontiers])
        sampler.forget(table, n_id)
    hop_nodes, hop_edges = [each.nodes.numel() for each in frontiers], [each.num_edges for each in frontiers[:-1]]
    return Batch(n_id, e_id, edges, torch.cat(offsets), hop_nodes, hop_edges)


def _extended(array: Tensor, extra: int) -> Tensor:
    *rows, length = array.shape
    longer = memory.empty(array, (*rows, length + extra))
    if length:
        longer[..., :length] = array
    return longer


def _rule(fanout: int, replace: Replace, max_degree: int) -> Fanout:
    if fanout == ALL:
        return Fanout(max_degree, 0)
    return Fanout(fanout, fanout if replace == "if_fewer" else max_degree + 1 if replace else 0)


def _check_size(size: int) -> None:
    if size > MAX_BATCH:
        raise ValueError(
            f"the sample would hold {size} seeds and edges, over {MAX_BATCH}; use fewer seeds or neighbours"
        )
