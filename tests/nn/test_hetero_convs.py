import pytest
import torch
from torch_geometric import nn as pyg

import gnnkernels as gk
from tests.nn.twins import assert_same, assert_twins_agree, edges, features, randomise, twins

CITES, WRITES, READS, BY = ("p", "cites.v2", "p"), ("a", "writes", "p"), ("a", "reads", "p"), ("p", "by", "a")
HAN_TYPES = ["p", "a", "venue"], [("p", "cites", "p"), WRITES, BY]
COUNTS = {"p": 9, "a": 6, "venue": 2}


def graphs(edge_types):
    return {key: edges(COUNTS[key[0]], COUNTS[key[2]]) for key in edge_types}


@pytest.mark.parametrize(
    ("channels", "options"),
    [(5, {}), ({"p": 5, "a": 3, "venue": 2}, {"heads": 2, "negative_slope": 0.5}), (5, {"heads": 3, "dropout": 0.5})],
)
def test_han_matches_pyg(channels, options):
    ours, theirs = twins("HANConv", channels, 6, HAN_TYPES, **options)
    x, edge_index = {kind: features(n, ours.in_channels[kind]) for kind, n in COUNTS.items()}, graphs(HAN_TYPES[1])
    assert torch.equal(ours(x, edge_index)["p"], ours(x, edge_index)["p"]) == ("dropout" not in options)
    assert_twins_agree(ours.eval(), theirs.eval(), x, edge_index)
    assert_twins_agree(ours, theirs, x, edge_index, return_semantic_attention_weights=True)


def test_han_lazy_sparse_and_empty():
    ours, (_, theirs) = gk.nn.HANConv(-1, 6, HAN_TYPES, 2).double(), twins("HANConv", 5, 6, HAN_TYPES, 2)
    ours.load_state_dict(theirs.state_dict())
    x, matrix = {"p": features(9, 5).relu(), "a": features(6, 5)}, features(9, 6).relu().to_sparse()
    expected = theirs(x, {WRITES: matrix.indices().flip(0)})
    assert_same(ours(x | {"p": x["p"].to_sparse_csr()}, {WRITES: matrix}), expected)
    inputs = x | {"a": features(0, 5)}, {BY: edges()[:, :0], WRITES: edges()[:, :0]}, True
    assert_same(ours(*inputs), theirs(*inputs))


def test_han_names_bad_input():
    layer, x = gk.nn.HANConv(5, 6, HAN_TYPES), {"p": torch.zeros(9, 5)}
    for inputs, message in [
        ((x, graphs([READS])), "'reads'"),
        ((x, graphs([WRITES])), "features at both ends"),
        (({"z": x["p"]}, {}), "'z'"),
    ]:
        with pytest.raises(ValueError, match=message):
            layer(*inputs)
    with pytest.raises(ValueError, match="got 4 and 6"):
        gk.nn.HANConv(5, 6, HAN_TYPES, heads=4)
    with pytest.raises(ValueError, match="target_to_source"):
        gk.nn.HANConv(5, 6, HAN_TYPES, flow="target_to_source")


def hetero(module, aggr="sum"):
    convs = {
        CITES: module.GCNConv(5, 4),
        WRITES: module.SAGEConv((3, 5), 4),
        READS: module.GraphConv((3, 5), 4),
        BY: module.GATConv((5, 3), 4, add_self_loops=False),
    }
    return module.HeteroConv(convs, aggr).double()


@pytest.mark.parametrize("aggr", ["sum", "mean", "min", "max", "cat", None])
def test_hetero_conv_matches_pyg(aggr):
    ours, theirs = hetero(gk.nn, aggr), randomise(hetero(pyg, aggr))
    ours.load_state_dict(theirs.state_dict())
    assert (repr(ours), ours.convs.keys()) == (repr(theirs), theirs.convs.keys())
    x, edge_index = {"p": features(9, 5), "a": features(6, 3)}, graphs([CITES, WRITES, READS, BY])
    weight = {READS: features(edge_index[READS].shape[1])}
    assert_twins_agree(ours, theirs, x, edge_index, edge_weight_dict=weight)
    assert_twins_agree(ours, theirs, x_dict=x, edge_index_dict={WRITES: edge_index[WRITES]})


def test_hetero_conv_resets_its_layers_and_names_bad_input():
    layer = randomise(hetero(gk.nn))
    layer.reset_parameters()
    assert not layer.convs[CITES].bias.any()
    with pytest.raises(ValueError, match="'edge_weight'"):
        layer({}, edge_weight={})
    with pytest.raises(ValueError, match="add_self_loops=False"):
        gk.nn.HeteroConv({WRITES: gk.nn.GATConv(2, 2)})
    with pytest.raises(ValueError, match="'median'"):
        gk.nn.HeteroConv({}, "median")
    with pytest.warns(UserWarning, match=r"\['a'\]"):
        gk.nn.HeteroConv({WRITES: gk.nn.SAGEConv(2, 2)})
