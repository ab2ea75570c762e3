import itertools

import pytest
import torch

import gnnkernels as gk
from gnnkernels import sample
from tests.sample import chance
from tests.sample.chance import assert_follows, seeded


def pairs(edge_index):
    return [*map(tuple, edge_index.t().tolist())]


def weights_of_free_pairs(edge_index, sizes, power):
    edges = set(pairs(edge_index))
    out_degree, in_degree = ([sum(edge[end] == node for edge in edges) for node in range(sizes[end])] for end in (0, 1))
    return {
        (a, b): (out_degree[a] * in_degree[b]) ** power
        for a, b in itertools.product(*map(range, sizes))
        if (a, b) not in edges and (a != b or sizes[0] != sizes[1])
    }


@pytest.mark.parametrize("power", [0, 0.75])
@pytest.mark.parametrize("sizes", [(30, 30), (30, 33)])
def test_every_free_pair_and_no_more(backend, sizes, power):
    edge_index = chance.skewed_edges(30, 200)
    graph = gk.Graph(edge_index, sizes)
    free = [pair for pair, weight in weights_of_free_pairs(edge_index, sizes, power).items() if weight]
    assert sorted(pairs(sample.negative_edges(graph, len(free), power))) == free
    few = pairs(sample.negative_edges(graph, 20, power))
    assert len(set(few) & set(free)) == 20
    assert sample.negative_edges(graph, 0, power).shape == (2, 0)
    with pytest.raises(ValueError, match=f"{len(free) + 1} negative edges were asked for, but only {len(free)} exist"):
        sample.negative_edges(graph, len(free) + 1, power)


def test_self_loops_on_request(backend):
    graph = sample.WeightedGraph(torch.tensor([[0, 1, 1], [1, 0, 1]]), torch.tensor([0, 1, 1]))
    assert sample.negative_edges(graph, 1, self_loops=True).tolist() == [[0], [0]]
    with pytest.raises(ValueError, match="only 0 exist"):
        sample.negative_edges(graph, 1)


@pytest.mark.parametrize("power", [0, 0.75])
@pytest.mark.parametrize("num_nodes", [5, 14], ids=["listed", "rejection"])
def test_distribution(num_nodes, power):
    ring = torch.arange(num_nodes)
    extra = torch.tensor([[0, 0, 0, 0, 1, 4], [2, 3, 3, 3, 3, 4]])
    edge_index, generator = torch.cat([torch.stack([ring, ring.roll(-1)]), extra], 1), seeded()
    graph, weights = gk.Graph(edge_index), weights_of_free_pairs(edge_index, (num_nodes, num_nodes), power)
    drawn = torch.stack([sample.negative_edges(graph, 2, power, generator=generator).t() for _ in range(2500)])
    total = sum(weights.values())
    assert_follows(drawn[:, 0], {pair: weight / total for pair, weight in weights.items()})
    sources = dict.fromkeys(itertools.product(range(num_nodes), repeat=2), 0)
    for first, second in itertools.permutations(weights, 2):
        sources[first[0], second[0]] += weights[first] / total * weights[second] / (total - weights[first])
    assert_follows(drawn[:, :, 0], sources)
