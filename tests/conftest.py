import contextlib
import os
from pathlib import Path

import hypothesis
import pytest
import torch

import gnnkernels as gk
from gnnkernels import backends
from gnnkernels.backends import memory
from tests.gpu import host

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    phases=[hypothesis.Phase.generate],  # a seed cannot be shrunk, and each try may compile a kernel
    max_examples=15,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    folder = Path(os.environ.get("GNNKERNELS_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no data folder at {folder}; set GNNKERNELS_DATA")
    return folder


def pytest_addoption(parser):
    parser.addoption("--device", help="make tensors here, such as cuda; by default GPU kernels run on the host")


def pytest_configure(config):
    if config.getoption("device") in (None, "cpu"):
        os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported


def use_backend(request):
    name, chosen = request.param, request.config.getoption("device")
    device = torch.device(chosen or "cpu")
    if name == "cuda" and device.type == "cpu":
        host.install()
    if reason := backends.why_not(name, torch.empty(0, device=device).device, torch.float32):
        # A run on a GPU is meant to prove its kernels, so it must not pass by skipping them.
        (pytest.fail if device.type == "cuda" and name != "numba" else pytest.skip)(reason)
    with gk.backend(name), device if chosen else contextlib.nullcontext():
        yield name


backend = pytest.fixture(use_backend, name="backend", params=["reference", "numba", "triton", "cuda"])
gpu_backend = pytest.fixture(use_backend, name="gpu_backend", params=["triton", "cuda"])


@pytest.fixture
def hub_degree(backend):
    """Enough edges for a row of a small graph to be cut into several pieces."""
    return 4300 if backend == "numba" else 135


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
