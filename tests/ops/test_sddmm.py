import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnnkernels as gk
from tests import oracle

pytestmark = pytest.mark.usefixtures("backend")
OPS = ["dot", "add", "sub", "mul"]


def test_by_hand():
    edge_index = torch.tensor([[1, 0, 1], [2, 0, 0]])
    x_src, x_dst = torch.tensor([[1.0, 2], [3, 4]]), torch.tensor([[10.0, 20], [0, 0], [1, -1]])
    assert gk.sddmm(edge_index, x_src, x_dst).tolist() == [-1, 50, 110]
    assert gk.sddmm(edge_index, x_src, x_dst, "sub").tolist() == [[2, 5], [-9, -18], [-7, -16]]


@given(oracle.seeds, oracle.trailing_shapes, st.sampled_from(oracle.FLOATS), st.booleans())
@pytest.mark.parametrize("op", OPS)
def test_matches_the_oracle(op, seed, trailing, dtype, is_sorted):
    torch.manual_seed(seed)
    num_src, num_dst = 1 + seed % 7, 1 + seed % 11
    edge_index = oracle.random_edges(num_src, num_dst, seed % 53)
    if is_sorted:
        edge_index = edge_index[:, edge_index[1].argsort()]
    oracle.assert_matches(
        lambda x_src, x_dst: gk.sddmm(edge_index, x_src, x_dst, op),
        lambda x_src, x_dst: oracle.sddmm(edge_index, x_src, x_dst, op),
        torch.randn(num_src, *trailing, dtype=dtype),
        oracle.strided(torch.randn(num_dst, *trailing, dtype=dtype)),
    )


@pytest.mark.parametrize("op", ["dot", "sub"])
def test_a_hub(op, hub_degree):
    edge_index = oracle.random_edges(30, 30, hub_degree + 90)
    edge_index[1, 50 : 50 + hub_degree] = 7
    oracle.assert_matches(
        lambda x: gk.sddmm(edge_index, x, x, op), lambda x: oracle.sddmm(edge_index, x, x, op), oracle.eighths(30, 16)
    )


@pytest.mark.parametrize("op", OPS)
def test_derivatives(op):
    edge_index = oracle.random_edges(4, 5, 11)
    oracle.assert_differentiable(
        lambda x_src, x_dst: gk.sddmm(edge_index, x_src, x_dst, op), torch.randn(4, 2, 3), torch.randn(5, 2, 3)
    )


def test_an_infinity_in_any_column_stays_one():
    x_src = torch.ones(13, 13).fill_diagonal_(torch.inf)
    edge_index = torch.stack([torch.arange(13), torch.zeros(13, dtype=torch.int64)])
    assert gk.sddmm(edge_index, x_src, torch.ones(1, 13)).tolist() == [torch.inf] * 13


def test_mixed_dtypes_are_promoted():
    out = gk.sddmm(torch.tensor([[0], [0]]), torch.ones(1, 3, dtype=torch.bfloat16), torch.full((1, 3), 1 + 2**-12))
    assert (out.dtype, out.item()) == (torch.float32, 3 + 3 * 2**-12)


def test_a_sparse_matrix_gives_its_stored_order():
    matrix = torch.sparse_coo_tensor([[1, 0], [0, 2]], [5.0, 5], (2, 3))
    assert gk.sddmm(matrix, torch.tensor([1.0, 2, 3]), torch.tensor([10.0, 20]), "add").tolist() == [21, 13]
