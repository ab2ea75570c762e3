"""Adds the CUDA extension where a suitable nvcc is present. GNNKERNELS_CUDA=0 skips it, and 1 requires it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

ROOT = Path(__file__).resolve().parent
OLDEST_NVCC = 12


def find_nvcc() -> str | None:
    home = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin", "nvcc")
    candidates = [os.environ.get("CUDACXX"), *((home, "nvcc") if "CUDA_HOME" in os.environ else ("nvcc", home))]
    for nvcc in filter(None, map(shutil.which, filter(None, candidates))):
        release = re.search(
            r"release (\d+)", subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout
        )
        if release and int(release[1]) >= OLDEST_NVCC:
            return str(nvcc)
    return None


class BuildWithCMake(build_ext):
    def build_extension(self, extension: Extension) -> None:
        import pybind11

        definitions = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_CUDA_COMPILER": NVCC,
            "CMAKE_INSTALL_PREFIX": Path(self.get_ext_fullpath(extension.name)).resolve().parent,
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
        }
        configure = ["-S", ROOT, "-B", self.build_temp, *(f"-D{name}={value}" for name, value in definitions.items())]
        build = ["--build", self.build_temp, "--config", "Release", "--target", "install", "--parallel"]
        try:
            for arguments in (configure, build):
                subprocess.run(["cmake", *arguments], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise CompileError(f"the CUDA extension did not build: {error}") from error


WANTED = os.environ.get("GNNKERNELS_CUDA", "")
if WANTED not in ("", "0", "1"):
    sys.exit(f"GNNKERNELS_CUDA must be 0, 1 or unset, got {WANTED!r}")
NVCC = None if WANTED == "0" else find_nvcc()
if WANTED == "1" and not NVCC:
    sys.exit(f"GNNKERNELS_CUDA=1, but no nvcc {OLDEST_NVCC} or newer was found through CUDACXX, CUDA_HOME or PATH")

setup(
    ext_modules=[Extension("gnnkernels.backends.cuda._C", [], optional=WANTED != "1")] if NVCC else [],
    cmdclass={"build_ext": BuildWithCMake},
)
