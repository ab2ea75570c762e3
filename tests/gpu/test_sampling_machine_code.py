"""The sampling kernels compile for real cards, with arithmetic that rounds as the CPU's does."""

import os
import re
import subprocess
import sys

from tests.gpu import host
from tests.gpu.test_machine_code import disassemble


def test_sampling_kernels_compile(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.gpu.compile_triton_sampling", tmp_path, "80", "90"]
    subprocess.run(command, cwd=host.ROOT, env=environment, check=True)
    files = list(tmp_path.iterdir())
    assert len(files) == 2 * 15
    for file in files:
        (code,) = disassemble(file, file.name.split(".")[-2]).values()
        assert not re.search(r"\bDFMA\b", code), f"{file.name} fuses a multiply and an add"
        assert bool(re.search(r"\b(ATOMG?|REDG?)\b", code)) == file.name.startswith("claim"), file.name
