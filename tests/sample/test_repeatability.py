"""A seed gives one sample, whatever the thread count, the device or the width of the indices."""

from unittest import mock

import pytest
import torch

import gnnkernels as gk
from gnnkernels import sample
from gnnkernels.sample.distinct import uniforms
from tests.sample import chance
from tests.sample.chance import seeded


def neighbors(graph, nodes, **options):
    batch = sample.neighbors(graph, nodes, [20, 3], **options)
    return torch.cat([batch.n_id, batch.e_id, batch.edge_index.flatten()])


SAMPLERS = {
    "neighbors": neighbors,
    "if_fewer": lambda graph, nodes, **options: neighbors(graph, nodes, replace="if_fewer", **options),
    "walk": lambda graph, nodes, **options: sample.random_walk(graph, nodes, 6, **options),
    "node2vec": lambda graph, nodes, **options: sample.random_walk(graph, nodes, 4, 0.3, 5, **options),
    "negatives": lambda graph, nodes, **options: sample.negative_edges(graph, len(nodes), 0.75, **options),
}
every_sampler = pytest.mark.parametrize("name", SAMPLERS)
both_kinds = pytest.mark.parametrize("weighted", [False, True])


def run(name, num_nodes, weighted, device="cpu", seed=0):
    graph = gk.Graph(chance.skewed_edges(num_nodes, 5 * num_nodes).to(device), num_nodes)
    if weighted:
        graph = sample.WeightedGraph(graph, torch.rand(5 * num_nodes, generator=seeded(), device="cpu").to(device))
    return SAMPLERS[name](graph, torch.arange(0, num_nodes, 2, device=device), generator=seeded(seed)).cpu()


def test_the_generator_is_splitmix64(backend):
    """Its first outputs from the state 1234567, which are counters 1 to 3."""
    outputs = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert uniforms(4, 1234567, torch.empty(0).device)[1:].tolist() == [(bits >> 11) / 2**53 for bits in outputs]


@every_sampler
@both_kinds
def test_thread_counts_agree(set_threads, name, weighted):
    results = []
    for threads in (1, 2, 3):
        set_threads(threads)
        results.append(run(name, 6000, weighted))
    assert all(torch.equal(result, results[0]) for result in results)
    assert not torch.equal(run(name, 6000, weighted, seed=1), results[0])


@every_sampler
@both_kinds
def test_the_gpu_agrees_with_the_cpu(triton_backend, name, weighted):
    device = torch.empty(0).device
    num_nodes = 150 if device.type == "cpu" else 100_000
    with gk.backend("numba"), torch.device("cpu"):
        expected = run(name, num_nodes, weighted)
    assert torch.equal(run(name, num_nodes, weighted, device), expected)


@pytest.mark.parametrize("name", ["neighbors", "walk"])
def test_64_bit_indices_agree(backend, name):
    device = torch.empty(0).device
    expected = run(name, 100, False, device)
    with mock.patch("gnnkernels.graph.structure.INT32_EDGES", 0):
        assert torch.equal(run(name, 100, False, device), expected)


def test_the_default_generator_is_torchs():
    graph = gk.Graph(chance.skewed_edges(50, 500))
    torch.manual_seed(3)
    first, second = (sample.random_walk(graph, torch.arange(40), 5) for _ in range(2))
    assert not torch.equal(first, second)
    assert torch.equal(first, sample.random_walk(graph, torch.arange(40), 5, generator=seeded(3)))
