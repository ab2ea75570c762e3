"""What every convolution on one type of node must do. Options of single layers are tested in their own files."""

import copy
import inspect

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric import nn as pyg

import gnnkernels as gk
from tests.nn.twins import assert_same, assert_twins_agree, edges, features, mlp, results, twins

# Each takes 5 channels. Those with weights come twice, to aggregate on either side of them.
LAYERS = [
    *((name, (5, width)) for name in ("GCNConv", "SAGEConv", "GraphConv") for width in (3, 7)),
    *((name, (5, width, 3)) for name in ("ChebConv", "SGConv") for width in (3, 7)),
    ("GINConv", (mlp(5, 3), 0.3, True)),
    ("APPNP", (3, 0.2)),
    ("LGConv", ()),
]
WEIGHTED = [layer for layer in LAYERS if layer[0] not in ("SAGEConv", "GINConv")]
PAIRED = [layer for layer in LAYERS if layer[0] in ("SAGEConv", "GraphConv", "GINConv")]
LAZY = [layer for layer in LAYERS if layer[1][:1] == (5,)]
REVERSED = {"flow": "target_to_source"}


def each(layers):
    return pytest.mark.parametrize(("name", "args"), layers, ids=[name for name, _ in layers])


@pytest.mark.parametrize("name", [*dict(LAYERS), "GINEConv", "RGCNConv", "HANConv", "HeteroConv"])
@pytest.mark.parametrize("method", ["__init__", "forward"])
def test_signature_is_pygs(name, method):
    def arguments(module):
        parameters = inspect.signature(getattr(getattr(module, name), method)).parameters.values()
        return [(parameter.name, parameter.default) for parameter in parameters]

    assert arguments(gk.nn) == arguments(pyg)


@each(LAYERS)
@pytest.mark.parametrize(
    ("shape", "options"),
    [((9, 5), {}), ((9, 5), REVERSED), ((2, 9, 5), {}), ((2, 3, 9, 5), REVERSED), ((9, 5), {"node_dim": 0})],
)
def test_matches_pyg(name, args, shape, options):
    assert_twins_agree(*twins(name, *args, **options), features(*shape), edges())


@each(WEIGHTED)
@pytest.mark.parametrize(("shape", "options"), [((9, 5), {}), ((2, 9, 5), REVERSED)])
def test_edge_weights(name, args, shape, options):
    edge_index = edges()
    assert_twins_agree(
        *twins(name, *args, **options), features(*shape), edge_index, features(edge_index.shape[1]).exp()
    )


@each([layer for layer in LAYERS if layer[0] != "ChebConv"])
@pytest.mark.parametrize("aggr", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize("options", [{}, REVERSED])
def test_reductions(name, args, aggr, options):
    assert_twins_agree(*twins(name, *args, aggr=aggr, **options), features(9, 5), edges())


@each(LAYERS)
def test_nodes_along_another_dimension(name, args):
    (usual, _), (ours, _) = twins(name, *args), twins(name, *args, node_dim=0)
    x, edge_index = features(9, 2, 5), edges()
    assert_same(ours(x, edge_index), usual(x.transpose(0, 1), edge_index).transpose(0, 1))


@each(LAYERS)
@pytest.mark.parametrize("options", [{}, REVERSED])
def test_every_form_of_graph_and_of_features(name, args, options):
    (ours, _), x, edge_index = twins(name, *args, **options), features(9, 5).relu(), edges().unique(dim=1).contiguous()
    matrix = torch.sparse_coo_tensor(edge_index.flip(0), torch.ones(edge_index.shape[1]), (9, 9)).coalesce()
    expected = results(ours, x, edge_index)
    wrapped = EdgeIndex(edge_index), EdgeIndex(edge_index, sparse_size=(9, 9)).sort_by("col")[0]
    for graph in (gk.Graph(edge_index, 9), edge_index.int(), *wrapped, matrix, matrix.to_sparse_csr()):
        assert_same(results(ours, x, graph), expected)
    if list(ours.parameters()):
        out, gradients = results(ours, x.to_sparse_csr(), edge_index)
        assert_same((out, gradients), (expected[0], expected[1][1:]))
    else:
        assert_same(ours(x.to_sparse_csr(), edge_index), expected[0])


@each([layer for layer in LAYERS if layer[0] != "ChebConv"])
def test_values_of_a_sparse_matrix_act_as_in_pyg(name, args):
    matrix = (features(9, 9).relu() * (1 - torch.eye(9))).to_sparse_csr()
    assert_twins_agree(*twins(name, *args), features(9, 5), matrix)


@each(LAYERS)
def test_no_edges_and_no_nodes(name, args):
    ours, theirs = twins(name, *args)
    assert_twins_agree(ours, theirs, features(4, 5), edges()[:, :0])
    assert ours(features(0, 5), edges()[:, :0]).shape[0] == 0


@each(PAIRED)
@pytest.mark.parametrize("batch", [(), (2,)])
def test_bipartite(name, args, batch):
    ours, theirs = twins(name, *args)
    x_src, x_dst, edge_index = features(*batch, 9, 5), features(*batch, 6, 5), edges(9, 6)
    assert_twins_agree(ours, theirs, (x_src, x_dst), edge_index)
    assert_twins_agree(ours, theirs, (x_src, x_dst), edge_index, size=(None, 6))
    assert_twins_agree(ours, theirs, (x_src, None), edge_index, size=(9, 6))
    assert_twins_agree(ours, theirs, (x_src, None), EdgeIndex(edge_index, sparse_size=(9, 6)))
    assert_same(ours((x_src, None), gk.Graph(edge_index, (9, 6))), theirs((x_src, None), edge_index, size=(9, 6)))
    against = twins(name, *args, **REVERSED)
    assert_twins_agree(*against, (x_src, x_src.sin()), edge_index)
    assert_same(against[0]((x_src, x_dst), edge_index.flip(0)), theirs((x_src, x_dst), edge_index))


def test_gin_takes_integer_features():
    assert_twins_agree(*twins("GINConv", mlp(5, 3), 0.3, True), torch.randint(3, (9, 5)), edges())


@each(LAZY)
def test_lazy_sizes(name, args):
    first = getattr(gk.nn, name)(-1, *args[1:]).double()
    second, (_, theirs), x, edge_index = copy.deepcopy(first), twins(name, *args), features(9, 5), edges()
    assert repr(first) == repr(getattr(pyg, name)(-1, *args[1:]))
    second.load_state_dict(theirs.state_dict())
    assert_twins_agree(second, theirs, x, edge_index)
    out = first(x, edge_index)
    theirs.load_state_dict(first.state_dict())
    assert_same(out, theirs(x, edge_index))


@each(LAYERS)
def test_reset_parameters_is_pygs(name, args):
    ours, theirs = twins(name, *args)
    for layer in (ours, theirs):
        torch.manual_seed(5)
        layer.reset_parameters()
    assert_same(ours.state_dict(), theirs.state_dict())


@each(LAYERS)
def test_nothing_holds_a_row_of_features_per_edge(name, args):
    (ours, _), graph, sizes = twins(name, *args), gk.Graph(torch.randint(9, (2, 400)), 9), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
        ours(features(9, 5).requires_grad_(), graph)
    assert max(sizes) == 2 * 400  # the edges themselves


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv", "TransformerConv"])
def test_attention_layers_take_an_edge_index_object(name):
    layer, x, edge_index = getattr(gk.nn, name)(5, 3).double(), features(9, 5), edges()
    assert_same(results(layer, x, EdgeIndex(edge_index)), results(layer, x, edge_index))


def test_ops_take_pygs_index_objects():
    x, edge_index = features(9, 5), edges(9, 6)
    wrapped, expected = EdgeIndex(edge_index, sparse_size=(9, 6)), gk.spmm(gk.Graph(edge_index, (9, 6)), x)
    assert_same(gk.spmm(wrapped, x), expected)
    assert_same(gk.scatter(gk.gather(x, wrapped[0]), wrapped[1], dim_size=6), expected)
    assert_same(gk.spmm(gk.Graph(wrapped, (9, 6)), x), expected)
    with pytest.raises(ValueError, match="8 rows but the graph has 9"):
        gk.spmm(wrapped, x[:8])


X, EDGES = torch.zeros(3, 2), torch.tensor([[0, 1], [1, 2]])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gk.nn.SAGEConv(2, 2, aggr="median"), ValueError, "aggr must be one of .*'median'"),
        (lambda: gk.nn.SAGEConv(2, 2, aggr=None), ValueError, "aggr must be one of .*None"),
        (lambda: gk.nn.SAGEConv(2, 2, aggr=[]), ValueError, "one or more"),
        (lambda: gk.nn.SAGEConv(2, 2, aggr_kwargs={"t": 1}), ValueError, "takes no aggr_kwargs"),
        (lambda: gk.nn.SAGEConv(2, 2, aggr=["max"], aggr_kwargs={"mode": "attn"}), ValueError, "'attn'"),
        (lambda: gk.nn.SAGEConv(-1, 2, aggr="lstm"), ValueError, "needs known in_channels"),
        (lambda: gk.nn.SAGEConv(-1, 2, project=True), ValueError, "got -1"),
        (lambda: gk.nn.SAGEConv(2, 2, flow="up"), ValueError, "'up'"),
        (lambda: gk.nn.SAGEConv(2, 2, heads=2), TypeError, "heads"),
        (lambda: gk.nn.ChebConv(2, 2, 2, aggr="max"), ValueError, "ChebConv's aggr must be one of add, sum"),
        (lambda: gk.nn.ChebConv(2, 2, 0), ValueError, "got 0"),
        (lambda: gk.nn.SGConv(2, 2, -1), ValueError, "got -1"),
        (lambda: gk.nn.APPNP(2, 0.1, dropout=2), ValueError, "got 2 and 2"),
        (lambda: gk.nn.SAGEConv(2, 2)(X[0], EDGES), ValueError, r"got shape \[2\]"),
        (lambda: gk.nn.SAGEConv(2, 2, node_dim=-1)(X, EDGES), ValueError, "dimension -1"),
        (lambda: gk.nn.SAGEConv(2, 2)((X, X, X), EDGES), TypeError, "a tensor or a pair"),
        (lambda: gk.nn.SAGEConv(2, 2)((None, X), EDGES), TypeError, "NoneType"),
        (lambda: gk.nn.SAGEConv(2, 2)((X, X[None]), EDGES), ValueError, "one batch shape"),
        (lambda: gk.nn.SAGEConv(2, 2)(X, EDGES, (3, 4)), ValueError, r"size is \(3, 4\)"),
        (lambda: gk.nn.SAGEConv(2, 2)((X, None), gk.Graph(EDGES), (3, 4)), ValueError, "4 target nodes"),
        (lambda: gk.nn.SAGEConv(2, 2)((X, X[:2]), EDGES), IndexError, "holds 2"),
        (lambda: gk.nn.SAGEConv(2, 2)(X.long(), EDGES), TypeError, "int64"),
        (lambda: gk.nn.SAGEConv(3, 2)(X, EDGES), ValueError, "must have 3 channels"),
        (lambda: gk.nn.GINConv(abs)((X, X[:, :1]), EDGES), ValueError, "must agree"),
        (lambda: gk.nn.GraphConv(2, 2)(X, EDGES, X[:2]), ValueError, "one number per edge"),
        (lambda: gk.nn.LGConv()((X, X), EDGES), TypeError, "LGConv needs a tensor as x here, got tuple"),
        (lambda: gk.nn.LGConv()(X, gk.Graph(EDGES, (3, 4))), ValueError, "3 sources and 4 targets"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
