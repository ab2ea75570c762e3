"""Compares a pool or readout with its namesake in PyG."""

import torch

from tests import oracle


def seeded_pair(make, ours, theirs):
    """`make` applied to each class under one seed, which must give the same parameters under the same keys."""
    layers = []
    for cls in (ours, theirs):
        torch.manual_seed(1)
        layers.append(make(cls).double())
    torch.testing.assert_close(layers[0].state_dict(), layers[1].state_dict())
    assert repr(layers[0]) == repr(layers[1])
    return layers


def assert_same(call, ours, theirs, *inputs):
    """`call(contender, *inputs)` gives a tuple; compare it, and the gradients of all inputs and parameters."""
    found = []
    for contender in (ours, theirs):
        leaves = [each.detach().requires_grad_() for each in inputs]
        results = call(contender, *leaves)
        leaves += dict(sorted(contender.named_parameters())).values() if isinstance(contender, torch.nn.Module) else []
        torch.manual_seed(2)
        loss = sum((each * oracle.eighths(*each.shape)).sum() for each in results if each is not None)
        found.append((results, torch.autograd.grad(loss, leaves, materialize_grads=True)))
    torch.testing.assert_close(*found)


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
