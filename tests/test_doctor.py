import subprocess
import sys

import pytest
import torch

from gnnkernels import backends, cli
from gnnkernels.cli import doctor


def test_the_command_reports_every_back_end():
    done = subprocess.run([sys.executable, "-m", "gnnkernels", "doctor"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "numba: agrees with the reference" in done.stdout
    assert torch.cuda.is_available() or "cuda, triton: not usable: " in done.stdout


def test_gpu_back_ends_pass_its_check(gpu_backend):
    assert doctor._fault(gpu_backend, torch.empty(0).device) is None


@pytest.mark.parametrize(
    ("broken", "message"), [(lambda out: out + 0.1, "is off by"), (lambda out: out / 0 * 0, "nan"), (len, "Error")]
)
def test_a_faulty_back_end_is_reported(monkeypatch, capsys, broken, message):
    numba = backends.load("numba")
    dot_edges = numba.dot_edges
    monkeypatch.setattr(numba, "dot_edges", lambda *args: broken(dot_edges(*args)))
    assert cli.main(["doctor"]) == 1
    assert message in capsys.readouterr().out.partition("numba: FAILED")[2]


def test_a_missing_package_is_the_reason(monkeypatch):
    monkeypatch.setitem(sys.modules, "gnnkernels.backends.triton", None)
    monkeypatch.setattr(backends, "load", backends.load.__wrapped__)
    assert "cannot be imported" in backends.why_not("triton", torch.device("cuda", 0), torch.float32)
