import copy
import itertools
import pickle

import pytest
import torch
from torch_geometric import nn as pyg

import gnnkernels as gk
from tests import oracle

pytestmark = pytest.mark.usefixtures("backend")
BOTH_WAYS = [[0, 1], [1, 0]]


def unit_layer(**options):
    layer = gk.nn.GCNConv(1, 1, bias=False, **options)
    torch.nn.init.ones_(layer.lin.weight)
    return layer


def run(layer, graph, weight=None):
    return layer(torch.tensor([[2.0], [6]]), graph, weight).flatten().tolist()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("edges", "options", "expected"),
    [
        ([[], []], {}, [2, 6]),
        ([[0, 1, 0, 1], [1, 0, 0, 1]], {}, [4, 4]),
        ([[0, 1, 0, 0], [1, 0, 0, 0]], {}, [4, 4]),
        (BOTH_WAYS, {"improved": True}, [10 / 3, 14 / 3]),
        ([[0], [1]], {}, [2, 3 + 2**0.5]),
        ([[0], [1]], {"flow": "target_to_source"}, [1 + 3 * 2**0.5, 6]),
        ([[0], [1]], {"add_self_loops": False}, [0, 0]),
    ],
)
def test_by_hand(weighted, edges, options, expected):
    layer, edge_index = unit_layer(**options), torch.tensor(edges, dtype=torch.int64)
    weight = torch.ones(len(edges[0])) if weighted else None
    assert run(layer, edge_index, weight) == pytest.approx(expected)
    layer(torch.tensor([[2.0], [6]]), edge_index, weight).sum().backward()
    assert layer.lin.weight.grad.item() == pytest.approx(sum(expected))


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_self_loops_of_a_sparse_matrix_count_once(layout):
    assert run(unit_layer(), torch.ones(2, 2).to_sparse(layout=layout)) == pytest.approx([4, 4])


def test_an_overwritten_edge_index_is_noticed():
    layer, edge_index = unit_layer(), torch.tensor(BOTH_WAYS)
    assert run(layer, edge_index) == pytest.approx([4, 4])
    edge_index.data[1] = edge_index[0]
    assert run(layer, edge_index) == pytest.approx([2, 6])


def test_a_negative_degree_is_refused():
    for layer in (unit_layer(), torch.compile(unit_layer(), fullgraph=True, backend="aot_eager")):
        with pytest.raises(ValueError, match="node 1 has the negative degree -2"):
            run(layer, torch.tensor(BOTH_WAYS), torch.tensor([-3.0, 1]))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("channels", "batch", "options"),
    [
        ((7, 3), (), {}),
        ((3, 7), (), {"bias": False}),
        ((3, 3), (2,), {}),
        ((3, 3), (), {"improved": True}),
        ((3, 3), (), {"add_self_loops": False}),
        ((3, 7), (), {"normalize": False}),
        ((3, 3), (), {"flow": "target_to_source"}),
    ],
)
def test_matches_pyg(weighted, channels, batch, options):
    theirs, ours = pyg.GCNConv(*channels, **options).double(), gk.nn.GCNConv(*channels, **options).double()
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    assert repr(ours) == repr(theirs)
    edge_index = oracle.random_edges(8, 8, 25).unique(dim=1)
    edge_index = edge_index[:, torch.randperm(edge_index.shape[1])]
    ones = torch.ones(edge_index.shape[1]).double()  # without weights, PyG ignores `improved`
    oracle.assert_matches(
        lambda x, weight: ours(x, edge_index, weight),
        lambda x, weight: theirs(x, edge_index, ones if weight is None else weight),
        torch.randn(*batch, 9, channels[0]).double(),
        torch.rand_like(ones) if weighted else None,
    )
    for name, parameter in theirs.named_parameters():
        oracle.assert_close(ours.get_parameter(name).grad, parameter.grad)


def test_sparse_features():
    layer, edge_index = gk.nn.GCNConv(7, 3), oracle.random_edges(5, 5, 12)
    x = torch.randn(5, 7).relu()
    oracle.assert_close(layer(x.to_sparse_csr(), edge_index), layer(x, edge_index))


@pytest.mark.parametrize("weighted", [False, True])
def test_cached_keeps_the_first_graph_even_from_inference_mode(weighted):
    layer = unit_layer(cached=True)
    with torch.inference_mode():
        run(layer, torch.tensor(BOTH_WAYS), torch.ones(2) if weighted else None)
    loops = torch.tensor([[0, 1], [0, 1]])
    for same in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert run(same, loops) == pytest.approx([4, 4])
    layer.reset_parameters()
    torch.nn.init.ones_(layer.lin.weight)
    assert run(layer, loops) == pytest.approx([2, 6])


def test_compiled_and_differentiable():
    layer = gk.nn.GCNConv(3, 3).double()
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for (n, e), weighted in itertools.product([(5, 12), (7, 20)], [False, True]):
        edge_index, x, weight = oracle.random_edges(n, n, e), torch.randn(n, 3).double(), torch.rand(e).double() + 0.5
        oracle.assert_matches(
            lambda x, weight, edges=edge_index: compiled(x, edges, weight),
            lambda x, weight, edges=edge_index: layer(x, edges, weight),
            x,
            weight if weighted else None,
        )
    oracle.assert_differentiable(lambda x, weight: layer(x, edge_index, weight), x, weight)
