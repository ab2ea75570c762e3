"""Groups edges into rows with a stable counting sort, and compares index arrays."""

from collections.abc import Callable

import torch
from torch import Tensor

from gnnkernels.backends import memory
from gnnkernels.backends.csr import Csr
from gnnkernels.backends.numba.launch import Kernel, Pointer, tasks_for
from gnnkernels.backends.numba.tiles import prefetch_one

LOOKAHEAD = 24
COMPARE_BLOCK = 2048  # long enough to vectorise, short enough to stop soon after a difference


def sort_edges(row: Tensor, col: Tensor | None, num_rows: int) -> Csr:
    num_edges = row.numel()
    # Each task counts into a histogram of its own, so more tasks pay only while edges outnumber rows.
    num_tasks = min(torch.get_num_threads(), tasks_for(8 * num_edges), 1 + num_edges // max(1, num_rows))
    counts, ptr = memory.empty(row, (num_tasks, num_rows)), memory.empty(row, (num_rows + 1,))
    unsorted = _count.launch((), num_tasks, row, num_edges, num_rows, counts)
    _offsets.launch((), 1, counts, num_tasks, num_rows, ptr)
    if not unsorted:
        return Csr(ptr, torch.arange(num_edges, out=torch.empty_like(row)) if col is None else col)
    edge = memory.empty(row, (num_edges,))
    sorted_col = None if col is None else memory.empty(row, (num_edges,))
    _place.launch((), num_tasks, row, col, num_edges, num_rows, counts, edge, sorted_col)
    return Csr(ptr, edge if sorted_col is None else sorted_col, edge)


def equal(given: Tensor, kept: Tensor) -> bool:
    size = kept.numel()
    return not _differ.launch((), tasks_for(size), given.contiguous(), kept, size)


@Kernel
def _count() -> Callable[..., int]:
    def count(task: int, num_tasks: int, row: Pointer, num_edges: int, num_rows: int, counts: Pointer) -> int:
        mine = task * num_rows
        for r in range(num_rows):
            counts[mine + r] = 0
        descents = 0
        for e in range(num_edges * task // num_tasks, num_edges * (task + 1) // num_tasks):
            counts[mine + row[e]] += 1
            descents += row[e] < row[e - (e > 0)]
        return descents

    return count


@Kernel
def _offsets() -> Callable[..., int]:
    def offsets(task: int, num_tasks: int, counts: Pointer, num_histograms: int, num_rows: int, ptr: Pointer) -> int:
        """Turn each count into the position of that task's first edge in that row."""
        position = 0
        for r in range(num_rows):
            ptr[r] = position
            for histogram in range(num_histograms):
                count = counts[histogram * num_rows + r]
                counts[histogram * num_rows + r] = position
                position += count
        ptr[num_rows] = position
        return 0

    return offsets


@Kernel
def _place() -> Callable[..., int]:
    def place(
        task: int, num_tasks: int, row: Pointer, col: Pointer, num_edges: int, num_rows: int,
        cursors: Pointer, edge: Pointer, sorted_col: Pointer,
    ) -> int:  # fmt: skip
        mine = task * num_rows
        for e in range(num_edges * task // num_tasks, num_edges * (task + 1) // num_tasks):
            # Two steps ahead for the cursor, one for where it points.
            prefetch_one(cursors, mine + row[min(e + 2 * LOOKAHEAD, num_edges - 1)])
            coming = cursors[mine + row[min(e + LOOKAHEAD, num_edges - 1)]]
            prefetch_one(edge, coming)
            if col is not None:
                prefetch_one(sorted_col, coming)
            position = cursors[mine + row[e]]
            cursors[mine + row[e]] = position + 1
            edge[position] = e
            if col is not None:
                sorted_col[position] = col[e]
        return 0

    return place


@Kernel
def _differ() -> Callable[..., int]:
    def differ(task: int, num_tasks: int, a: Pointer, b: Pointer, size: int) -> int:
        begin, end = size * task // num_tasks, size * (task + 1) // num_tasks
        changed_bits = 0
        while begin < end and not changed_bits:
            for i in range(min(COMPARE_BLOCK, end - begin)):
                changed_bits |= a[begin + i] ^ b[begin + i]
            begin += COMPARE_BLOCK
        return changed_bits

    return differ
