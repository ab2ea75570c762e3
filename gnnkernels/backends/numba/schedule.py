"""Shares rows out among tasks."""

from numba import njit

from gnnkernels.backends.numba.launch import Pointer

PIECE_SIZE = 2048  # entries; it fixes the order of additions, so it must not depend on the thread count
ROW_COST = 4  # starting and storing a row costs about as much as this many entries
LOOKAHEAD = 16  # entries between a prefetch and its use
PREFETCH_FROM = 4 << 20  # bytes of features; below this they sit in the cache and prefetching only costs time


@njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
def first_row_from(work: int, ptr: Pointer, num_rows: int, row_cost: int) -> int:
    """The first row with at least `work` before it, counting 1 for an entry and `row_cost` for a row."""
    low, high = 0, num_rows
    while low < high:
        middle = (low + high) >> 1
        if ptr[middle] + row_cost * middle < work:
            low = middle + 1
        else:
            high = middle
    return low
