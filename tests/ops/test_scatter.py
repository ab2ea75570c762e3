import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnnkernels as gk
from tests import oracle

pytestmark = pytest.mark.usefixtures("backend")
NAN, INF = torch.nan, torch.inf
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]


@pytest.mark.parametrize("dtype", oracle.FLOATS)
@pytest.mark.parametrize(
    ("reduce", "src", "index", "expected", "gradient"),
    [
        ("max", [-7, -4, -9], [0, 0, 2], [-4, 0, -9, 0], [0, 1, 1]),
        ("min", [7, 4, 9], [0, 0, 2], [4, 0, 9, 0], [0, 1, 1]),
        ("max", [1, NAN, 3], [0, 0, 1], [NAN, 3], [NAN, NAN, 1]),
        ("max", [5, 5, 2], [0, 0, 0], [5], [0.5, 0.5, 0]),
        ("max", [0, -1], [0, 0], [0], [1, 0]),
        ("max", [-INF, -INF], [0, 0], [-INF, 0], [0.5, 0.5]),
        ("sum", [1, 2, 4], [0, 0, 2], [3, 0, 4, 0], [1, 1, 1]),
        ("logsumexp", [-INF, -INF, -INF, 2], [0, 0, 1, 1], [-INF, 2, -INF], [0, 0, 0, 1]),
        ("logsumexp", [1000, -1000, -1000], [0, 0, 1], [1000, -1000], [1, 0, 1]),
        ("mul", [2, 0, 3, 0, 0, 5], [0, 0, 0, 1, 1, 1], [0, 0, 1], [0, 6, 0, 0, 0, 0]),
        ("std", [3, 3, 1, 5], [0, 0, 2, 2], [0, 0, 2], [0, 0, -0.5, 0.5]),
    ],
)
def test_by_hand(dtype, reduce, src, index, expected, gradient):
    src = torch.tensor(src, dtype=dtype, requires_grad=True)
    out = gk.scatter(src, torch.tensor(index), dim_size=len(expected), reduce=reduce)
    out.sum().backward()
    exact = {"rtol": 0, "atol": 0, "equal_nan": True}
    torch.testing.assert_close(out, torch.tensor(expected, dtype=dtype), **exact)
    torch.testing.assert_close(src.grad, torch.tensor(gradient, dtype=dtype), **exact)


def test_logsumexp_keeps_nan_and_infinity():
    out = gk.scatter(torch.tensor([INF, 1, NAN, 1, INF, -INF]), torch.tensor([0, 0, 1, 1, 2, 2]), reduce="logsumexp")
    oracle.assert_close(out, torch.tensor([INF, NAN, INF]))


def test_16_bit_inputs_accumulate_in_float32():
    src, index = torch.arange(1024).div(512, rounding_mode="floor"), torch.zeros(1024, dtype=torch.int64)
    assert gk.scatter(src.bfloat16(), index, reduce="mean").item() == 0.5
    assert gk.scatter(src.bfloat16() + 128, index, reduce="var").item() == 0.25
    assert gk.scatter(src.half() * 2000, index, reduce="std").item() == 1000


def test_variance_is_stable_and_takes_a_correction():
    src, index = torch.tensor([1e6 + 1, 1e6 + 3, 1e6 + 5, 4]), torch.tensor([0, 0, 0, 2])
    oracle.assert_close(gk.scatter(src, index, reduce="var"), torch.tensor([8 / 3, 0, 0]))
    assert gk.scatter(src, index, reduce="std", correction=1).tolist() == [2, 0, 0]
    oracle.assert_differentiable(lambda src: gk.scatter(src, index, reduce="var", correction=1), torch.randn(4))


@given(oracle.seeds, oracle.trailing_shapes, st.sampled_from(oracle.FLOATS), st.sampled_from(["raw", "Index", "ptr"]))
@pytest.mark.parametrize("reduce", oracle.REDUCERS)
def test_matches_the_oracle(reduce, seed, trailing, dtype, form):
    torch.manual_seed(seed)
    size, length = 1 + seed % 11, seed % 37
    index, src = torch.randint(size, (length,)), oracle.eighths(length, *trailing, dtype=dtype)
    if form == "ptr":
        index = torch.randint(-1, size + 1, (length,)).sort().values  # some rows fall outside every segment

    def ours(src):
        if form == "ptr":
            return gk.segment(src, torch.searchsorted(index, torch.arange(size + 1)), reduce)
        return gk.scatter(src, gk.Index(index, size) if form == "Index" else index, 0, size, reduce)

    oracle.assert_matches(ours, lambda src: oracle.scatter(src, index, size, reduce), src)


@pytest.mark.parametrize("reduce", oracle.REDUCERS)
def test_a_hub(reduce, hub_degree):
    index = torch.where(torch.rand(hub_degree) < 0.95, 1, 3)
    src = oracle.eighths(hub_degree, 3).double()
    oracle.assert_matches(
        lambda src: gk.scatter(src, index, reduce=reduce),
        lambda src: oracle.scatter(src, index, 4, reduce),
        1 + src / 64 if reduce == "mul" else src,
    )


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min", "mul"])
def test_integers(dtype, reduce):
    limits = torch.iinfo(dtype)
    index = torch.randint(5, (40,))
    src = torch.randint(limits.min // 64 if limits.bits == 64 else limits.min, min(limits.max, 2**56), (40, 3))
    expected = oracle.scatter(src, index, 6, "sum" if reduce == "mean" else reduce)
    if reduce == "mean":
        expected //= index.bincount(minlength=6).clamp(min=1)[:, None]
    out = gk.scatter(src.to(dtype), index, dim_size=6, reduce=reduce)
    torch.testing.assert_close(out, expected.to(dtype), rtol=0, atol=0)


@pytest.mark.parametrize("dim", [0, 1, 2, -1, -3])
def test_any_dimension(dim):
    src = torch.randn(4, 5, 6)
    index = torch.randint(3, (src.shape[dim],))
    oracle.assert_matches(
        lambda src: gk.scatter(src, index, dim, 3),
        lambda src: oracle.scatter(src.movedim(dim, 0), index, 3, "sum").movedim(0, dim),
        src,
    )
    oracle.assert_matches(lambda src: gk.gather(src, index, dim), lambda src: src.index_select(dim, index), src)


@pytest.mark.parametrize("reduce", oracle.REDUCERS)
def test_derivatives(reduce):
    index, ptr = torch.tensor([2, 0, 1, 2, 0, 2, 1]), torch.tensor([1, 3, 6])
    oracle.assert_differentiable(lambda src: gk.scatter(src, index, reduce=reduce), torch.randn(7, 3))
    oracle.assert_differentiable(lambda src: gk.segment(src, ptr, reduce), torch.randn(7, 3))


def test_derivatives_of_a_product_with_zeros():
    src, ptr = torch.tensor([2.0, 0, 3, 0, 0, 5, 0, 0, 0]), torch.tensor([0, 3, 6, 9])
    oracle.assert_differentiable(lambda src: gk.segment(src, ptr, "mul"), src)


def test_segment_by_hand():
    src = torch.tensor([2.0, 4, 6, 100], requires_grad=True)
    out = gk.segment(src, torch.tensor([0, 2, 2, 3]), "mean")
    out.sum().backward()
    assert (out.tolist(), src.grad.tolist()) == ([3, 0, 6], [0.5, 0.5, 1, 0])
    hessian = torch.autograd.functional.hessian(
        lambda src: gk.segment(src, torch.tensor([0, 2, 3])).square().sum(), torch.tensor([1.0, 2, 3])
    )
    assert hessian.tolist() == [[2, 2, 0], [2, 2, 0], [0, 0, 2]]


def test_nothing_to_reduce():
    nothing = torch.zeros(0, dtype=torch.int64)
    assert gk.scatter(torch.ones(0, 3), nothing).shape == (0, 3)
    assert gk.segment(torch.ones(2, 3), torch.tensor([0])).shape == (0, 3)
    assert gk.gather(torch.ones(2, 3), nothing).shape == (0, 3)


@pytest.mark.parametrize("dtype", [*oracle.FLOATS, *INTEGERS, torch.bool])
def test_gather_is_exact(dtype):
    src, index = (torch.randn(6, 3) * 50).abs().to(dtype), torch.tensor([4, 0, 4, 2])
    assert torch.equal(gk.gather(src, index), src[index])
    assert torch.equal(gk.gather(src, gk.Index(index)), src[index])


def test_gather_derivatives():
    index = gk.Index(torch.tensor([2, 0, 2]))
    oracle.assert_differentiable(lambda src: gk.gather(src, index), torch.randn(5, 3))
