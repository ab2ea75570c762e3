from types import SimpleNamespace

import pytest
import torch
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.transforms import Cartesian

import gnnkernels as gk
from gnnkernels.nn import pool
from gnnkernels.nn.collate import Batch
from tests import oracle
from tests.pooling import assert_same, compiled

CLUSTER = torch.tensor([2, 0, 2, 0, 0, 7, 4, 4, 7])  # with gaps, and within 4 for each graph
BATCH = torch.tensor([0, 0, 0, 0, 0, 1, 1, 1, 1])
KEYS = ("x", "edge_index", "edge_attr", "pos", "batch")


def unpacked(data):
    return tuple(getattr(data, key) for key in KEYS)


def features():
    return torch.randn(9, 3).double(), torch.randn(40, 2).double(), torch.randn(9, 2).double()


@pytest.mark.parametrize("name", ["avg_pool_x", "max_pool_x"])
@pytest.mark.parametrize(
    ("cluster", "options"),
    [(CLUSTER, {}), (CLUSTER * 10**12 - 5, {}), (CLUSTER, {"size": 4}), (CLUSTER, {"size": 4, "batch_size": 3})],
)
def test_features_match_pyg(name, cluster, options):
    ours, theirs = getattr(pool, name), getattr(pyg, name)
    assert_same(lambda pool, x: pool(cluster, x, BATCH, **options), ours, theirs, features()[0])


@pytest.mark.parametrize("name", ["avg_pool", "max_pool"])
@pytest.mark.parametrize("absent", [(), ("x", "batch"), ("edge_attr", "pos")])
@pytest.mark.parametrize("cluster", [CLUSTER, torch.zeros_like(CLUSTER)])
def test_graphs_match_pyg(name, absent, cluster):
    edge_index = oracle.random_edges(9, 9, 40)

    def call(pool, x, edge_attr, pos):
        given = zip(KEYS, (x, edge_index, edge_attr, pos, BATCH), strict=True)
        return unpacked(pool(cluster, Data(**{key: value for key, value in given if key not in absent})))

    assert_same(call, getattr(pool, name), getattr(pyg, name), *features())


def test_pygs_data_stays_pygs_so_its_transforms_work():
    x, _, pos = features()
    data = Data(x, oracle.random_edges(9, 9, 40), pos=pos, batch=BATCH)
    ours, theirs = (package.max_pool(CLUSTER, data, Cartesian()) for package in (pool, pyg))
    assert type(ours) is type(theirs)
    torch.testing.assert_close(ours.to_dict(), theirs.to_dict())


@pytest.mark.parametrize("form", [SimpleNamespace, dict, Batch])
def test_other_containers_and_prepared_structure(form):
    x, edge_index = features()[0], oracle.random_edges(9, 9, 40)
    ours = pool.avg_pool(gk.Index(CLUSTER), form(x=x, edge_index=gk.Graph(edge_index, 9), batch=gk.Index(BATCH)))
    assert (type(ours), ours.num_graphs) == (Batch, 2)
    torch.testing.assert_close(unpacked(ours), unpacked(pyg.avg_pool(CLUSTER, Data(x, edge_index, batch=BATCH))))


def test_compiled():
    def model(x, edge_attr, edge_index, cluster, batch):
        graph = pool.max_pool(cluster, Batch(x=x, edge_index=edge_index, edge_attr=edge_attr, batch=batch))
        return *unpacked(graph), *pool.avg_pool_x(cluster, x, batch, size=4)

    indices = oracle.random_edges(9, 9, 40), CLUSTER, BATCH
    assert_same(lambda model, *inputs: model(*inputs, *indices), compiled(model), model, *features()[:2])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: pool.avg_pool_x(CLUSTER[:5], x, BATCH), ValueError, "cluster has length 5 but there are 9 nodes"),
        (lambda x: pool.avg_pool_x(CLUSTER, x, BATCH[:5]), ValueError, "batch has length 5"),
        (lambda x: pool.avg_pool_x(CLUSTER.float(), x, BATCH), TypeError, "cluster must be int32 or int64"),
        (lambda x: pool.max_pool_x(CLUSTER, x, BATCH, size=3), IndexError, r"holds 7, outside the range \[0, 6\)"),
        (lambda x: pool.max_pool(CLUSTER, Batch(pos=x[:4])), ValueError, "there are 4 nodes"),
        (lambda x: pool.max_pool(CLUSTER, Batch(edge_index=torch.tensor([[0], [9]]))), IndexError, "holds 9"),
        (lambda x: pool.max_pool(CLUSTER, x), TypeError, "got a Tensor"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.ones(9, 3))
