import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnnkernels as gk
from tests import oracle

pytestmark = pytest.mark.usefixtures("backend")
INF = torch.inf


@pytest.mark.parametrize("dtype", oracle.FLOATS)
def test_by_hand(dtype):
    src = torch.tensor([-INF, -INF, -INF, 0, 1000, 1000], dtype=dtype, requires_grad=True)
    for groups in ({"index": torch.tensor([0, 0, 1, 1, 3, 3])}, {"ptr": torch.tensor([0, 2, 4, 4, 6])}):
        out = gk.softmax(src, **groups)
        assert out.tolist() == [0, 0, 0, 1, 0.5, 0.5]
        assert torch.autograd.grad(out[-1], src)[0].tolist() == [0, 0, 0, 0, -0.25, 0.25]


def test_positions_outside_every_segment_are_zero_and_nan_stays_in_its_group():
    out = gk.softmax(torch.tensor([1e4, 3, torch.nan, 1, INF]), ptr=torch.tensor([1, 2, 4]))
    oracle.assert_close(out, torch.tensor([0, 1, torch.nan, torch.nan, 0]))


@given(oracle.seeds, st.sampled_from([(), (3,), (2, 8)]), st.sampled_from(oracle.FLOATS), st.sampled_from([0, -1]))
def test_matches_the_oracle(seed, trailing, dtype, dim):
    torch.manual_seed(seed)
    index = torch.randint(5, (1 + seed % 23,))
    oracle.assert_matches(
        lambda src: gk.softmax(src.movedim(0, dim), gk.Index(index), dim=dim).movedim(dim, 0),
        lambda src: oracle.softmax(src, index),
        torch.randn(len(index), *trailing, dtype=dtype),
    )


def test_derivatives():
    index = torch.tensor([2, 0, 2, 0, 2])
    oracle.assert_differentiable(lambda src: gk.softmax(src, index, num_nodes=4), torch.randn(5, 3))
