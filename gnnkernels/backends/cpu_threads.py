"""Runs a C function on as many threads as torch uses.

Borrowing torch's own OpenMP team costs about a microsecond, and needs no second pool to compete with it. Numba's
threading layers are never started: they reset torch's thread count, and die after a fork or on concurrent calls.
"""

import ctypes
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

Worker = ctypes.CFUNCTYPE(None, ctypes.c_void_p)

_forked = False


def run_on_threads(worker: Callable[[int], None], argument: int, threads: int) -> None:
    """Call `worker(argument)`, a `Worker`, on `threads` threads at once and wait for them all."""
    if threads == 1:
        worker(argument)
    elif parallel := _openmp_parallel():
        parallel(worker, argument, threads, 0)
    else:
        helpers = [_python_pool().submit(worker, argument) for _ in range(threads - 1)]
        worker(argument)
        for helper in helpers:
            helper.result()


@functools.cache
def _openmp_parallel() -> Callable[..., None] | None:
    # A forked child inherits the team's records but not its threads, and would wait for them for ever.
    if _forked or not torch.backends.openmp.is_available():
        return None
    # A look-up through torch's own library finds the runtime that torch links, whichever others are loaded.
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if parallel:
        parallel.argtypes, parallel.restype = [Worker, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint], None
    return parallel


@functools.cache
def _python_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="gnnkernels")


def _forget_threads() -> None:
    global _forked
    _forked = True
    _openmp_parallel.cache_clear()
    _python_pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
