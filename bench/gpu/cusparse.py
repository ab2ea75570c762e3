"""cuSPARSE's SpMM at its best: descriptors, workspace, preprocessing and the output are all made once."""

import ctypes
import functools
import weakref
from collections.abc import Callable
from ctypes import byref, c_float, c_int64, c_size_t, c_void_p

import torch
from torch import Tensor

ALGORITHMS = {"default": 0, "alg2": 6, "alg3": 12}  # cusparseSpMMAlg_t
DATA_TYPES = {torch.float32: 0, torch.bfloat16: 14}  # cudaDataType
INDEX_32I, BASE_ZERO, ROW_MAJOR, NOT_TRANSPOSED = 2, 0, 2, 0


@functools.cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL(torch._C.__file__)  # finds the cuSPARSE that torch links


def call(name: str, *args: object) -> None:
    if status := getattr(library(), f"cusparse{name}")(*args):
        raise RuntimeError(f"cusparse{name} returned status {status}")


def spmm(matrix: Tensor, x: Tensor, algorithm: str) -> Callable[[], Tensor]:
    """Runs on the default stream."""
    ptr, col, values = matrix.crow_indices(), matrix.col_indices(), matrix.values().to(x.dtype)
    out, data_type = x.new_zeros(len(matrix), x.shape[1]), DATA_TYPES[x.dtype]
    handle, a, b, c = (c_void_p() for _ in range(4))
    call("Create", byref(handle))
    arrays = (c_void_p(array.data_ptr()) for array in (ptr, col, values))
    call(
        "CreateCsr",
        byref(a),
        *map(c_int64, (*matrix.shape, len(col))),
        *arrays,
        INDEX_32I,
        INDEX_32I,
        BASE_ZERO,
        data_type,
    )
    for descriptor, dense in ((b, x), (c, out)):
        sizes = map(c_int64, (*dense.shape, dense.stride(0)))
        call("CreateDnMat", byref(descriptor), *sizes, c_void_p(dense.data_ptr()), data_type, ROW_MAJOR)
    one, zero, size = byref(c_float(1)), byref(c_float(0)), c_size_t()
    product = (
        handle,
        NOT_TRANSPOSED,
        NOT_TRANSPOSED,
        one,
        a,
        b,
        zero,
        c,
        DATA_TYPES[torch.float32],
        ALGORITHMS[algorithm],
    )
    call("SpMM_bufferSize", *product, byref(size))
    workspace = x.new_empty(max(1, size.value), dtype=torch.uint8)
    buffer = c_void_p(workspace.data_ptr())
    call("SpMM_preprocess", *product, buffer)

    def multiply() -> Tensor:
        call("SpMM", *product, buffer)
        return out

    def release(_tensors_kept_until_now: object) -> None:
        for name, thing in (("DestroySpMat", a), ("DestroyDnMat", b), ("DestroyDnMat", c), ("Destroy", handle)):
            call(name, thing)

    weakref.finalize(multiply, release, (ptr, col, values, x, workspace)).atexit = False
    return multiply
