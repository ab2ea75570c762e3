"""Whole layers that an earlier release saved with `torch.save`, each with its inputs and the output that it gave."""

from pathlib import Path

import pytest
import torch


@pytest.mark.parametrize("release", ["0.1"])
def test_saved_layers_give_the_same_output(release):
    cases = torch.load(Path(__file__).with_name("stored") / f"layers-{release}.pt", weights_only=False)
    assert len(cases) == 9
    for layer, inputs, output in cases:
        torch.testing.assert_close(layer(*inputs), output)
