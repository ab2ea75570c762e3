import os
from pathlib import Path

import hypothesis
import pytest
import torch

import gnnkernels as gk
from gnnkernels.backends import memory

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    folder = Path(os.environ.get("GNNKERNELS_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no data folder at {folder}; set GNNKERNELS_DATA")
    return folder


@pytest.fixture(params=["reference", "numba"])
def backend(request):
    with gk.backend(request.param):
        yield request.param


@pytest.fixture(autouse=True)
def _fresh_and_poisoned(monkeypatch):
    """Seed torch, and fill fresh results with rubbish so that an element left unwritten fails."""
    torch.manual_seed(0)
    empty = memory.empty

    def poisoned(*args):
        out = empty(*args)
        return out.fill_(torch.nan if out.is_floating_point() else 113)

    monkeypatch.setattr(memory, "empty", poisoned)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
