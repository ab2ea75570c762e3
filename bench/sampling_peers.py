"""Run by a peer's own Python, as `sampling_peers.py FUNCTION FOLDER`: times it on the graph in FOLDER/in.npz.

Each sampler gets its lowest-level call, on a graph that was prepared beforehand.
"""

import json
import sys
from pathlib import Path

import numpy as np
import sampling_work as work
import torch


def rows_of(edge_index, num_nodes):
    """The edges are symmetric and sorted, so these serve for both directions."""
    return torch.searchsorted(edge_index[1], torch.arange(num_nodes + 1)), edge_index[0]


def pyg_lib(edge_index, order):
    from pyg_lib import sampler

    ptr, col = rows_of(edge_index, len(order))

    def sample(seeds):
        return len(sampler.neighbor_sample(ptr, col, seeds, work.FANOUTS, csc=True)[2])

    yield "neighbors", "pyg-lib", work.time_neighbors(sample, order)
    yield (
        "walks",
        "pyg-lib",
        work.time_walks(lambda start: sampler.random_walk(ptr, col, start, work.WALK_LENGTH), order),
    )


def torch_cluster(edge_index, order):
    import torch_cluster  # noqa: F401

    ptr, col = rows_of(edge_index, len(order))
    for name, bias in work.BIASES.items():

        def walk(start, bias=bias):
            return torch.ops.torch_cluster.random_walk(ptr, col, start, work.WALK_LENGTH, *bias)[0]

        yield name, "torch_cluster", work.time_walks(walk, order)


def dgl(edge_index, order):
    import dgl
    from dgl import graphbolt

    ptr, col = rows_of(edge_index, len(order))
    graph, fused = dgl.graph(("csr", (ptr, col, []))), graphbolt.fused_csc_sampling_graph(ptr, col)
    graph.create_formats_()
    sampler = dgl.dataloading.NeighborSampler(work.FANOUTS[::-1])

    def new_nodes_only(seeds):
        nodes, known = seeds, 0
        for fanout in work.FANOUTS:
            sources = fused.sample_neighbors(nodes[known:], torch.tensor([fanout])).sampled_csc.indices
            known, (nodes, _) = len(nodes), graphbolt.unique_and_compact([nodes, sources])
        return len(nodes)

    # Its usual sampler draws again for every node at each hop, so it reaches more nodes than ours and is not compared.
    yield (
        "neighbors",
        "DGL",
        (work.time_neighbors(lambda seeds: len(sampler.sample_blocks(graph, seeds)[0]), order)[0], None),
    )
    yield "neighbors", "DGL GraphBolt", work.time_neighbors(new_nodes_only, order)
    yield (
        "walks",
        "DGL",
        work.time_walks(lambda start: dgl.sampling.random_walk(graph, start, length=work.WALK_LENGTH)[0], order),
    )
    bias = work.BIASES["node2vec"]
    yield (
        "node2vec",
        "DGL",
        work.time_walks(lambda start: dgl.sampling.node2vec_random_walk(graph, start, *bias, work.WALK_LENGTH), order),
    )


def pyg(edge_index, order):
    from torch_geometric.data import Data
    from torch_geometric.loader import NeighborLoader
    from torch_geometric.nn import SAGEConv
    from torch_geometric.typing import WITH_PYG_LIB
    from torch_geometric.utils import trim_to_layer

    def loader(fields, **options):
        return NeighborLoader(Data(**fields), is_sorted=True, **options)

    def trimmed(convs, batch):
        h, edges = batch.x, batch.edge_index
        for layer, conv in enumerate(convs):
            h, edges, _ = trim_to_layer(layer, batch.num_sampled_nodes, batch.num_sampled_edges, h, edges)
            h = conv(h, edges)
            h = h if conv is convs[-1] else h.relu_()
        return h

    assert WITH_PYG_LIB
    for name, forward in [("PyG", work.on_every_node), ("PyG trimmed", trimmed)]:
        yield "epoch", name, work.time_epoch(SAGEConv, loader, forward, edge_index, order)


if __name__ == "__main__":
    peer, folder = globals()[sys.argv[1]], Path(sys.argv[2])
    with np.load(folder / "in.npz") as given:
        results = list(peer(torch.from_numpy(given["edge_index"]), torch.from_numpy(given["order"])))
    (folder / "out.json").write_text(json.dumps(results))
