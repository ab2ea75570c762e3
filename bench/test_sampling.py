"""Sampling on the CPU, against pyg-lib, torch_cluster, DGL and PyG. Run `pytest bench/test_sampling.py`.

Each peer is timed in the environment whose Python is named by its variable in `PEERS`, and skipped without one.
"""

import functools
import json
import os
import statistics
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import gnnkernels as gk
from bench import graphs, ratios
from bench import sampling_work as work
from bench.ratios import Row
from gnnkernels import sample

GRAPHS = ["soc-slashdot0902", "tolokers", "web-cnr-2000"]
PEERS = {
    "pyg_lib": "GNNKERNELS_PYG_LIB_PYTHON",
    "pyg": "GNNKERNELS_PYG_LIB_PYTHON",
    "torch_cluster": "GNNKERNELS_TORCH_CLUSTER_PYTHON",
    "dgl": "GNNKERNELS_DGL_PYTHON",
}
SAMPLERS = ("pyg-lib", "torch_cluster", "DGL", "DGL GraphBolt")
# The last part of a case's name in the table.
SIZES = {
    "neighbors": work.BATCH_SIZE,
    "walks": work.WALK_LENGTH,
    "node2vec": work.WALK_LENGTH,
    "epoch": work.BATCH_SIZE,
}
ROWS = [
    Row("1,024 seeds, fan-outs 15, 10, 5, against the fastest peer", ("neighbors",), SAMPLERS, 4),
    Row("Uniform walks of 80 steps from every node, the same", ("walks",), SAMPLERS, 4),
    Row("node2vec walks, p=0.5, q=2, the same", ("node2vec",), SAMPLERS, 5),
    Row("A GraphSAGE epoch, only the imports changed, against PyG", ("epoch",), ("PyG",), 4, "gk every node"),
    Row("The epoch with `batch.blocks`, against PyG with `trim_to_layer`", ("epoch",), ("PyG trimmed",), 4),
    Row("the same, against PyG's usual loop, which computes every node", ("epoch",), ("PyG",)),
    Row("A batch's time at ten times the nodes, over its time before", ("growth",), ("gk ten times",)),
]


def on_blocks(convs, batch):
    h = batch.x
    for conv, block in zip(convs, batch.blocks, strict=True):
        h = conv((h, h[: block.num_dst]), block)
        h = h if conv is convs[-1] else h.relu_()
    return h


def random_order(num_nodes):
    return torch.randperm(num_nodes, generator=torch.Generator().manual_seed(0))


def time_neighbors(graph):
    return work.time_neighbors(
        lambda seeds: sample.neighbors(graph, seeds, work.FANOUTS).num_nodes, random_order(graph.num_nodes)
    )


@functools.cache
def prepared(name):
    return graphs.load(name).graph()


def time_ours(workload, name, forward=on_blocks):
    """Seconds, and a statistic of the results that every contender must share."""
    graph = prepared(name)
    order = random_order(graph.num_nodes)
    if workload == "neighbors":
        return time_neighbors(graph)
    if workload == "epoch":
        return work.time_epoch(gk.nn.SAGEConv, sample.NeighborLoader, forward, graph.edge_index, order)
    bias = work.BIASES[workload]
    return work.time_walks(lambda start: sample.random_walk(graph, start, work.WALK_LENGTH, *bias), order)


def record(times, workload, name, contender, seconds):
    times.setdefault((workload, name, SIZES[workload]), {}).setdefault(contender, []).extend(seconds)


@pytest.mark.parametrize("peer", PEERS)
@pytest.mark.parametrize("name", GRAPHS)
def test_against(times, tmp_path, name, peer):
    """Ours is timed again after each peer, so that a slow spell of the machine does not fall on one alone."""
    if not (python := os.environ.get(PEERS[peer])):
        pytest.skip(f"set {PEERS[peer]} to the Python of an environment with {peer}")
    edges = graphs.load(name)
    np.savez(tmp_path / "in.npz", edge_index=edges.edge_index.numpy(), order=random_order(edges.num_nodes).numpy())
    environment = os.environ | {"DGLBACKEND": "pytorch", "OMP_NUM_THREADS": str(torch.get_num_threads())}
    subprocess.run([python, Path(__file__).with_name("sampling_peers.py"), peer, tmp_path], env=environment, check=True)
    ours = functools.cache(lambda workload: time_ours(workload, name))
    for workload, contender, (seconds, statistic) in json.loads((tmp_path / "out.json").read_text()):
        our_seconds, our_statistic = ours(workload)
        assert statistic is None or statistic == pytest.approx(our_statistic, rel=0.1), f"{contender} does other work"
        record(times, workload, name, contender, seconds)
        record(times, workload, name, "gk", our_seconds)
    if peer == "pyg":
        record(times, "epoch", name, "gk every node", time_ours("epoch", name, work.on_every_node)[0])


def test_ten_times_the_nodes(times):
    """Random graphs of degree 16, both so large that a batch seldom meets a node twice."""
    for contender, num_nodes in [("gk", 10**6), ("gk ten times", 10**7)]:
        target = torch.arange(num_nodes, dtype=torch.int32).repeat_interleave(16)
        graph = gk.Graph(torch.stack([torch.randint_like(target, num_nodes), target]), num_nodes)
        seconds, reached = time_neighbors(graph)
        times.setdefault(("growth", "per node reached", 16), {})[contender] = [each / reached for each in seconds]


def test_summary(times, notes):
    notes += ["", *ratios.table(ROWS, times), ""]
    for (workload, name, _), samples in times.items():
        if workload in SIZES:
            medians = (f"{contender} {1e3 * statistics.median(each):.2f}" for contender, each in samples.items())
            notes.append(f"{workload}, {name}, in ms: {', '.join(medians)}")
