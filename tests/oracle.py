"""The ops written a second time, one group at a time in float64, sharing nothing with the package."""

import torch
from hypothesis import strategies as st

FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
# A few units in the last place of each dtype, relative to the largest expected value.
TOLERANCE = {torch.float64: 1e-12, torch.float32: 2e-6, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}

REDUCERS = {
    "sum": lambda rows: rows.sum(0),
    "mean": lambda rows: rows.mean(0),
    "max": lambda rows: rows.amax(0),
    "min": lambda rows: rows.amin(0),
    "mul": lambda rows: rows.prod(0),
    "var": lambda rows: rows.var(0, correction=0),
    "std": lambda rows: rows.std(0, correction=0),
    "logsumexp": lambda rows: rows.logsumexp(0),
}
WHEN_EMPTY = {"mul": 1, "logsumexp": -torch.inf}

seeds = st.integers(0, 2**31)
trailing_shapes = st.sampled_from([(), (1,), (3,), (7,), (16,), (47,), (64,), (131,), (2, 8), (3, 5), (2, 3, 2), (0,)])


def scatter(src, index, size, reduce):
    groups = [src[index == group] for group in range(size)]
    empty = WHEN_EMPTY.get(reduce, 0)
    return torch.stack([REDUCERS[reduce](rows) if len(rows) else rows.sum(0) + empty for rows in groups])


def spmm(edge_index, x, weight, num_dst, reduce):
    messages = x[edge_index[0]]
    if weight is not None:
        messages = messages * weight.reshape(*weight.shape, *[1] * (x.dim() - weight.dim()))
    return scatter(messages, edge_index[1], num_dst, reduce)


def sddmm(edge_index, x_src, x_dst, op):
    a, b = x_src[edge_index[0]], x_dst[edge_index[1]]
    if op == "dot":
        return (a * b).sum(-1) if a.dim() > 1 else a * b
    return getattr(torch, op)(a, b)


def random_edges(num_src, num_dst, num_edges):
    return torch.stack([torch.randint(num_src, (num_edges,)), torch.randint(num_dst, (num_edges,))])


def eighths(*shape, dtype=torch.float32):
    """Values whose products are exact in every dtype, so that ties are common and the same in each."""
    return (torch.randint(-12, 13, shape) / 8).to(dtype)


def strided(tensor):
    """The same values with gaps between them."""
    return torch.stack([tensor, tensor], -1)[..., 1]


def assert_close(actual, expected, conditioning=1):
    """`conditioning` is how much the function itself magnifies the rounding of its intermediate values."""
    assert actual.shape == expected.shape
    finite = expected.detach().nan_to_num(0, 0, 0).abs()
    scale = conditioning * (max(1, finite.max().item()) if finite.numel() else 1)
    torch.testing.assert_close(
        actual.double(), expected.double(), rtol=0, atol=TOLERANCE[actual.dtype] * scale, equal_nan=True
    )


def assert_matches(ours, oracle, *inputs, conditioning=1):
    """Compare the result and every gradient, under a random upstream gradient. An input may be None."""
    narrow = [None if each is None else each.detach().requires_grad_() for each in inputs]
    wide = [None if each is None else each.detach().double().requires_grad_() for each in inputs]
    actual, expected = ours(*narrow), oracle(*wide)
    assert actual.dtype == inputs[0].dtype
    assert_close(actual, expected, conditioning)
    upstream = eighths(*actual.shape, dtype=actual.dtype)
    actual.backward(upstream)
    expected.backward(upstream.double())
    for given, exact in zip(narrow, wide, strict=True):
        if given is not None:
            assert_close(given.grad, exact.grad, conditioning)


def assert_differentiable(function, *inputs):
    """First and second derivatives, in reverse and forward mode, against finite differences."""
    inputs = [each.double().requires_grad_() for each in inputs]
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, check_batched_grad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)


def softmax(src, index):
    out = torch.zeros_like(src)
    for group in index.unique():
        out[index == group] = src[index == group].softmax(0)
    return out
