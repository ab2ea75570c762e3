import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnnkernels as gk
from gnnkernels.graph import structure
from tests import oracle

pytestmark = pytest.mark.usefixtures("backend")
REDUCTIONS = ["sum", "mean", "max", "min"]
NAN, INF = torch.nan, torch.inf


@pytest.mark.parametrize("dtype", oracle.FLOATS)
def test_duplicate_edges_each_count_and_empty_rows_are_zero(dtype):
    edge_index, x = torch.tensor([[0, 0, 1], [2, 2, 2]]), torch.tensor([3, 9, 0], dtype=dtype)
    results = {reduce: gk.spmm(edge_index, x, reduce=reduce).tolist() for reduce in REDUCTIONS}
    assert results == {"sum": [0, 0, 15], "mean": [0, 0, 5], "max": [0, 0, 9], "min": [0, 0, 3]}


def test_weights_follow_the_callers_edge_order():
    edge_index, weight = torch.tensor([[0, 1, 2], [2, 1, 0]]), torch.tensor([1.0, 2, 3])
    x = torch.tensor([1.0, 10, 100])
    assert gk.spmm(edge_index, x, weight).tolist() == [300, 20, 1]
    assert gk.spmm(edge_index.flip(0), x, weight).tolist() == [100, 20, 3]


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("num_nodes", [0, 2])
def test_no_edges(reduce, num_nodes):
    x, weight = torch.ones(num_nodes, 3, requires_grad=True), torch.ones(0, requires_grad=True)
    out = gk.spmm(torch.zeros(2, 0, dtype=torch.int64), x, weight, reduce)
    out.sum().backward()
    assert out.tolist() == x.grad.tolist() == [[0] * 3] * num_nodes
    assert weight.grad.shape == (0,)


@given(
    oracle.seeds,
    oracle.trailing_shapes,
    st.sampled_from(oracle.FLOATS),
    st.sampled_from([None, 0, 1, 3]),
    st.sampled_from(["shuffled", "sorted", "strided"]),
)
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_matches_the_oracle(reduce, seed, trailing, dtype, weight_dims, layout):
    torch.manual_seed(seed)
    num_src, num_dst, num_edges = 1 + seed % 7, 1 + seed % 11, seed % 53
    edge_index, x = oracle.random_edges(num_src, num_dst, num_edges), oracle.eighths(num_src, *trailing, dtype=dtype)
    weight = None if weight_dims is None else oracle.eighths(num_edges, *trailing[:weight_dims], dtype=dtype)
    if layout == "sorted":
        edge_index = edge_index[:, edge_index[1].argsort()].int()
    elif layout == "strided":
        edge_index, x = oracle.strided(edge_index), oracle.strided(x)
    graph = gk.Graph(edge_index, (num_src, num_dst))
    oracle.assert_matches(
        lambda x, weight: gk.spmm(graph, x, weight, reduce),
        lambda x, weight: oracle.spmm(edge_index, x, weight, num_dst, reduce),
        x,
        weight,
    )


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize(("dtype", "width"), [(torch.float32, 7), (torch.float32, 131), (torch.bfloat16, 16)])
def test_hubs_at_both_ends(reduce, dtype, width, hub_degree):
    num_edges = hub_degree + 30
    edge_index = oracle.random_edges(9, 9, num_edges)
    edge_index[0, :hub_degree], edge_index[1, -hub_degree:] = 2, 8
    edge_index = edge_index[:, torch.randperm(num_edges)]
    oracle.assert_matches(
        lambda x, weight: gk.spmm(edge_index, x, weight, reduce),
        lambda x, weight: oracle.spmm(edge_index, x, weight, 9, reduce),
        oracle.eighths(9, width, dtype=dtype),
        oracle.eighths(num_edges, dtype=dtype),
    )


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_64_bit_offsets(reduce, monkeypatch):
    monkeypatch.setattr(structure, "INT32_EDGES", 10)
    edge_index = oracle.random_edges(5, 5, 30)
    graph = gk.Graph(edge_index, 5)
    assert graph._indices.dtype == torch.int64
    oracle.assert_matches(
        lambda x, weight: gk.spmm(graph, x, weight, reduce),
        lambda x, weight: oracle.spmm(edge_index, x, weight, 5, reduce),
        oracle.eighths(5, 16),
        oracle.eighths(30),
    )


def test_features_beyond_2_to_the_31_elements():
    x = torch.empty(2**23 + 1, 256, dtype=torch.bfloat16)  # on a CPU, pages that are never touched cost nothing
    x[-1] = 7
    graph = gk.Graph(torch.tensor([[2**23], [0]]), (len(x), 1))
    assert gk.spmm(graph, x).tolist() == [[7] * 256]
    assert gk.sddmm(graph, x, x.new_ones(1, 256)).tolist() == [7 * 256]


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("weight_shape", [(), (2,), (2, 3)])
def test_derivatives(reduce, weight_shape):
    graph = gk.Graph(oracle.random_edges(4, 5, 11), (4, 6))
    oracle.assert_differentiable(
        lambda x, weight: gk.spmm(graph, x, weight, reduce), torch.randn(4, 2, 3), torch.randn(11, *weight_shape)
    )


@pytest.mark.parametrize("reduce", ["max", "min"])
@pytest.mark.parametrize("dtype", oracle.FLOATS)
def test_rounding_a_weighted_extreme_loses_no_gradient(reduce, dtype):
    graph = gk.Graph(torch.stack([torch.arange(40), torch.arange(40) % 4]), (40, 4))
    x, weight = torch.randn(40, 16, dtype=dtype, requires_grad=True), torch.rand(40) + 0.5
    gk.spmm(graph, x, weight, reduce).sum().backward()
    oracle.assert_close((x.grad / weight[:, None]).view(10, 4, 16).sum(0).to(dtype), torch.ones(4, 16))


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("dtype", oracle.FLOATS)
def test_nan_and_infinity_are_kept(reduce, dtype):
    values = torch.tensor([NAN, INF, -INF, 1], dtype=dtype)
    x = torch.cartesian_prod(values, values).t()
    edge_index = torch.tensor([[0, 1], [0, 0]])
    oracle.assert_close(gk.spmm(edge_index, x, reduce=reduce), oracle.spmm(edge_index, x.double(), None, 2, reduce))


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_float32_weights_on_16_bit_features(reduce):
    edge_index, x = oracle.random_edges(5, 5, 20), oracle.eighths(5, 16, dtype=torch.bfloat16)
    weight = oracle.eighths(20, 1).requires_grad_()
    out = gk.spmm(edge_index, x, weight, reduce)
    out.sum().backward()
    assert (out.dtype, weight.grad.dtype) == (torch.bfloat16, torch.float32)
    oracle.assert_close(out, oracle.spmm(edge_index, x.double(), weight.double(), 5, reduce))


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_sparse_matrices(layout):
    dense = torch.randn(4, 6) * (torch.rand(4, 6) < 0.5)
    oracle.assert_matches(
        lambda x, matrix: gk.spmm(matrix.to_sparse(layout=layout), x),
        lambda x, matrix: (matrix * (matrix != 0)) @ x,
        torch.randn(6, 3),
        dense,
    )


def test_each_entry_of_an_uncoalesced_matrix_is_an_edge():
    matrix = torch.sparse_coo_tensor([[1, 0, 1], [0, 1, 0]], [2.0, 3, 4], (2, 2))
    assert gk.spmm(matrix, torch.tensor([1.0, 10]), reduce="mean").tolist() == [30, 3]
    with pytest.raises(ValueError, match="coalesce"):
        gk.spmm(matrix.requires_grad_(), torch.ones(2), reduce="mean")


def test_inputs_are_unchanged_and_results_may_be_changed():
    inputs = oracle.random_edges(5, 5, 20), torch.randn(5, 3, requires_grad=True), torch.rand(20, requires_grad=True)
    copies = [each.detach().clone() for each in inputs]
    gk.spmm(*inputs).relu_().sum().backward()
    gk.sddmm(inputs[0], inputs[1], inputs[1]).relu_().sum().backward()
    assert all(map(torch.equal, inputs, copies))
