import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch

import gnnkernels as gk
from gnnkernels import sample
from tests.sample import chance
from tests.sample.chance import assert_follows, seeded


def star(degree):
    """Edge i runs from node i + 1 to node 0."""
    return gk.Graph(torch.stack([torch.arange(1, degree + 1), torch.zeros(degree, dtype=torch.int64)]))


def picks_of_the_centre(degree, draws, fanout, **options):
    batch = sample.neighbors(
        star(degree), torch.zeros(draws, dtype=torch.int64), [fanout], generator=seeded(), **options
    )
    return batch.e_id.view(draws, -1)


def test_by_hand(backend):
    edge_index = torch.tensor([[3, 1, 4, 0, 3, 5], [1, 0, 3, 1, 0, 4]])
    batch = sample.neighbors(edge_index, torch.tensor([0]), [-1, -1])
    assert batch.n_id.tolist() == [0, 1, 3, 4]
    assert batch.edge_index.tolist() == [[1, 2, 2, 0, 3], [0, 0, 1, 1, 2]]
    assert batch.e_id.tolist() == [1, 4, 0, 3, 2]
    assert (batch.batch_size, batch.num_sampled_nodes, batch.num_sampled_edges) == (1, [1, 2, 1], [2, 3])
    assert [(block.num_src, block.num_dst, block.num_edges) for block in batch.blocks] == [(4, 3, 5), (3, 1, 2)]


def test_a_seed_with_no_neighbours_is_kept(backend):
    batch = sample.neighbors(star(3), torch.tensor([2]), [3], replace=True)
    assert (batch.n_id.tolist(), batch.edge_index.shape, batch.e_id.tolist()) == ([2], (2, 0), [])


@pytest.mark.parametrize(("fanout", "replace", "expected"), [(2, False, [2]), (-1, False, [2]), (2, True, [2, 2])])
def test_edges_of_no_weight_are_never_chosen(backend, fanout, replace, expected):
    batch = sample.neighbors(star(3), [0], [fanout], replace, torch.tensor([0, -0.0, 1]))
    assert batch.e_id.tolist() == expected


@pytest.mark.parametrize(("seeds", "fanouts"), [([], [2, 2]), ([0, 1], []), ([0, 1], [0, 3])])
def test_nothing_to_sample(backend, seeds, fanouts):
    batch = sample.neighbors(star(3), seeds, fanouts)
    assert (batch.n_id.tolist(), batch.edge_index.shape, len(batch.blocks)) == (seeds, (2, 0), len(fanouts))
    assert batch.graph.in_degree().tolist() == [0] * len(seeds)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("replace", [False, True, "if_fewer"])
def test_structure(backend, draws, replace, weighted):
    num_nodes, fanouts = max(150, draws // 30), [4, -1, 2]
    edge_index = chance.skewed_edges(num_nodes, 3 * num_nodes)
    weight = torch.randint(3, (3 * num_nodes,)) if weighted else None
    seeds = torch.tensor([num_nodes - 1, 7, 0, 7, *range(100, 100 + num_nodes // 50)], dtype=torch.int32)
    graph = gk.Graph(edge_index, num_nodes)
    sample.neighbors(graph, seeds + 0, [3], edge_weight=weight)  # must leave no trace
    batch = sample.neighbors(graph, seeds, fanouts, replace, weight)

    assert torch.equal(batch.n_id[batch.edge_index], edge_index[:, batch.e_id])
    given = seeds.tolist()
    newcomers = [node for node in dict.fromkeys(edge_index[0, batch.e_id].tolist()) if node not in given]
    assert batch.n_id.tolist() == given + newcomers
    assert 3 not in batch.edge_index[0]  # the second copy of node 7
    usable = edge_index[1, weight > 0] if weighted else edge_index[1]
    degree = torch.bincount(usable, minlength=num_nodes)[batch.n_id]
    counts = torch.bincount(batch.edge_index[1], minlength=batch.num_nodes)
    assert torch.equal(batch.graph.in_degree(), counts)
    hops = zip([*fanouts, 0], degree.split(batch.num_sampled_nodes), counts.split(batch.num_sampled_nodes), strict=True)
    for (fanout, has, got), num_edges in zip(hops, [*batch.num_sampled_edges, 0], strict=True):
        assert torch.equal(got, has if fanout < 0 else fanout * (has > 0) if replace else has.clamp(max=fanout))
        assert got.sum() == num_edges
    if replace is not True:
        pairs = torch.stack([batch.edge_index[1], batch.e_id])[:, (counts <= degree)[batch.edge_index[1]]]
        assert pairs.unique(dim=1).shape == pairs.shape


@pytest.mark.parametrize("replace", [False, "if_fewer"])
@pytest.mark.parametrize("weights", [None, [1, 6, 0, 2, 2, 9], [1e-30, 3e-30, 1e30, 2e-30, 0, 4e-30]])
def test_sets_without_replacement(backend, draws, weights, replace):
    picks = picks_of_the_centre(6, draws, 3, replace=replace, edge_weight=weights and torch.tensor(weights))
    assert_follows(picks.sort().values, chance.sets_without_replacement(dict(enumerate(weights or [1] * 6)), 3))


@pytest.mark.parametrize(("replace", "fanout"), [(True, 2), ("if_fewer", 4)])
@pytest.mark.parametrize("weights", [None, [5, 1, 2]])
def test_sequences_with_replacement(backend, draws, weights, replace, fanout):
    picks = picks_of_the_centre(3, draws, fanout, replace=replace, edge_weight=weights and torch.tensor(weights))
    assert_follows(picks, chance.sequences_with_replacement(dict(enumerate(weights or [1] * 3)), fanout))


def test_nodes_choose_independently(backend, draws):
    pairs = picks_of_the_centre(5, draws, 1).view(-1, 2)
    assert_follows(pairs, dict.fromkeys(itertools.product(range(5), repeat=2), 1 / 25))


def test_a_large_fanout_on_a_hub(backend, draws):
    picks = picks_of_the_centre(300, draws // 100, 70)
    assert (picks.sort().values.diff() > 0).all()
    assert_follows(picks.view(-1, 1), {(edge,): 1 / 300 for edge in range(300)})


def test_edited_weights_are_noticed(backend):
    graph, weight = star(3), torch.tensor([1.0, 0, 0], dtype=torch.float64)
    prepared = sample.WeightedGraph(graph, weight)
    assert sample.neighbors(graph, [0], [1], edge_weight=weight).e_id.tolist() == [0]
    weight.data.copy_(weight.flip(0))
    assert sample.neighbors(graph, [0], [1], edge_weight=weight).e_id.tolist() == [2]
    assert sample.neighbors(pickle.loads(pickle.dumps(prepared)), [0], [1]).e_id.tolist() == [0]


def test_a_sparse_matrix_brings_its_weights(backend):
    matrix = torch.tensor([[0, 1e-20, 1], [0, 0, 0], [1, 0, 0]]).to_sparse_csr()
    assert sample.neighbors(matrix, [0], [1]).n_id.tolist() == [0, 2]


def test_layers_get_structure_that_is_already_built():
    batch = sample.neighbors(chance.skewed_edges(200, 900), torch.arange(20, 30), [3, 3])
    x, (source, target) = torch.randn(batch.num_nodes, 16), batch.edge_index.clone()
    batch.edge_index.fill_(10**6)  # the graphs do not depend on it
    expected = torch.zeros_like(x).index_add_(0, target, x[source])
    with mock.patch("gnnkernels.graph.structure.preparer") as preparer:
        preparer().sort_edges.side_effect = AssertionError
        for graph in (batch.graph, *batch.blocks):
            torch.testing.assert_close(gk.spmm(graph, x[: graph.num_src]), expected[: graph.num_dst])
    assert torch.equal(pickle.loads(pickle.dumps(batch.graph)).edge_index, torch.stack([source, target]))


def test_a_batch_outlasts_the_next_and_one_too_large_to_keep(monkeypatch):
    monkeypatch.setattr("gnnkernels.backends.numba.neighbors.MAX_KEPT", 50)
    graph = star(200)
    small, large, again = (sample.neighbors(graph, [7, 0], [fanout], generator=seeded()) for fanout in (3, -1, 3))
    assert large.e_id.tolist() == [*range(200)]
    assert torch.equal(small.n_id, again.n_id)
    assert torch.equal(small.n_id[small.edge_index[0]], small.e_id + 1)


def test_threads_share_a_graph():
    graph = gk.Graph(chance.skewed_edges(3000, 50_000))

    def n_id(seed):
        return sample.neighbors(graph, torch.arange(500), [9, 9], generator=seeded(seed)).n_id.tolist()

    with torch.inference_mode():
        expected = [n_id(seed) for seed in range(24)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(n_id, range(24))) == expected


def test_a_refused_batch_leaves_no_trace(backend):
    graph = star(3)
    with pytest.raises(ValueError, match="would hold 4294967296 seeds and edges"):
        sample.neighbors(graph, [0, 0], [2**31 - 1], replace=True)
    assert sample.neighbors(graph, [1, 0], [-1]).edge_index.tolist() == [[0, 2, 3], [1, 1, 1]]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"seeds": [4]}, IndexError, r"seeds holds 4, outside the range \[0, 4\)"),
        ({"seeds": [-1]}, IndexError, "seeds holds -1"),
        ({"seeds": [0.5]}, TypeError, "seeds must be int32 or int64"),
        ({"fanouts": [2, -2]}, ValueError, r"fanouts\[1\] must be between -1 and .* got -2"),
        ({"fanouts": 3}, TypeError, "fanouts must be a list"),
        ({"replace": "yes"}, ValueError, "got 'yes'"),
        ({"edge_weight": torch.tensor([1, -1.0, 1])}, ValueError, r"edge_weight\[1\] is -1.0"),
        ({"edge_weight": torch.tensor([1, 1, torch.nan])}, ValueError, r"edge_weight\[2\] is nan"),
        ({"edge_weight": torch.ones(4)}, ValueError, r"shape \[3\], got \[4\]"),
        ({"graph": gk.Graph(torch.tensor([[0], [1]]), (2, 3))}, ValueError, "2 sources and 3 targets"),
        ({"graph": [[0], [1]]}, TypeError, "got list"),
        ({"generator": 7}, TypeError, "got 7"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=message):
        sample.neighbors(**{"graph": star(3), "seeds": [0], "fanouts": [2]} | change)


def test_a_named_back_end_without_samplers_raises():
    with gk.backend("reference"), pytest.raises(RuntimeError, match="reference back end cannot sample"):
        sample.neighbors(star(3), [0], [2])
