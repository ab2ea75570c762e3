"""Builds a layer of ours beside PyG's, and compares the two."""

import copy

import torch
from torch.utils import _pytree
from torch_geometric import nn as pyg

import gnnkernels as gk
from tests import oracle


def twins(name, *args, **options):
    """Ours and PyG's in float64, with the same random weights. One seed must already have given them equal ones."""
    layers = []
    for module in (gk.nn, pyg):
        own_args, own_options = copy.deepcopy((args, options))
        torch.manual_seed(1)
        layers.append(getattr(module, name)(*own_args, **own_options))
    ours, theirs = layers
    assert repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    randomise(theirs.double())
    ours.double().load_state_dict(theirs.state_dict())
    return ours, theirs


def randomise(model):
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return model


def features(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def mlp(in_channels, out_channels):
    return torch.nn.Sequential(torch.nn.Linear(in_channels, 6), torch.nn.Tanh(), torch.nn.Linear(6, out_channels))


def edges(num_src=9, num_dst=9, count=30):
    """With duplicates, self-loops on distinct nodes, and a last node that no edge touches."""
    drawn = oracle.random_edges(num_src - 1, num_dst - 1, count)
    drawn = drawn[:, drawn[0] != drawn[1]]
    return torch.cat([drawn, torch.tensor([[0, 2], [0, 2]]), drawn[:, :2]], 1)


def results(layer, *args, **kwargs):
    """The outputs, and under a random upstream gradient those of the dense inputs and of the parameters."""
    leaves, structure = _pytree.tree_flatten((args, kwargs), is_leaf=lambda each: isinstance(each, gk.Graph))
    leaves = [each.detach().requires_grad_() if _is_dense_float(each) else each for each in leaves]
    args, kwargs = _pytree.tree_unflatten(leaves, structure)
    torch.manual_seed(2)
    outputs = layer(*args, **kwargs)
    tensors = [each for each in _pytree.tree_leaves(outputs) if each is not None and each.requires_grad]
    torch.manual_seed(3)
    loss = sum((each * torch.randn(each.shape, dtype=each.dtype)).sum() for each in tensors)
    inputs = [*filter(_is_dense_float, leaves), *layer.parameters()]
    return outputs, torch.autograd.grad(loss, inputs, materialize_grads=True)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-9)


def assert_twins_agree(ours, theirs, *args, **kwargs):
    actual = results(ours, *args, **kwargs)
    assert_same(actual, results(theirs, *args, **kwargs))
    assert not isinstance(actual[0], torch.Tensor) or actual[0].is_contiguous()


def _is_dense_float(value):
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.layout is torch.strided
