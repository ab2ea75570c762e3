"""The sampling kernels compile for real cards, with arithmetic that rounds as the CPU's does."""

import os
import re
import subprocess
import sys

import pytest

from tests.gpu import host
from tests.gpu.test_machine_code import disassemble


@pytest.mark.parametrize("architecture", [80, 90])
def test_sampling_kernels_compile(architecture, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.gpu.compile_triton_sampling", str(architecture), tmp_path]
    subprocess.run(command, cwd=host.ROOT, env=environment, check=True)
    files = list(tmp_path.iterdir())
    assert len(files) == 15
    for file in files:
        (code,) = disassemble(file, architecture).values()
        assert not re.search(r"\bDFMA\b", code), f"{file.name} fuses a multiply and an add"
        assert bool(re.search(r"\b(ATOMG?|REDG?)\b", code)) == file.name.startswith("claim"), file.name
