"""Allocates the results of kernels."""

import ctypes
import mmap
import sys

import torch
from torch import Tensor

HUGE_FROM = 4 << 20

if sys.platform == "linux":
    _madvise = ctypes.CDLL(None).madvise
    _madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def empty(like: Tensor, shape: tuple[int, ...], dtype: torch.dtype | None = None) -> Tensor:
    """An uninitialised tensor on `like`'s device, on huge pages if it is large."""
    out = like.new_empty(shape, dtype=dtype)
    if out.nbytes >= HUGE_FROM and out.is_cpu and sys.platform == "linux":
        skip = -out.data_ptr() % mmap.PAGESIZE
        _madvise(out.data_ptr() + skip, out.nbytes - skip, mmap.MADV_HUGEPAGE)
    return out
