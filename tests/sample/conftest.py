import pytest
import torch

from tests.conftest import use_backend

backend = pytest.fixture(use_backend, name="backend", params=["numba", "triton"])
triton_backend = pytest.fixture(use_backend, name="triton_backend", params=["triton"])


@pytest.fixture
def draws(backend):
    """How many samples a distribution is judged on. Triton's interpreter gets fewer."""
    return 4000 if backend == "triton" and torch.empty(0).is_cpu else 40_000
