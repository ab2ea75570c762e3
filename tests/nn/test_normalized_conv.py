"""The options of the layers on the normalised adjacency."""

import copy

import pytest
import torch

import gnnkernels as gk
from tests.nn.twins import assert_same, assert_twins_agree, edges, features, twins


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("name", "args", "options"),
    [
        ("GCNConv", (5, 3), {"aggr": "mean"}),
        ("GCNConv", (5, 7), {"aggr": "max", "add_self_loops": False}),
        ("GCNConv", (5, 3), {"aggr": "var", "decomposed_layers": 1}),
        ("SGConv", (5, 3), {"add_self_loops": False, "bias": False}),
        ("SGConv", (5, 3, 0), {}),
        ("APPNP", (2, 0.3), {"add_self_loops": False}),
        ("APPNP", (2, 0.3), {"normalize": False}),
        ("APPNP", (2, torch.nn.Parameter(torch.tensor(0.25))), {}),
        ("LGConv", (False,), {}),
    ],
)
def test_matches_pyg(name, args, options, weighted):
    edge_index = edges()
    weight = features(edge_index.shape[1]).exp() if weighted else None
    assert_twins_agree(*twins(name, *args, **options), features(9, 5), edge_index, weight)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("options", [{}, {"flow": "target_to_source"}, {"aggr": "mean", "flow": "target_to_source"}])
@pytest.mark.parametrize(("name", "args"), [("GCNConv", (5, 3)), ("SGConv", (5, 3, 2)), ("APPNP", (2, 0.3))])
def test_cached_keeps_what_pyg_keeps(name, args, options, weighted):
    (ours, theirs), x, edge_index = twins(name, *args, cached=True, **options), features(9, 5), edges()
    weight = features(edge_index.shape[1]).exp() if weighted else None
    with torch.inference_mode():
        first = ours(x, edge_index, weight)
    assert_same(first, theirs(x, edge_index, weight))
    later = features(9, 5), edges()
    assert_twins_agree(copy.deepcopy(ours), theirs, *later)
    assert_twins_agree(ours, theirs, *later)
    for layer in (ours, theirs):
        torch.manual_seed(5)
        layer.reset_parameters()
    assert_twins_agree(ours, theirs, *later)


def test_sgconv_keeps_its_features_when_compiled():
    (ours, theirs), edge_index = twins("SGConv", 5, 3, 2, True), edges()
    compiled = torch.compile(ours, fullgraph=True, backend="eager")
    for x in features(2, 9, 5):
        assert_same(compiled(x, edge_index), theirs(x, edge_index))


@pytest.mark.parametrize("cached", [False, True])
def test_appnp_drops_the_edges_that_pyg_drops(cached):
    (ours, theirs), x, edge_index = twins("APPNP", 3, 0.2, 0.4, cached), features(9, 5), edges()
    edge_index = edge_index[:, edge_index[0] != edge_index[1]]  # so that both draw for the same list of edges
    assert_twins_agree(ours.eval(), theirs.eval(), x, edge_index)
    assert_twins_agree(ours.train(), theirs.train(), x, edge_index)
    assert not torch.allclose(ours(x, edge_index), ours.eval()(x, edge_index))
    assert not gk.nn.APPNP(1, 0.0, 1.0, normalize=False)(x, edge_index).any()
