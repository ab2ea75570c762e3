import pytest
import torch
from torch_geometric import nn as pyg

import gnnkernels as gk
from tests.nn.twins import assert_same, assert_twins_agree, edges, features, mlp, twins


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize(
    "options",
    [{}, {"eps": 0.4, "train_eps": True}, {"edge_dim": 2}, {"aggr": "mean"}, {"flow": "target_to_source"}],
    ids=str,
)
def test_matches_pyg(options, batch):
    edge_index = edges()
    edge_attr = features(edge_index.shape[1], options.get("edge_dim", 5))
    assert_twins_agree(*twins("GINEConv", mlp(5, 3), **options), features(*batch, 9, 5), edge_index, edge_attr)


def test_bipartite_and_sparse():
    ours, theirs = twins("GINEConv", pyg.MLP([5, 3]), edge_dim=2, aggr=pyg.SoftmaxAggregation())
    matrix = features(6, 9).relu().to_sparse()
    x, edge_index, edge_attr = (features(9, 5), features(6, 5)), matrix.indices().flip(0), features(matrix._nnz(), 2)
    assert_twins_agree(ours, theirs, x, edge_index, edge_attr)
    assert_twins_agree(ours, theirs, (x[0], None), edge_index, edge_attr, (9, 6))
    assert_same(ours(x, matrix, edge_attr), theirs(x, edge_index, edge_attr))


def test_bad_input_is_named():
    layer, x, edge_index = gk.nn.GINEConv(mlp(5, 3)), torch.randn(9, 5), edges()[:, :4]
    with pytest.raises(TypeError, match="edge_attr must be a dense tensor, got NoneType"):
        layer(x, edge_index)
    for shape in [(4, 2), (1, 5), (5,)]:
        with pytest.raises(ValueError, match="each of 4 edges, and 5 channels"):
            layer(x, edge_index, torch.zeros(shape))
    with pytest.raises(ValueError, match="got Tanh"):
        gk.nn.GINEConv(torch.nn.Tanh(), edge_dim=2)
