"""Tells whether an edge exists in about one cache miss, even on a hub: each row has its own hash table."""

from collections.abc import Callable

import torch
from numba import int64, uint64
from torch import Tensor

from gnnkernels.backends import memory
from gnnkernels.backends.numba.draws import fork, inlined, share
from gnnkernels.backends.numba.launch import Kernel, Pointer, tasks_for
from gnnkernels.backends.sampling import Rows

SLOTS_PER_EDGE = 2  # more than 1, so that every probe ends at an empty slot
EMPTY = -1
PROBE_WORK = 32  # in feature elements


def edge_set(rows: Rows) -> Tensor:
    slots = memory.empty(rows.col, (SLOTS_PER_EDGE * len(rows.col),), torch.int32).fill_(EMPTY)
    _insert.launch((), tasks_for(PROBE_WORK * len(rows.col)), rows.ptr, len(rows.ptr) - 1, rows.col, slots)
    return slots


def find_edges(rows: Rows, edge_set: Tensor, row: Tensor, col: Tensor) -> Tensor:
    out = memory.empty(row, row.shape)
    _find.launch((), tasks_for(PROBE_WORK * len(row)), rows.ptr, edge_set, row, col, len(row), out)
    return out


@inlined
def home_slot(begin: int, end: int, node: int) -> int:
    """Where the search for `node` starts, in the row with entries `begin` to `end`."""
    return SLOTS_PER_EDGE * begin + int64(
        (fork(0, node) >> uint64(32)) * uint64(SLOTS_PER_EDGE * (end - begin)) >> uint64(32)
    )


@inlined
def probe(slots: Pointer, begin: int, end: int, node: int, slot: int) -> int:
    """From `slot` on, the first that holds `node` or is empty. The row must have an entry."""
    while (slots[slot] != node) & (slots[slot] != EMPTY):
        slot = slot + 1 if slot + 1 < SLOTS_PER_EDGE * end else SLOTS_PER_EDGE * begin
    return slot


@inlined
def slot_for(slots: Pointer, begin: int, end: int, node: int) -> int:
    return probe(slots, begin, end, node, home_slot(begin, end, node))


@Kernel
def _insert() -> Callable[..., int]:
    def insert(task: int, num_tasks: int, ptr: Pointer, num_rows: int, col: Pointer, slots: Pointer) -> int:
        for row in range(*share(task, num_tasks, num_rows)):
            begin, end = int64(ptr[row]), int64(ptr[row + 1])
            for entry in range(begin, end):
                node = int64(col[entry])
                slots[slot_for(slots, begin, end, node)] = node
        return 0

    return insert


@Kernel
def _find() -> Callable[..., int]:
    def find(
        task: int, num_tasks: int, ptr: Pointer, slots: Pointer, row: Pointer, col: Pointer, size: int, out: Pointer
    ) -> int:
        for i in range(*share(task, num_tasks, size)):
            begin, end = int64(ptr[row[i]]), int64(ptr[row[i] + 1])
            out[i] = -1
            if begin < end:
                slot = slot_for(slots, begin, end, col[i])
                out[i] = slot if slots[slot] != EMPTY else -1
        return 0

    return find
