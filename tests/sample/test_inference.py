import pytest
import torch
from torch_geometric import nn as pyg

import gnnkernels as gk
from gnnkernels import sample
from gnnkernels.nn.sample import Sample
from tests.sample import chance

NODES = 80


@pytest.fixture
def model():
    """Our two layers, the input, the edges, and what PyG's layers make of the whole graph."""
    x, edge_index = torch.randn(NODES, 16), chance.skewed_edges(NODES, 600)
    theirs, ours = ([module.SAGEConv(16, 16), module.SAGEConv(16, 3)] for module in (pyg, gk.nn))
    for source, layer in zip(theirs, ours, strict=True):
        layer.load_state_dict(source.state_dict())
    layers = [lambda *args: ours[0](*args).relu(), ours[1]]
    return layers, x, edge_index, theirs[1](theirs[0](x, edge_index).relu(), edge_index)


@pytest.mark.parametrize("chunk_size", [1, 150, 10**6])
@pytest.mark.parametrize("mapped", [False, True])
def test_layer_by_layer_equals_the_whole_graph(model, tmp_path, chunk_size, mapped):
    layers, x, edge_index, expected = model
    graph, sizes = gk.Graph(edge_index, NODES), []

    def watched(features, block):
        sizes.append(block.num_dst + block.num_edges - int(block.in_degree().max()))
        return layers[0](features, block)

    given, folder = (x.numpy(), tmp_path) if mapped else (x, None)
    out = sample.infer_by_layer([watched, layers[1]], given, graph, chunk_size, folder=folder)
    torch.testing.assert_close(out, expected)
    assert not out.requires_grad
    assert max(sizes) <= chunk_size + 1


def test_a_layer_that_ignores_the_targets():
    with pytest.raises(ValueError, match="layer 0 gave 2 rows for a block with 1 targets"):
        sample.infer_by_layer([lambda x, _: x[0]], torch.ones(2, 1), torch.tensor([[0], [1]]), 1)


@pytest.mark.parametrize("compiled", [False, True])
def test_the_module_samples_in_training_and_can_be_exact_in_evaluation(model, compiled):
    layers, x, edge_index, expected = model
    module, seeds = Sample([2, 2], exact_eval=True), torch.tensor([7, 0, 30])

    def forward():
        batch = module(edge_index, seeds)
        h = x[batch.n_id]
        for layer, block in zip(layers, batch.blocks, strict=True):
            h = layer((h, h[: block.num_dst]), block)
        return h, batch

    run = torch.compile(forward, backend="eager") if compiled else forward
    assert run()[1].graph.in_degree().max() == 2
    module.eval()
    torch.testing.assert_close(run()[0], expected[seeds])
