import pytest
import torch

import gnnkernels as gk
from gnnkernels.ops import direct
from tests import oracle


@pytest.mark.parametrize("reduce", ["sum", "mean"])
@pytest.mark.parametrize("width", [1, 7, 32, 100])
def test_matches_the_oracle(reduce, width):
    edge_index, x = oracle.random_edges(6, 5, 17).t().contiguous().t(), oracle.strided(oracle.eighths(7, width))
    index = torch.randint(3, (7,))
    oracle.assert_matches(
        lambda x: direct.reduce_edges(edge_index, x, reduce), lambda x: oracle.spmm(edge_index, x, None, 7, reduce), x
    )
    oracle.assert_matches(
        lambda x: direct.reduce_groups(index, x, 4, reduce), lambda x: oracle.scatter(x, index, 4, reduce), x
    )


def test_derivatives_of_every_kind():
    layer, edge_index = gk.nn.SAGEConv(3, 3).double(), oracle.random_edges(5, 5, 9)
    batch = torch.tensor([0, 0, 2, 1, 2])
    oracle.assert_differentiable(lambda x: gk.nn.global_mean_pool(layer(x, edge_index), batch), torch.randn(5, 3))


def test_a_small_graph_is_not_prepared_and_survives_an_edit():
    gk.cache.clear()
    edge_index, x = torch.tensor([[0, 0], [1, 2]]), torch.ones(3, 1, requires_grad=True)
    out = gk.nn.GINConv(torch.nn.Identity())(x, edge_index)
    edge_index.numpy()[:] = 99
    assert torch.autograd.grad(out.sum(), x)[0].flatten().tolist() == [3, 1, 1]
    assert gk.cache.info().entries == 0


@pytest.mark.parametrize("bad", [-1, 3, 2**40])
@pytest.mark.parametrize("end", [0, 1])
def test_a_bad_index_is_named(bad, end):
    edge_index = torch.zeros(2, 3, dtype=torch.int64)
    edge_index[end, 2] = bad
    with pytest.raises(IndexError, match=rf"edge_index\[{end}\].* holds {bad},"):
        gk.nn.SAGEConv(2, 2)(torch.ones(3, 2), edge_index)
    with pytest.raises(IndexError, match=f"holds {bad},"):
        gk.nn.global_add_pool(torch.ones(3, 2), edge_index[end], 3)
