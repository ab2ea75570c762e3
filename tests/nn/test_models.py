"""Whole models with the rest of PyTorch."""

import copy
import io
import pickle

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric import nn as pyg

import gnnkernels as gk
from tests import oracle
from tests.nn.twins import assert_same, features, mlp, randomise, results

TYPES = ["n"], [("n", "to", "n")]
EDGE_TYPE = TYPES[1][0]


class Everything(torch.nn.Module):
    """One of each convolution, from PyG or from us."""

    def __init__(self, nn):
        super().__init__()
        self.plain = torch.nn.ModuleList(
            [
                nn.GCNConv(5, 4),
                nn.SAGEConv(4, 3),
                nn.SAGEConv(3, 4, ["max", "sum"]),
                nn.GINConv(mlp(4, 4), train_eps=True),
                nn.ChebConv(4, 4, 3),
                nn.SGConv(4, 4, 2),
                nn.LGConv(),
            ]
        )
        self.weighted = torch.nn.ModuleList([nn.GraphConv(4, 5), nn.ChebConv(5, 4, 3), nn.APPNP(2, 0.2)])
        self.gine, self.rgcn = nn.GINEConv(mlp(4, 4), edge_dim=1), nn.RGCNConv(4, 4, 3, num_bases=2)
        self.hetero, self.han = nn.HeteroConv({EDGE_TYPE: nn.GraphConv(4, 4)}), nn.HANConv(4, 4, TYPES, 2)

    def forward(self, x, edge_index, weight, edge_type):
        for layer in self.plain:
            x = layer(x, edge_index).tanh()
        for layer in self.weighted:
            x = layer(x, edge_index, weight).tanh()
        x = self.rgcn(self.gine(x, edge_index, weight[:, None]), edge_index, edge_type).tanh()
        by_type = {EDGE_TYPE: edge_index}
        return x + self.han(self.hetero({"n": x}, by_type), by_type)["n"]


class Small(torch.nn.Module):
    def __init__(self, nn):
        super().__init__()
        self.first, self.second = nn.GCNConv(5, 4), nn.SAGEConv(4, 3)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).tanh(), edge_index)


def models(kind=Everything):
    ours, theirs = kind(gk.nn).double(), randomise(kind(pyg).double())
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def inputs(n=9, e=30):
    source = torch.randint(n, (e,))
    edge_index = torch.stack([source, (source + torch.randint(1, n, (e,))) % n])
    return features(n, 5), edge_index, features(e).exp(), torch.randint(3, (e,))


def assert_compiles_once(kind, make_inputs, wrap=lambda edge_index, _: edge_index):
    torch.compiler.reset()
    ours, theirs = models(kind)
    compiled = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
    for stance, n, e in [("default", 9, 30), ("fail_on_recompile", 14, 51), ("fail_on_recompile", 40, 17)]:
        x, edge_index, *rest = make_inputs(n, e)
        with torch.compiler.set_stance(stance):
            actual = results(compiled, x, wrap(edge_index, n), *rest)
        assert_same(actual, results(theirs, x, edge_index, *rest))


def test_compiles_once_for_all_sizes():
    assert_compiles_once(Everything, inputs)


@pytest.mark.parametrize("wrap", [gk.Graph, lambda edge_index, _: EdgeIndex(edge_index)], ids=["Graph", "EdgeIndex"])
def test_compiles_once_with_other_forms_of_graph(wrap):
    assert_compiles_once(Small, lambda n, e: inputs(n, e)[:2], wrap)


def test_an_accelerated_model_compiles_with_inductor():
    torch.compiler.reset()
    theirs = models(Small)[1]
    theirs.second = pyg.SimpleConv("max")  # which gets only our aggregation
    compiled, given = torch.compile(gk.accelerate(copy.deepcopy(theirs)), fullgraph=True), inputs()[:2]
    assert_same(results(compiled, *given), results(theirs, *given))


def test_export_with_changing_sizes():
    (ours, theirs), file = models(), io.BytesIO()
    nodes, edges = torch.export.Dim.DYNAMIC, torch.export.Dim.DYNAMIC
    program = torch.export.export(ours, inputs(), dynamic_shapes=[{0: nodes}, {1: edges}, {0: edges}, {0: edges}])
    torch.export.save(program, file)
    given = inputs(14, 51)
    assert_same(torch.export.load(file).module()(*given), theirs(*given))


def test_autocast():
    (ours, theirs), (x, edge_index, weight, edge_type) = models(), inputs()
    with torch.autocast(x.device.type, torch.bfloat16):
        out = ours.float()(x.float(), edge_index, weight.float(), edge_type)
    out.sum().backward()
    oracle.assert_close(out.bfloat16(), theirs(x, edge_index, weight, edge_type), conditioning=8)
    assert all(each.grad.dtype is torch.float32 and each.grad.isfinite().all() for each in ours.parameters())


def test_runs_in_bfloat16():
    (ours, theirs), (x, edge_index, weight, edge_type) = models(), inputs()
    out = ours.bfloat16()(x.bfloat16(), edge_index, weight.bfloat16(), edge_type)
    assert out.dtype is torch.bfloat16
    oracle.assert_close(out, theirs(x, edge_index, weight, edge_type), conditioning=8)


def test_double_backward():
    x, *rest = inputs()

    def penalty_gradients(model):
        (slope,) = torch.autograd.grad(model(x.requires_grad_(), *rest).square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [x, *model.parameters()])

    assert_same(*map(penalty_gradients, models()))


def test_vmap_over_inputs_and_over_an_ensemble():
    (ours, theirs), (other, other_theirs), (x, *rest) = models(), models(), inputs()
    batch = torch.stack([x, x.sin()])
    per_sample = torch.vmap(torch.func.grad(lambda x: ours(x, *rest).square().sum()))(batch)
    expected = [torch.autograd.functional.jacobian(lambda x: theirs(x, *rest).square().sum(), each) for each in batch]
    assert_same(per_sample, torch.stack(expected))
    states = torch.func.stack_module_state([ours, other])
    ensemble = torch.vmap(lambda *state: torch.func.functional_call(ours, state, (x, *rest)))(*states)
    assert_same(ensemble, torch.stack([theirs(x, *rest), other_theirs(x, *rest)]))


def test_deepcopy_and_pickle_after_a_step():
    (ours, _), given = models(), inputs()
    expected = results(ours, *given)
    for same in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        torch.testing.assert_close(results(same, *given), expected, rtol=0, atol=0)


def test_needs_no_values_on_the_host():
    """The meta device has none, so any `.item()` or boolean mask outside our ops would raise."""
    given = [each.to("meta") for each in inputs()]
    assert models()[0].to("meta")(*given).shape == (9, 4)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_trains_on_sparse_features_as_pyg_does_on_dense_ones(layout):
    (ours, theirs), (x, edge_index, *_), labels = models(Small), inputs(), torch.randint(3, (9,))
    for model, given in ((ours, x.relu().to_sparse(layout=layout)), (theirs, x.relu())):
        optimiser = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(5):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(given, edge_index), labels).backward()
            optimiser.step()
    assert_same(ours.state_dict(), theirs.state_dict())
