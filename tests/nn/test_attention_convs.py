import copy
import inspect

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric import nn as pyg

import gnnkernels as gk
from tests import oracle
from tests.nn.twins import twins as same_weights

LAYERS = ["GATConv", "GATv2Conv", "TransformerConv"]
SHARED = [
    {},
    {"concat": False, "bias": False, "aggr": "sum"},
    {"edge_dim": 2},
    {"pair": (4, 6)},
    {"flow": "target_to_source"},
]
WITH_LOOPS = [
    {"add_self_loops": False, "negative_slope": 0.5, "edge_dim": 2},
    {"residual": True, "pair": 4},
    {"edge_dim": 1, "fill_value": 0.5},
    {"edge_dim": 2, "fill_value": "add", "pair": (4, 6)},
    {"edge_dim": 2, "fill_value": torch.tensor([1.0, 2]), "flow": "target_to_source"},
]
CASES = [
    *((name, options) for name in LAYERS for options in SHARED),
    *((name, options) for name in LAYERS[:2] for options in WITH_LOOPS),
    ("GATv2Conv", {"share_weights": True}),
    ("TransformerConv", {"beta": True, "concat": False}),
    ("TransformerConv", {"root_weight": False}),
]


def twins(name, channels=4, **options):
    return same_weights(name, channels, 5, heads=3, **options)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("method", ["__init__", "forward"])
def test_signature_is_pygs(name, method):
    def arguments(module):
        parameters = inspect.signature(getattr(getattr(module, name), method)).parameters.values()
        return [(each.name, each.default) for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]

    assert arguments(gk.nn) == arguments(pyg)


@pytest.mark.parametrize("returned", [None, True])
@pytest.mark.parametrize(("name", "options"), CASES)
def test_matches_pyg(name, options, returned):
    options = dict(options)
    pair = options.pop("pair", None)
    ours, theirs = twins(name, pair or 4, **options)
    edge_index = oracle.random_edges(7, 5 if pair else 7, 25)

    def run(layer):
        def forward(x_src, x_dst, edge_attr):
            out = layer((x_src, x_dst) if pair else x_src, edge_index, edge_attr, return_attention_weights=returned)
            return torch.cat([each.flatten().double() for each in (out[0], *out[1])]) if returned else out

        return forward

    x_dst = torch.randn(5, 4 if pair == 4 else 6).double() if pair else None
    edge_attr = torch.randn(25, options["edge_dim"]).squeeze(1).double() if "edge_dim" in options else None
    oracle.assert_matches(run(ours), run(theirs), torch.randn(7, 4).double(), x_dst, edge_attr)
    for key, parameter in theirs.named_parameters():
        if parameter.grad is None:
            assert ours.get_parameter(key).grad is None
        else:
            oracle.assert_close(ours.get_parameter(key).grad, parameter.grad)


def test_gat_without_target_features():
    ours, theirs = twins("GATConv", (4, 4))
    x, edge_index = (torch.randn(7, 4).double(), None), oracle.random_edges(7, 5, 25)
    oracle.assert_close(ours(x, edge_index, size=(7, 5)), theirs(x, edge_index, size=(7, 5)))
    for graph in (gk.Graph(edge_index, (7, 5)), EdgeIndex(edge_index, sparse_size=(7, 5))):
        oracle.assert_close(ours(x, graph), theirs(x, edge_index, size=(7, 5)))


def test_gat_by_hand(backend):
    layer = gk.nn.GATConv(1, 1, bias=False)
    layer.load_state_dict(
        {"lin.weight": torch.ones(1, 1), "att_src": torch.zeros(1, 1, 1), "att_dst": torch.zeros(1, 1, 1)}
    )
    x, edge_index = torch.tensor([[2.0], [6]], requires_grad=True), torch.tensor([[0, 0, 1], [0, 0, 0]])
    out, (edges, weights) = layer(x, edge_index, return_attention_weights=True)
    assert (edges.tolist(), weights.flatten().tolist()) == ([[1, 0, 1], [0, 0, 1]], [0.5, 0.5, 1])
    assert out.tolist() == layer(x, edge_index).tolist() == [[4], [6]]
    alone = layer(x, edge_index[:, :0])
    assert (alone.tolist(), torch.autograd.grad(alone.sum(), x)[0].tolist()) == ([[2], [6]], [[1], [1]])


@pytest.mark.parametrize("name", [*LAYERS, "GCNConv"])
def test_lazy_sizes(name):
    x, edge_index = torch.randn(7, 4), oracle.random_edges(7, 7, 25)
    first, second, third = (copy.deepcopy(getattr(gk.nn, name)(-1, 5)) for _ in range(3))
    third.load_state_dict(first.state_dict())
    with torch.inference_mode():
        expected = first(x, edge_index)
    second.load_state_dict(first.state_dict())
    for layer in (first, second):
        assert torch.equal(layer(x, edge_index), expected)
        layer(x, edge_index).sum().backward()
    assert third(x, edge_index).shape == (7, 5)
    with pytest.raises(ValueError, match="must have 4 channels"):
        first(torch.randn(7, 9), edge_index)


@pytest.mark.parametrize("name", LAYERS)
def test_dropout_acts_in_training_only(name):
    (ours, theirs), x, edge_index = twins(name, dropout=0.5), torch.randn(7, 4).double(), oracle.random_edges(7, 7, 25)
    assert not torch.equal(ours(x, edge_index), ours(x, edge_index))
    oracle.assert_close(ours.eval()(x, edge_index), theirs.eval()(x, edge_index))


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("edge_dim", [None, 2])
def test_compile_autocast_and_func(name, edge_dim):
    ours, theirs = twins(name, edge_dim=edge_dim)
    torch.compiler.reset()
    compiled = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
    for n, e in [(7, 25), (9, 31)]:
        x, rest = torch.randn(n, 4).double(), (oracle.random_edges(n, n, e), edge_dim and torch.randn(e, 2).double())
        oracle.assert_matches(lambda x, rest=rest: compiled(x, *rest), lambda x, rest=rest: theirs(x, *rest), x)
    batch = torch.stack([x, x.sin()])
    per_sample = torch.vmap(torch.func.grad(lambda x: ours(x, *rest).square().sum()))(batch)
    expected = [torch.autograd.functional.jacobian(lambda x: theirs(x, *rest).square().sum(), each) for each in batch]
    oracle.assert_close(per_sample, torch.stack(expected))
    with torch.autocast(x.device.type, torch.bfloat16):
        low = ours.float()(x.float(), rest[0], edge_dim and rest[1].float())
    low.sum().backward()
    oracle.assert_close(low.bfloat16(), theirs(x, *rest), conditioning=4)
