"""Compiles the sampling kernels for a GPU that is not there, as `compile_triton` does for the ops.

    python -m tests.gpu.compile_triton_sampling FOLDER 80 90

Writes one cubin for each variant. It calls the launchers directly, since a sampler needs each kernel's results.
"""

import sys
from pathlib import Path
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from gnnkernels.backends.sampling import Bias, Fanout, Rows
from gnnkernels.backends.triton import sampling

KEY = 2**61


def main(architecture, folder):
    target = GPUTarget("cuda", architecture, 32)
    driver = mock.Mock(get_current_target=lambda: target, get_current_stream=lambda _: 0)
    driver.get_current_device = lambda: architecture  # Triton keeps compiled kernels by device
    triton.runtime.driver.set_active(driver)

    def compile_only(kernel, grid):
        def launch(*args, **constants):
            compiled = kernel.warmup(*args, grid=grid, **constants)
            (folder / f"{kernel.__name__}.{compiled.hash[:8]}.{architecture}.cubin").write_bytes(compiled.asm["cubin"])

        return launch

    triton.JITFunction.__getitem__ = compile_only
    longs, reals, ints = (torch.zeros(4, dtype=dtype) for dtype in (torch.int64, torch.float64, torch.int32))
    plain, weighted = Rows(ints, ints, None, None, 10**5), Rows(longs, longs, longs, reals, 10**5)
    sampling.uniforms(reals, KEY)
    sampling.accumulate(ints, reals)
    sampling.find_edges(plain, ints, longs, longs)
    sampling.admit(plain, ints, ints, 0, Fanout(10, 0), True)
    for rows, pair_weights, fanouts in [(plain, None, [10, 100]), (weighted, reals, [10])]:
        for fanout in fanouts:
            sampling.pick(
                rows, sampling.Frontier(longs, 0, longs, 4), Fanout(fanout, 0), KEY, sampling.Picks(ints, ints, longs)
            )
        for bias in (None, Bias(reals, ints, pair_weights)):
            sampling.walk(rows, longs, longs.view(2, 2), KEY, bias)


if __name__ == "__main__":
    for architecture in sys.argv[2:]:
        main(int(architecture), Path(sys.argv[1]))
