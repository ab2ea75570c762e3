import pytest
import torch

import gnnkernels as gk
from tests.nn.twins import assert_same, assert_twins_agree, edges, features, twins


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("lambda_max", [None, 2.5, torch.tensor([2.5, 1.5])], ids=str)
@pytest.mark.parametrize("normalization", ["sym", "rw", None])
@pytest.mark.parametrize(("width", "flow"), [(3, "source_to_target"), (7, "target_to_source")])
def test_matches_pyg(width, flow, normalization, lambda_max, weighted):
    edge_index, batch = torch.cat([edges(), edges(5, 5, 8) + 9], 1), (torch.arange(14) >= 9).long()
    weight = features(edge_index.shape[1]).exp() if weighted else None
    layers = twins("ChebConv", 5, width, 4, normalization, flow=flow)
    lambda_max = lambda_max.double() if isinstance(lambda_max, torch.Tensor) else lambda_max
    assert_twins_agree(*layers, features(2, 14, 5), edge_index, weight, batch, lambda_max)


@pytest.mark.parametrize("width", [3, 7])
@pytest.mark.parametrize("terms", [1, 2, 5])
def test_any_number_of_terms(terms, width):
    assert_twins_agree(*twins("ChebConv", 5, width, terms, bias=False), features(9, 5), edges())


@pytest.mark.parametrize("weight", [None, torch.ones(0)])
def test_a_laplacian_of_zeros_gives_no_nan(weight):
    (ours, _), x = twins("ChebConv", 5, 3, 2, None, False), features(4, 5)
    assert_same(ours(x, edges()[:, :0], weight), ours.lins[0](x) - ours.lins[1](x))


def test_bad_input_is_named():
    layer, x, edge_index = gk.nn.ChebConv(2, 2, 2), torch.zeros(2, 2), torch.tensor([[0, 1], [1, 0]])
    with pytest.raises(ValueError, match=r"2 values of lambda_max need a batch of shape \[2\], got None"):
        layer(x, edge_index, lambda_max=torch.ones(2))
    with pytest.raises(ValueError, match="node 0 has the negative degree -3"):
        layer(x, edge_index, torch.tensor([-3.0, 1]))
