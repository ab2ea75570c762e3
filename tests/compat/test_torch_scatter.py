import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnnkernels as gk
from gnnkernels.compat import torch_scatter as ts
from tests import oracle

SIZE = 4
tensor = torch.tensor


@st.composite
def layouts(draw):
    """A shape, a dimension, and the sizes of an index that also varies along some of the others."""
    torch.manual_seed(draw(oracle.seeds))
    shape = [draw(st.sampled_from([2, 3, 1])) for _ in range(draw(st.sampled_from([3, 2, 1])))]
    dim = draw(st.integers(0, len(shape) - 1))
    shape[dim] = 6
    return shape, dim, [size if d == dim or draw(st.booleans()) else 1 for d, size in enumerate(shape)]


def resized(shape, dim, size):
    return [*shape[:dim], size, *shape[dim + 1 :]]


def per_line(function, dim, *tensors):
    """Apply a function of vectors to each line along `dim`."""
    moved = [each.movedim(dim, -1) for each in tensors]
    lines = [function(*(each[at] for each in moved)) for at in itertools.product(*map(range, moved[0].shape[:-1]))]
    return torch.stack(lines).view(*moved[0].shape[:-1], -1).movedim(-1, dim)


def naive(src, index, dim, reduce, out=None):
    """One group at a time. `index` has the shape of `src`, and values outside [0, SIZE) belong to no group."""

    def one(members, start):
        total = members.sum() + start.sum()
        if reduce == "mean":
            return total / max(len(members), 1)
        if reduce in ("std", "biased_std"):
            squares = (members - members.sum() / max(len(members), 1)).square().sum() + start.sum()
            return (squares / max(len(members) - (reduce == "std"), 1)).sqrt() if squares else squares * 0
        both = torch.cat([start, members])
        return oracle.REDUCERS[reduce](both) if len(both) else total + oracle.WHEN_EMPTY.get(reduce, 0)

    def line(src, index, out=None):
        return torch.stack([one(src[index == g], src[:0] if out is None else out[g : g + 1]) for g in range(SIZE)])

    return per_line(line, dim, src, index, *([] if out is None else [out]))


def naive_position(src, index, dim, best, out=None):
    def line(src, index, best, out=None):
        found = [[i for i in range(len(src)) if index[i] == g and src[i] == best[g]] for g in range(SIZE)]
        return tensor([at[0] if at and (out is None or out[g] != best[g]) else len(src) for g, at in enumerate(found)])

    return per_line(line, dim, src, index, best, *([] if out is None else [out]))


def start_values(shape, dim, with_out):
    """Positive, for the sake of `scatter_std`, and never tied with a multiple of 1/8."""
    return oracle.eighths(*resized(shape, dim, SIZE)).abs() + 1 / 16 if with_out else None


def into_copy(function):
    """Call with a copy of `out`, which must then hold the result."""

    def call(src, out):
        out = None if out is None else out.clone()
        result = function(src, out)
        result = result[0] if isinstance(result, tuple) else result
        assert result.is_contiguous()
        assert out is None or result is out
        return result

    return call


def random_indptr(shape, dim, sizes):
    """Offsets that leave out some positions at both ends, and the same as an index for `naive`."""
    indptr = torch.randint(shape[dim] + 1, (*sizes[:dim], SIZE + 1)).sort().values
    index = (indptr[..., None, :] <= torch.arange(shape[dim])[:, None]).sum(-1) - 1
    return indptr, index.view(*index.shape, *[1] * (len(shape) - dim - 1)).expand(shape)


@pytest.mark.usefixtures("backend")
def test_by_hand():
    best, position = ts.scatter_max(tensor([-7.0, -4, -9]), tensor([0, 0, 2]), dim_size=4)
    assert (best.tolist(), position.tolist()) == ([-4, 0, -9, 0], [1, 3, 2, 3])
    assert position.dtype is torch.int64
    out = tensor([-5.0, 1])
    best, position = ts.scatter_max(tensor([-7.0, -4]), tensor([0, 0]), out=out)
    assert best is out
    assert (out.tolist(), position.tolist()) == ([-4, 1], [1, 2])


@pytest.mark.parametrize("reduce", ["sum", "mul", "mean", "min", "max", "std", "biased_std", "logsumexp"])
@given(layouts(), st.booleans(), st.booleans())
def test_scatter(reduce, layout, with_out, from_the_end):
    shape, dim, sizes = layout
    index, src, out = torch.randint(SIZE, sizes), oracle.eighths(*shape), start_values(shape, dim, with_out)
    given_index = index.flatten() if index.numel() == shape[dim] else index
    named = getattr(ts, f"scatter_{reduce.removeprefix('biased_')}")
    options = {"unbiased": False} if reduce == "biased_std" else {}
    given_dim = dim - len(shape) * from_the_end
    functions = [lambda src, out: named(src, given_index, given_dim, out, 9 if with_out else SIZE, **options)]
    if reduce in ("min", "max"):
        functions.append(lambda src, out: ts.scatter(src, given_index, given_dim, out, SIZE, reduce))
    for function in functions:
        oracle.assert_matches(
            into_copy(function), lambda src, out: naive(src, index.expand(shape), dim, reduce, out), src, out
        )


@pytest.mark.parametrize("reduce", ["min", "max"])
@given(layouts(), st.booleans())
def test_positions_are_the_first_of_any_tie(reduce, layout, with_out):
    shape, dim, sizes = layout
    src, index = torch.randint(-1, 2, shape).float(), torch.randint(SIZE, sizes)
    out = torch.randint(-1, 2, resized(shape, dim, SIZE)).float() if with_out else None
    best, position = getattr(ts, f"scatter_{reduce}")(src, index, dim, out.clone() if with_out else None, SIZE)
    assert torch.equal(best, naive(src, index.expand(shape), dim, reduce, out))
    assert torch.equal(position, naive_position(src, index.expand(shape), dim, best, out))


@pytest.mark.parametrize("reduce", ["add", "sum", "mean", "min", "max"])
@given(layouts(), st.booleans())
def test_segments(reduce, layout, with_out):
    shape, dim, sizes = layout
    src, out, ours = oracle.eighths(*shape), start_values(shape, dim, with_out), reduce.replace("add", "sum")
    indptr, covered = random_indptr(shape, dim, sizes)
    index = torch.randint(SIZE, sizes[: dim + 1]).sort().values
    full_index = index.view(*index.shape, *[1] * (len(shape) - dim - 1)).expand(shape)
    csr, coo = getattr(ts, f"segment_{reduce}_csr"), getattr(ts, f"segment_{reduce}_coo")
    for function in (
        lambda src, out: coo(src, index, out, SIZE),
        lambda src, out: ts.segment_coo(src, index, out, SIZE, reduce),
    ):
        oracle.assert_matches(into_copy(function), lambda src, out: naive(src, full_index, dim, ours, out), src, out)
    for function in (lambda src, out: csr(src, indptr, out), lambda src, out: ts.segment_csr(src, indptr, out, reduce)):
        oracle.assert_matches(
            lambda src, function=function: into_copy(function)(src, out),
            lambda src: naive(src, covered, dim, ours),
            src,
        )
    if reduce in ("min", "max"):
        for (best, position), groups in ((csr(src, indptr), covered), (coo(src, index, None, SIZE), full_index)):
            assert torch.equal(position, naive_position(src, groups, dim, best))


@given(layouts())
def test_gathers(layout):
    shape, dim, sizes = layout
    src, out = oracle.eighths(*resized(shape, dim, SIZE)), oracle.eighths(*shape)
    indptr, covered = random_indptr(shape, dim, sizes)
    inside, index = (covered >= 0) & (covered < SIZE), covered.clamp(0, SIZE - 1)
    oracle.assert_matches(
        into_copy(lambda src, out: ts.gather_csr(src, indptr, out)),
        lambda src, out: src.gather(dim, index).where(inside, out),
        src,
        out,
    )
    expected = src.gather(dim, index).where(inside, 0).narrow(dim, 0, indptr.max())
    assert torch.equal(ts.gather_csr(src, indptr), expected)
    short_index = index[(..., *[0] * (len(shape) - dim - 1))]
    for given_out in (None, out):
        gather = into_copy(lambda src, out: ts.gather_coo(src, short_index, out))
        oracle.assert_matches(lambda src, g=gather, o=given_out: g(src, o), lambda src: src.gather(dim, index), src)


@given(layouts())
def test_softmaxes(layout):
    shape, dim, sizes = layout
    src, index = oracle.eighths(*shape) + 1000, torch.randint(SIZE, sizes)

    def expected(src):
        return per_line(oracle.softmax, dim, src, index.expand(shape))

    oracle.assert_matches(lambda src: ts.scatter_softmax(src, index, dim), expected, src)
    oracle.assert_matches(lambda src: ts.scatter_log_softmax(src, index, dim), lambda src: expected(src).log(), src)


def test_infinities_and_nan():
    src, index = tensor([-math.inf, -math.inf, -math.inf, 2], requires_grad=True), tensor([0, 0, 1, 1])
    assert ts.scatter_logsumexp(src, index, dim_size=3).tolist() == [-math.inf, 2, -math.inf]
    assert ts.scatter_softmax(src, index).tolist() == [0, 0, 0, 1]
    assert ts.scatter_log_softmax(src, index).tolist() == [-math.inf, -math.inf, -math.inf, 0]
    assert [each.tolist() for each in ts.scatter_max(src, index)] == [[-math.inf, 2], [0, 3]]
    out = ts.scatter_logsumexp(src, index, out=torch.full((3,), -math.inf))
    assert out.tolist() == [-math.inf, 2, -math.inf]
    assert torch.autograd.grad(out, src, torch.ones(3))[0].tolist() == [0, 0, 0, 1]
    best, position = ts.scatter_min(tensor([1, math.nan, 3]), tensor([0, 0, 1]), out=tensor([0.0, 5]))
    assert (best.isnan().tolist(), position.tolist()) == ([True, False], [1, 2])


def test_a_flat_group_has_a_finite_gradient_with_out():
    src = tensor([3.0, 3, 1, 3], requires_grad=True)
    ts.scatter_std(src, tensor([0, 0, 1, 1]), out=torch.zeros(3), unbiased=False).sum().backward()
    assert src.grad.tolist() == [0, 0, -0.5, 0.5]


@pytest.mark.parametrize("function", [lambda *args: ts.scatter_max(*args)[0], ts.scatter_logsumexp, ts.scatter_softmax])
def test_results_may_be_changed_in_place(function):
    index = tensor([0, 0, 1])
    oracle.assert_matches(
        lambda src: function(src, index).mul_(2), lambda src: function(src, index) * 2, torch.randn(3)
    )


def test_integers_and_half_precision():
    src, index = tensor([-3, -4, 5]), tensor([0, 0, 1], dtype=torch.int32)
    assert ts.scatter_mean(src, index).tolist() == [-4, 5]
    assert ts.scatter_mean(src, index, out=tensor([2, 0, 7])).tolist() == [-3, 5, 7]
    assert [each.tolist() for each in ts.scatter_min(src, index)] == [[-4, 5], [1, 2]]
    large = torch.full((4,), 60000.0).half()  # the sum overflows, but the mean does not
    assert ts.scatter_mean(large, tensor([0]), out=torch.zeros(1).half()).tolist() == [60000]
    assert ts.scatter_log_softmax(large, tensor([0])).dtype is torch.float16


@pytest.mark.parametrize("shape", [(0,), (0, 3), (0, 0, 2)])
def test_empty_inputs(shape):
    src, nothing = torch.zeros(shape, requires_grad=True), torch.zeros(0, dtype=torch.int64)
    for result in (
        ts.scatter_max(src, nothing, 0)[0],
        ts.scatter_sum(src, torch.zeros(shape, dtype=torch.int64), 0),
        ts.segment_coo(src, nothing),
        ts.segment_min_csr(src, nothing)[0],
        ts.gather_coo(src, nothing),
        ts.gather_csr(src, nothing),
    ):
        assert torch.autograd.grad(result.sum(), src)[0].shape == result.shape == shape


def test_an_expanded_vector_is_prepared_as_that_vector():
    src, index = torch.randn(3, 6, 5), torch.randint(SIZE, (6,))
    gk.cache.clear()
    expected = ts.scatter_sum(src, index, 1)
    for same in (ts.utils.broadcast(index, src, -2), index.view(1, 6), index.view(1, 6, 1)):
        assert torch.equal(ts.scatter_sum(src, same, 1), expected)
    assert gk.cache.info()[:2] == (3, 1)


def test_compiled():
    def model(src, index, lanes, indptr):
        best, position = ts.scatter_max(src, index, 0, dim_size=SIZE)
        mean = ts.scatter_mean(ts.scatter_log_softmax(src, lanes, 0), lanes, 0, best.clone())
        runs = ts.segment_csr(src.t(), indptr, reduce="max")
        return torch.cat([mean * position, runs.t(), ts.gather_csr(runs, indptr).sum(1)[None]])

    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    indices = torch.randint(SIZE, (7,)), torch.randint(SIZE, (7, 2)), tensor([[0, 2, 7], [1, 4, 5]])
    oracle.assert_matches(
        lambda src: compiled(src, *indices), lambda src: model(src, *indices), torch.randn(7, 2).double()
    )


SRC, INDEX = torch.zeros(2, 3), tensor([0, 1, 1])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ts.scatter(SRC, INDEX, reduce="median"), ValueError, "'median'"),
        (lambda: ts.segment_coo(SRC, INDEX[:2], reduce="mul"), ValueError, "'mul'"),
        (lambda: ts.scatter(SRC, INDEX.float()), TypeError, "index.*float32"),
        (lambda: ts.scatter(SRC, INDEX, 2), IndexError, "dim is 2"),
        (lambda: ts.scatter(SRC, INDEX, 0), ValueError, r"\[3\] does not broadcast to \[2, 3\]"),
        (lambda: ts.scatter(SRC[0], INDEX[None]), ValueError, "more dimensions"),
        (lambda: ts.scatter(SRC, INDEX, dim_size=1), IndexError, "holds 1"),
        (lambda: ts.scatter(SRC, tensor([[0, 0, 2], [0, 0, 0]]), dim_size=2), IndexError, "holds 2"),
        (lambda: ts.scatter(SRC, tensor([[0, 0, 0], [-1, 0, 0]])), IndexError, "holds -1"),
        (lambda: ts.scatter(SRC, INDEX, out=torch.zeros(1, 2)), ValueError, r"shape \[2, 2\], got \[1, 2\]"),
        (lambda: ts.scatter(SRC, INDEX, out=torch.zeros(2)), ValueError, "2 dimensions"),
        (lambda: ts.scatter(SRC, INDEX, out=SRC.double()), TypeError, "float64"),
        (lambda: ts.scatter_softmax(INDEX, INDEX), TypeError, "int64"),
        (lambda: ts.segment_csr(SRC, tensor([[0, 3], [0, 4]])), IndexError, "holds 4"),
        (lambda: ts.segment_csr(SRC, tensor([[0, 3], [2, 1]])), ValueError, "must not decrease"),
        (lambda: ts.segment_csr(SRC, tensor([0, 2]), SRC), ValueError, r"shape \[1, 3\]"),
        (lambda: ts.gather_csr(SRC, tensor([0, 2])), ValueError, "1 segments but src has size 2"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
