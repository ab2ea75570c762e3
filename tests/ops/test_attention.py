import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import leaky_relu

import gnnkernels as gk
from tests import oracle

OPS = {"gat": gk.gat_attention, "gatv2": gk.gatv2_attention, "dot": gk.dot_attention}


@pytest.fixture(params=OPS)
def kind(request, backend):
    if backend == "cuda" and request.param != "gat":
        pytest.skip("only GAT has a CUDA kernel")
    return request.param


def operands(kind, num_src, num_dst, num_edges, heads, width, dtype=torch.float32, on_edges=True):
    rows = {"gat": [num_src, num_src, num_dst], "gatv2": [num_src, num_dst, None], "dot": [num_dst, num_src, num_src]}[
        kind
    ]
    shapes = [(heads, width) if count is None else (count, heads, width) for count in [*rows, num_edges]]
    if kind == "gat":
        shapes[1:] = [shape[:2] for shape in shapes[1:]]
    tensors = [oracle.eighths(*shape, dtype=dtype) for shape in shapes]
    return tensors if on_edges else tensors[:3]


def expected(kind, edge_index, num_dst, a, b, c, extra=None, mask=1):
    j, i = edge_index
    extra = 0 if extra is None else extra
    if kind == "gat":
        score, message = leaky_relu(b[j] + c[i] + extra, 0.2), a[j]
    elif kind == "gatv2":
        score, message = (leaky_relu(a[j] + b[i] + extra, 0.2) * c).sum(2), a[j]
    else:
        score, message = (a[i] * (b[j] + extra)).sum(2) / math.sqrt(a.shape[2]), c[j] + extra
    return oracle.scatter((oracle.softmax(score, i) * mask)[..., None] * message, i, num_dst, "sum")


def assert_right(kind, edge_index, num_dst, tensors, **options):
    oracle.assert_matches(
        lambda *each: OPS[kind](edge_index, *each, **options),
        lambda *each: expected(kind, edge_index, num_dst, *each),
        *tensors,
        conditioning=8,
    )


def test_cuda_says_which_kernels_it_lacks():
    with gk.backend("cuda"), pytest.raises(RuntimeError, match="it has no kernel for dot_attention"):
        gk.dot_attention(torch.tensor([[0], [0]]), *torch.ones(3, 1, 1, 1))


def test_by_hand(backend):
    edge_index, value = torch.tensor([[0, 1], [0, 0]]), torch.tensor([2.0, 6]).view(2, 1, 1)
    scores = torch.tensor([[0], [math.log(3)]]), torch.zeros(2, 1)
    out, weights = gk.gat_attention(edge_index, value, *scores, return_weights=True)
    assert weights.flatten().tolist() == pytest.approx([0.25, 0.75])
    assert out.flatten().tolist() == pytest.approx([5, 0])
    assert gk.gat_attention(edge_index, value, *scores).flatten().tolist() == pytest.approx([5, 0])


@settings(max_examples=10)
@given(
    oracle.seeds,
    st.sampled_from([(8, 8), (1, 7), (4, 16), (3, 5), (5, 1), (2, 131)]),
    st.sampled_from(oracle.FLOATS),
    st.booleans(),
)
def test_matches_the_oracle(kind, seed, shape, dtype, on_edges):
    torch.manual_seed(seed)
    sizes = 1 + seed % 5, 1 + seed % 7, 1 + seed % 19
    assert_right(kind, oracle.random_edges(*sizes), sizes[1], operands(kind, *sizes, *shape, dtype, on_edges))


def test_hubs_at_both_ends(kind, hub_degree):
    edge_index = oracle.random_edges(5, 5, hub_degree + 30)
    edge_index[0, :hub_degree], edge_index[1, -hub_degree:] = 2, 4
    assert_right(kind, edge_index, 5, operands(kind, 5, 5, hub_degree + 30, 3, 5, torch.float64))


def test_no_edges(kind):
    tensors = [each.requires_grad_() for each in operands(kind, 2, 3, 0, 3, 5)]
    out = OPS[kind](torch.zeros(2, 0, dtype=torch.int64), *tensors)
    out.sum().backward()
    assert out.shape == (3, 3, 5)
    assert not any(each.any() for each in (out, *(tensor.grad for tensor in tensors)))


def test_scores_that_keep_rising_and_reach_1e4(kind):
    edge_index = torch.stack([torch.arange(12), torch.zeros(12, dtype=torch.int64)])
    for size in (15, 1e4):
        tensors = operands(kind, 12, 1, 12, 3, 5, torch.float64)
        tensors[3] = tensors[3] + torch.linspace(-size, size, 12).view(-1, *[1] * (tensors[3].dim() - 1))
        oracle.assert_close(OPS[kind](edge_index, *tensors), expected(kind, edge_index, 1, *tensors))
        narrow = [each.float().requires_grad_() for each in tensors]
        out = OPS[kind](edge_index, *narrow)
        assert all(each.isfinite().all() for each in (out, *torch.autograd.grad(out.sum(), narrow)))


def test_masked_edges_rows_and_hubs(backend, hub_degree):
    target = torch.tensor([0] * hub_degree + [1] * hub_degree + [2, 2, 3, 3])
    edge_index = torch.stack([torch.arange(len(target)) % 4, target])
    tensors = operands("gat", 4, 4, len(target), 3, 5)
    open_edges = torch.tensor([2 * hub_degree - 1, len(target) - 1])
    tensors[3] = torch.full_like(tensors[3], -torch.inf).index_fill(0, open_edges, 0)
    oracle.assert_matches(
        lambda *each: gk.gat_attention(edge_index, *each),
        lambda *each: expected("gat", edge_index[:, open_edges], 4, *each[:3], each[3][open_edges]),
        *tensors,
        conditioning=8,
    )


def test_nan_reaches_its_own_row_and_head_only(backend):
    value, source, target, extra = operands("gat", 2, 2, 4, 3, 5)
    extra[1, 2] = torch.nan
    out = gk.gat_attention(torch.tensor([[0, 1, 0, 1], [0, 0, 1, 1]]), value, source, target, extra)
    assert out.isnan().sum(2).tolist() == [[0, 0, 5], [0, 0, 0]]


def test_dropout_is_the_same_fused_unfused_and_backward(kind):
    edge_index, tensors = oracle.random_edges(4, 4, 30), operands(kind, 4, 4, 30, 3, 5, torch.float64)

    def seeded(*each, **options):
        torch.manual_seed(7)
        return OPS[kind](edge_index, *each, dropout=0.25, **options)

    mask = (seeded(*tensors, return_weights=True)[1] != 0).double() / 0.75
    assert 0 < (mask == 0).sum() < 45
    oracle.assert_matches(seeded, lambda *each: expected(kind, edge_index, 4, *each, mask), *tensors)
    assert not torch.equal(seeded(*tensors), OPS[kind](edge_index, *tensors, dropout=0.25))
    assert not OPS[kind](edge_index, *tensors, dropout=1).any()


def test_dropout_is_fair_and_independent():
    edges, ones = torch.arange(20_000).expand(2, -1), torch.ones(20_000, 8)
    kept = torch.cat([gk.gat_attention(edges, ones[..., None], ones, ones, dropout=0.6)[..., 0] for _ in range(2)], 1)
    assert kept.mean(0).tolist() == pytest.approx([1] * 16, abs=0.04)
    correlation = torch.corrcoef(torch.cat([kept[1:], kept[:-1]], 1).t())  # across heads, calls and adjacent edges
    assert (correlation - torch.eye(32)).abs().max() < 0.035


@pytest.mark.parametrize("kind", OPS)  # higher derivatives are made from other ops, so one back end is enough
def test_derivatives(kind):
    edge_index = oracle.random_edges(3, 4, 9)

    def seeded(*each):
        with torch.random.fork_rng():
            torch.manual_seed(7)
            return OPS[kind](edge_index, *each, dropout=0.25)

    tensors = [torch.randn_like(each) for each in operands(kind, 3, 4, 9, 3, 5)]
    oracle.assert_differentiable(seeded, *tensors)


def test_one_tensor_in_every_role_has_second_derivatives():
    edge_index = oracle.random_edges(3, 3, 7)
    oracle.assert_differentiable(lambda x: gk.gat_attention(edge_index, x[..., None], x, x), torch.randn(3, 5))
