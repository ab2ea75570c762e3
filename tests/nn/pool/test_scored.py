import copy
import functools
import pickle

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric import nn as pyg

import gnnkernels as gk
from gnnkernels.nn import pool
from tests import oracle
from tests.pooling import assert_same, compiled, seeded_pair

NAMES = ["TopKPooling", "SAGPooling"]
BATCH = torch.tensor([3, 0, 0, 3, 1, 3, 0, 0, 3, 3, 0, 0])  # unsorted, with a graph of one node and one of none


def inputs(nodes=12, edges=60):
    return oracle.random_edges(nodes, nodes, edges), torch.randn(nodes, 4).double(), torch.randn(edges, 2).double()


def both(name, **options):
    return seeded_pair(lambda cls: cls(4, **options), getattr(pool, name), getattr(pyg, name))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("batch", [None, BATCH])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ratio": 0.3, "multiplier": 2.5},
        {"ratio": 2, "nonlinearity": "Log_Sigmoid"},
        {"ratio": 1.0, "nonlinearity": torch.sigmoid},
        {"ratio": 50, "nonlinearity": "prelu"},
        {"nonlinearity": "relu"},  # ties
        {"nonlinearity": "swish"},
        {"min_score": 0.1, "ratio": None},
        {"min_score": 0.999, "multiplier": 3},
    ],
)
def test_matches_pyg(name, batch, options):
    ours, theirs = both(name, **options)
    edge_index, x, edge_attr = inputs()
    assert_same(lambda layer, x, edge_attr: layer(x, edge_index, edge_attr, batch), ours, theirs, x, edge_attr)
    wide = torch.randn(12, 7).double()
    assert_same(lambda layer, x, attn: layer(x, edge_index, batch=batch, attn=attn), ours, theirs, wide, x)


@pytest.mark.parametrize(
    ("gnn", "options"), [("GCNConv", {}), ("GATConv", {"heads": 2}), ("SAGEConv", {"aggr": "max"})]
)
def test_any_layer_may_score(gnn, options):
    ours = pool.SAGPooling(4, GNN=getattr(gk.nn, gnn), **options).double()
    theirs = pyg.SAGPooling(4, GNN=getattr(pyg, gnn), **options).double()
    ours.load_state_dict(theirs.state_dict())
    assert repr(ours) == repr(theirs)
    edge_index, x, _ = inputs()
    assert_same(lambda layer, x: layer(x, edge_index, batch=BATCH), ours, theirs, x)


def test_a_lazy_scoring_layer_loads_a_checkpoint():
    ours, theirs, (edge_index, x, _) = pool.SAGPooling(-1).double(), pyg.SAGPooling(4).double(), inputs()
    ours.load_state_dict(theirs.state_dict())
    assert_same(lambda layer, x: layer(x, edge_index), ours, theirs, x)


def test_attn_may_be_one_number_for_each_node():
    edge_index, x, _ = inputs()
    assert_same(lambda layer, x, attn: layer(x, edge_index, attn=attn), *both("TopKPooling"), x, x[:, 0])


@pytest.mark.parametrize("batch", [None, torch.zeros(300, dtype=torch.int64)])
def test_the_quota_rounds_as_in_pyg_except_in_half_precision(batch):
    x, no_edges = torch.randn(300, 1), torch.zeros(2, 0, dtype=torch.int64)
    for ratio in (0.07, 0.1, 0.55):  # their products with 300 land on or beside an integer, depending on the dtype
        kept = [len(package.TopKPooling(1, ratio)(x, no_edges, batch=batch)[0]) for package in (pool, pyg)]
        assert kept[0] == kept[1]
    assert len(pool.TopKPooling(1, 0.99).bfloat16()(x.bfloat16(), no_edges, batch=batch)[0]) == 297


@pytest.mark.parametrize("name", NAMES)
def test_every_form_of_graph_and_batch(name):
    layer, (edge_index, x, _) = getattr(pool, name)(4).double(), inputs()
    edge_index = edge_index.flip(0).unique(dim=1).flip(0)  # in the order of a matrix's entries
    ones = torch.ones(edge_index.shape[1]).double()
    expected = layer(x, edge_index, ones, BATCH)
    matrix = torch.sparse_coo_tensor(edge_index.flip(0), ones, (12, 12)).to_sparse_csr()
    for same in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        torch.testing.assert_close(same(x, gk.Graph(edge_index, 12), ones, gk.Index(BATCH)), expected)
    torch.testing.assert_close(layer(x, edge_index.int(), ones, BATCH), expected)
    torch.testing.assert_close(layer(x, EdgeIndex(edge_index.contiguous()), ones, BATCH), expected)
    torch.testing.assert_close(layer(x, matrix, None, BATCH), expected)


@pytest.mark.parametrize("options", [{}, {"min_score": 0.1}])
@pytest.mark.parametrize("batch", [None, BATCH[:0]])
def test_no_nodes(options, batch):
    results = pool.TopKPooling(4, **options)(torch.zeros(0, 4), torch.zeros(2, 0, dtype=torch.int64), batch=batch)
    assert (results[0].shape, results[1].shape, results[3].shape) == ((0, 4), (2, 0), (0,))


@pytest.mark.parametrize(
    ("name", "options", "batched"),
    [("TopKPooling", {}, False), ("TopKPooling", {"min_score": 0.2}, True), ("SAGPooling", {}, True)],
)
def test_compiled_once_for_all_sizes(name, options, batched):
    layer = getattr(pool, name)(4, **options).double()
    traced = compiled(copy.deepcopy(layer))
    with torch._dynamo.config.patch(recompile_limit=1):
        for nodes in (12, 17):
            edge_index, x, edge_attr = inputs(nodes, 5 * nodes)
            batch = torch.randint(3, (nodes,)) if batched else None
            call = functools.partial(lambda e, b, layer, x, attr: layer(x, e, attr, b), edge_index, batch)
            assert_same(call, traced, layer, x, edge_attr)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ratio": None}, "got None"),
        ({"ratio": -0.5}, "got -0.5"),
        ({"in_channels": -1}, "got -1"),
        ({"nonlinearity": "tan"}, "got 'tan'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        pool.TopKPooling(**{"in_channels": 4} | options)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": torch.ones(3, 5)}, ValueError, r"4 channels, got shape \[3, 5\]"),
        ({"x": torch.ones(2, 3, 4)}, ValueError, r"got \[2, 3, 4\]"),
        ({"attn": torch.ones(2, 4)}, ValueError, r"got \[2, 4\]"),
        ({"batch": BATCH}, ValueError, "batch has length 12 but there are 3 nodes"),
        ({"edge_attr": torch.ones(2)}, ValueError, "2 rows but there are 1 edges"),
        ({"edge_index": torch.tensor([[0], [3]])}, IndexError, "holds 3"),
        ({"edge_index": torch.eye(3).to_sparse(), "edge_attr": torch.ones(3)}, ValueError, "sparse matrix's values"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        pool.TopKPooling(4)(**{"x": torch.ones(3, 4), "edge_index": torch.tensor([[0], [1]])} | arguments)
