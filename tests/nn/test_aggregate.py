import pytest
import torch

import gnnkernels as gk
from tests import oracle
from tests.nn.twins import assert_same, edges, features, twins


@pytest.mark.parametrize("aggr", ["sum", "mean", "max", "min", "var"])
def test_reduces_weighted_neighbours(aggr):
    edge_index = edges(9, 6)
    for layer, graph, size in [
        (gk.nn.Aggregate(aggr), edge_index, (9, 6)),
        (gk.nn.Aggregate(aggr), gk.Graph(edge_index, (9, 6)), None),
        (gk.nn.Aggregate(aggr, flow="target_to_source"), edge_index.flip(0), (9, 6)),
    ]:
        oracle.assert_matches(
            lambda x, weight, layer=layer, graph=graph, size=size: layer(x, graph, weight, size),
            lambda x, weight: oracle.spmm(edge_index, x, weight, 6, aggr),
            features(9, 5),
            features(edge_index.shape[1]),
        )


def test_a_variance_survives_a_large_mean():
    x, edge_index = torch.tensor([[10_000.0], [10_001]]), torch.tensor([[0, 1], [0, 0]])
    assert gk.nn.Aggregate(["var", "std"])(x, edge_index).tolist() == [[0.25, 0.5], [0, 0]]


def test_aggregate_and_combine_make_sage_and_gcn():
    x, edge_index = features(9, 5), edges()
    (_, sage), combine = twins("SAGEConv", 5, 3, ["mean", "max"]), gk.nn.Combine((10, 5), 3).double()
    combine.load_state_dict(dict(zip(combine.state_dict(), sage.state_dict().values(), strict=True)))
    assert_same(combine(gk.nn.Aggregate(["mean", "max"])(x, edge_index), x), sage(x, edge_index))

    (_, gcn), combine = twins("GCNConv", 5, 3), gk.nn.Combine(-1, 3, root_weight=False).double()
    combine.load_state_dict({"lin.weight": gcn.lin.weight, "lin.bias": gcn.bias})
    assert_same(combine(gk.nn.Aggregate(normalize=True)(x, edge_index)), gcn(x, edge_index))
    combine.reset_parameters()
    assert not torch.equal(combine.lin.weight, gcn.lin.weight)


def test_bad_input_is_named():
    x = torch.zeros(9, 5)
    with pytest.raises(ValueError, match="root_weight=False"):
        gk.nn.Combine(5, 3, root_weight=False)(x, x)
    with pytest.raises(ValueError, match=r"\[9, 3\] but the nodes' own has \[1, 3\]"):
        gk.nn.Combine(5, 3)(x, x[:1])
    with pytest.raises(ValueError, match="square graph"):
        gk.nn.Aggregate(normalize=True)((x, x), edges())
    with pytest.raises(ValueError, match="only while normalising"):
        gk.nn.Aggregate(add_self_loops=True)
