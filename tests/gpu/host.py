"""Compiles csrc/ for the host, bindings included, and puts it behind the real CUDA launchers."""

import functools
import hashlib
import importlib.util
import os
import shutil
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import pytest

from gnnkernels.backends import cuda

ROOT = Path(__file__).parents[2]
STAND_INS = Path(__file__).with_name("host_cuda")
BUILDS = ROOT / "build" / "host"
# A misaligned load is fatal on a GPU and harmless here, so it is always trapped.
FLAGS = ["-std=c++17", "-fPIC", "-fwrapv", "-fvisibility=hidden", "-fsanitize=alignment", "-fno-sanitize-recover"]


def build(source=ROOT / "csrc", sanitize=False):
    """The module's path. Objects are kept by content, so a second build is free."""
    import pybind11

    includes = [f"-I{folder}" for folder in (STAND_INS, pybind11.get_include(), sysconfig.get_path("include"))]
    # Its own namespace lets it load beside the real extension.
    defines = ['-DGNNKERNELS_DEVICE_TYPE="cpu"', "-Dgnnkernels=gnnkernels_on_host"]
    headers = sorted([*source.glob("*.h"), *source.glob("*.cuh"), *STAND_INS.glob("*.h")])
    kernel_flags = [*FLAGS, *(["-fsanitize=address"] if sanitize else [])]

    def compile_one(file):
        flags = [*(kernel_flags if file.suffix == ".cu" else FLAGS), *includes, *defines]
        return _make(".o", [*flags, "-c", "-x", "c++"], [file], headers)

    with ThreadPoolExecutor() as pool:
        objects = list(pool.map(compile_one, sorted([*source.glob("*.cu"), *source.glob("*.cpp")])))
    return _make(".so", [*kernel_flags, "-shared"], objects, [])


def _make(suffix, flags, inputs, headers):
    digest = hashlib.sha256(b"".join([repr(flags).encode(), *(file.read_bytes() for file in [*inputs, *headers])]))
    output = BUILDS / (digest.hexdigest()[:16] + suffix)
    BUILDS.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{output}.lock"):  # test workers build at the same time
        if not output.exists():
            subprocess.run(["g++", *flags, *inputs, "-o", f"{output}.part"], check=True)
            os.replace(f"{output}.part", output)
    return output


def require_compiler():
    if not shutil.which("g++") or sysconfig.get_platform().split("-")[0] != "linux":
        pytest.skip("running CUDA sources on the host needs Linux and g++")


@functools.cache
def install():
    """GNNKERNELS_HOST_MODULE names another build to use, such as one with a sanitizer."""
    require_compiler()
    spec = importlib.util.spec_from_file_location("_C", os.environ.get("GNNKERNELS_HOST_MODULE") or build())
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    cuda.extension = lambda: module
    return module
