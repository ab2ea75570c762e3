import pytest
import torch

import gnnkernels as gk
from gnnkernels import sample
from tests.sample import chance
from tests.sample.chance import assert_follows, seeded


def assert_induced(batch, edge_index):
    assert len(batch.n_id.unique()) == len(batch.n_id)
    assert torch.equal(batch.e_id.sort().values, torch.isin(edge_index, batch.n_id).all(0).nonzero().squeeze(1))
    assert torch.equal(batch.n_id[batch.edge_index], edge_index[:, batch.e_id])
    assert torch.equal(batch.graph.in_degree(), torch.bincount(batch.edge_index[1], minlength=batch.num_nodes))


def test_given_nodes(backend):
    edge_index = chance.skewed_edges(60, 500)
    batch = sample.subgraph(edge_index, [9, 0, 9, 3, 1])
    assert batch.n_id.tolist() == [9, 0, 3, 1]
    assert_induced(batch, edge_index)


@pytest.mark.parametrize("count", [0, 12, 60])
def test_random_nodes(backend, count):
    edge_index = chance.skewed_edges(60, 500)
    batch = sample.random_node_subgraph(gk.Graph(edge_index, 60), count)
    assert batch.num_nodes == count
    assert_induced(batch, edge_index)


@pytest.mark.parametrize("num_nodes", [5, 9], ids=["listed", "rejection"])
def test_every_set_of_nodes_is_as_likely(num_nodes):
    graph, generator = gk.Graph(torch.tensor([[0], [1]]), num_nodes), seeded()
    sets = torch.stack([sample.random_node_subgraph(graph, 2, generator).n_id for _ in range(1000)]).sort().values
    assert_follows(sets, chance.sets_without_replacement(dict.fromkeys(range(num_nodes), 1), 2))


def test_random_walks_on_a_ring(backend):
    ring = torch.stack([torch.arange(100), torch.arange(100).roll(-1)])
    batch = sample.random_walk_subgraph(ring, 6, 3)
    assert set(batch.n_id.tolist()) == {(root + step) % 100 for root in batch.n_id[:6].tolist() for step in range(4)}
    assert_induced(batch, ring)


def test_more_nodes_than_exist():
    with pytest.raises(ValueError, match="num_nodes is 3, but the graph has only 2"):
        sample.random_node_subgraph(torch.tensor([[0], [1]]), 3)
