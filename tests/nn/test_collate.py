import collections
import pickle
from types import SimpleNamespace

import pytest
import torch
from torch.utils.data import DataLoader
from torch_geometric import EdgeIndex
from torch_geometric import data as pyg

from gnnkernels.nn.collate import Batch, collate
from tests import oracle

SIZES = [(3, 5), (1, 0), (0, 0), (4, 6)]


def fields(nodes, edges):
    return {
        "x": torch.randn(nodes, 2),
        "edge_index": oracle.random_edges(max(nodes, 1), max(nodes, 1), edges),
        "edge_attr": torch.randn(edges, 3),
        "y": torch.tensor([nodes]),
        "face": torch.zeros(3, min(nodes, 2), dtype=torch.int32),
        "root_index": nodes // 2,
        "part_batch": torch.arange(nodes + 1) // 2,
        "energy": torch.randn(()),
        "weight": 0.5 * edges,
        "name": f"graph of {nodes}",
        "nested": {"pair_index": torch.zeros(2, edges, dtype=torch.int64), "value": torch.randn(nodes)},
        "levels": [torch.randn(nodes), torch.randn(2)],
    }


def assert_equal(ours, graphs):
    theirs = pyg.Batch.from_data_list(graphs)
    assert set(vars(ours)) == set(theirs.keys()) - {"num_nodes"}
    for key, value in vars(ours).items():
        if key == "name":
            assert value == theirs.name
        else:
            torch.testing.assert_close(value, theirs[key], rtol=0, atol=0)
    assert (ours.num_graphs, ours.num_nodes, ours.num_edges) == (theirs.num_graphs, theirs.num_nodes, theirs.num_edges)


@pytest.mark.parametrize("form", [pyg.Data, dict, SimpleNamespace, collections.namedtuple("Record", fields(1, 1))])
@pytest.mark.parametrize("sizes", [SIZES, SIZES[:1]])
def test_matches_pyg_and_changes_no_input(form, sizes):
    records = [fields(*size) for size in sizes]
    ours = collate(form(**record) for record in records)
    assert_equal(ours, [pyg.Data(**record) for record in records])


@pytest.mark.parametrize("known", [{"num_nodes": 5}, {"pos": torch.ones(5, 2)}, {"node_label": torch.ones(5)}])
def test_nodes_are_counted_without_features(known):
    graphs = [pyg.Data(edge_index=torch.tensor([[0], [1]]), **known)] * 2
    batch = collate(graphs)
    assert_equal(batch, graphs)
    assert batch.x is None


def test_an_edge_index_subclass_becomes_a_tensor():
    graph = pyg.Data(torch.ones(2, 1), EdgeIndex([[0], [1]], sparse_size=(2, 2)))
    edge_index = collate([graph, graph]).edge_index
    assert (type(edge_index), edge_index.tolist()) == (torch.Tensor, [[0, 2], [1, 3]])


class Bipartite(pyg.Data):
    def __inc__(self, key, value, *args):
        return torch.tensor([[len(self.x)], [7]]) if key == "edge_index" else super().__inc__(key, value, *args)

    def __cat_dim__(self, key, value, *args):
        return None if key == "y" else super().__cat_dim__(key, value, *args)


def test_a_subclass_keeps_its_own_rules():
    graphs = [Bipartite(**fields(*size)) for size in SIZES]
    assert_equal(collate(graphs), graphs)


def test_as_a_collate_fn():
    graphs = [pyg.Data(**fields(*size)) for size in SIZES]
    first, second = DataLoader(graphs, batch_size=3, collate_fn=collate)
    assert_equal(pickle.loads(pickle.dumps(first)), graphs[:3])  # as from a worker
    assert_equal(second, graphs[3:])
    assert first.to("meta") is first
    assert all(each.is_meta for each in (first.x, first.ptr, first.nested["value"], first.levels[1]))
    assert first.num_graphs == 3


def test_a_batch_made_by_hand():
    batch = Batch(x=torch.ones(3, 2), batch=torch.tensor([0, 0, 4]), y=None, name="a")
    assert (batch.num_graphs, repr(batch)) == (5, "Batch(x=[3, 2], batch=[3], name=str)")
    alone = Batch(x=torch.ones(3, 2))
    assert (alone.num_graphs, alone.num_nodes, alone.num_edges) == (1, 3, 0)


X = torch.ones(2, 2)


@pytest.mark.parametrize(
    ("graphs", "error", "message"),
    [
        ([], ValueError, "at least one graph"),
        ([X], TypeError, "got Tensor"),
        ([(X, X)], TypeError, "got tuple"),
        ([pyg.HeteroData()], TypeError, "got HeteroData"),
        ([{"x": X, "y": 1}, {"x": X}], ValueError, "graph 1 has no 'y'"),
        ([{"x": X}, {"x": torch.ones(2, 3)}], ValueError, "cannot join the graphs' 'x'"),
        ([{"edge_index": X.long()}], ValueError, "give it x or num_nodes"),
        ([{"x": X, "adj": X.to_sparse()}], TypeError, "'adj' is torch.sparse_coo"),
    ],
)
def test_errors(graphs, error, message):
    with pytest.raises(error, match=message):
        collate(graphs)
