import pytest
import torch

from gnnkernels.backends import memory
from gnnkernels.ops import dense
from tests import oracle


@pytest.fixture(autouse=True)
def _as_if_large(monkeypatch):
    monkeypatch.setattr(memory, "RECYCLE_FROM", 1)


def layer(x, weight, bias, att):
    h, *scores = dense.with_head_scores(dense.linear(x, weight, bias), *att.split(1))
    scores = torch.cat(scores, 1)
    return torch.cat([dense.add(dense.add(h * 2, bias), x), scores], 1)


def plain(x, weight, bias, att):
    h = x @ weight.t() + bias
    return torch.cat([2 * h + bias + x, torch.einsum("nhd,ahd->nah", h.view(5, 3, 2), att).flatten(1)], 1)


def test_matches_plain_torch_to_second_order():
    inputs = [torch.randn(*shape).double() for shape in [(5, 6), (6, 6), (6,), (2, 3, 2)]]
    oracle.assert_matches(layer, plain, *inputs)
    oracle.assert_differentiable(layer, *inputs)


def test_autocast_still_applies():
    with torch.autocast("cpu", torch.bfloat16):
        assert dense.linear(torch.ones(5, 6), torch.ones(2, 6), None).dtype == torch.bfloat16
