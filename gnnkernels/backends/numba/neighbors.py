"""One hop of neighbour sampling, in separate passes so that the cache misses of each overlap."""

from collections.abc import Callable

import torch
from numba import int64
from torch import Tensor

from gnnkernels.backends import memory
from gnnkernels.backends.numba.draws import draw_entry, fork, inlined, share, uniform
from gnnkernels.backends.numba.launch import Kernel, Pointer, tasks_for
from gnnkernels.backends.numba.tiles import CACHE_LINE, prefetch_one
from gnnkernels.backends.sampling import UNSEEN, Fanout, Frontier, Picks, Rows

LOOKAHEAD = 32
PICK_WORK = 32  # in feature elements


def admit(rows: Rows, table: Tensor, nodes: Tensor, first_label: int, fanout: Fanout, are_seeds: bool) -> Frontier:
    size = nodes.numel()
    room = 1 + (size if are_seeds else min(size, table.numel()))
    fresh, offsets, totals = (memory.empty(nodes, (length,), torch.int64) for length in (room, room, 2))
    _admit.launch((), 1, rows.ptr, table, nodes, size, first_label, *fanout, int(are_seeds), fresh, offsets, totals)
    num_nodes, num_edges = totals.tolist()
    return Frontier(fresh[:num_nodes], first_label, offsets[: num_nodes + 1], num_edges)


def pick(rows: Rows, frontier: Frontier, fanout: Fanout, key: int, picks: Picks) -> None:
    nodes, first_label, offsets, num_edges = frontier
    num_tasks = tasks_for(PICK_WORK * num_edges)
    room = rows.max_degree + CACHE_LINE
    taken = memory.empty(nodes, (num_tasks, room), torch.uint8)
    _pick.launch(
        (), num_tasks, rows.ptr, rows.col, rows.edge, rows.cumulative, nodes, nodes.numel(), first_label, offsets,
        *fanout, key, taken, room, *picks,
    )  # fmt: skip


def forget(table: Tensor, nodes: Tensor) -> None:
    _forget.launch((), 1, table, nodes, nodes.numel())


@Kernel
def _forget() -> Callable[..., int]:
    def forget(task: int, num_tasks: int, table: Pointer, nodes: Pointer, num_nodes: int) -> int:
        for i in range(num_nodes):
            table[nodes[i]] = UNSEEN
        return 0

    return forget


@Kernel
def _admit() -> Callable[..., int]:
    def admit(
        task: int, num_tasks: int, ptr: Pointer, table: Pointer, nodes: Pointer, num_nodes: int, first_label: int,
        size: int, replace_below: int, are_seeds: int, fresh: Pointer, offsets: Pointer, totals: Pointer,
    ) -> int:  # fmt: skip
        count = 0
        for i in range(num_nodes):  # whether a node is new cannot be predicted, so nothing here branches on it
            prefetch_one(table, nodes[min(i + LOOKAHEAD, num_nodes - 1)])
            node = nodes[i]
            known = table[node]
            table[node] = nodes[i] = min(known, first_label + count)
            fresh[count] = node
            count += (known == UNSEEN) | are_seeds
        total = 0
        for i in range(count):
            offsets[i] = total
            if size:
                degree = ptr[fresh[i] + 1] - ptr[fresh[i]]
                total += size if 0 < degree < replace_below else min(degree, size)
        offsets[count] = total
        totals[0], totals[1] = count, total
        return 0

    return admit


@inlined
def _pick_distinct(
    cumulative: Pointer, begin: int, end: int, size: int, key: int, taken: Pointer, mine: int, out: Pointer, at: int
) -> None:
    """`size` entries of a row that has more. `taken` has a byte for each from `mine` on, and is left clear."""
    if cumulative is None:  # Floyd's algorithm
        for turn in range(size):
            last = end - begin - size + turn
            rank = int64(uniform(key, turn) * (last + 1))
            rank = last if taken[mine + rank] else rank
            taken[mine + rank] = 1
            out[at + turn] = begin + rank
    else:
        # Draw again after a repeat, but only among entries up to the heaviest that is left. No taken one outweighs it,
        # so at least one draw in `size` succeeds.
        filled = turn = 0
        while filled < size:
            entry = draw_entry(cumulative, begin, end, key, turn)
            out[at + filled] = entry
            filled += 1 - taken[mine + entry - begin]
            taken[mine + entry - begin] = 1
            turn += 1
            while taken[mine + end - 1 - begin]:
                end -= 1
    for turn in range(size):
        taken[mine + out[at + turn] - begin] = 0


@Kernel
def _pick() -> Callable[..., int]:
    def pick(
        task: int, num_tasks: int, ptr: Pointer, col: Pointer, edge: Pointer, cumulative: Pointer,
        nodes: Pointer, num_nodes: int, first_label: int, offsets: Pointer, size: int, replace_below: int, key: int,
        taken: Pointer, room: int, source: Pointer, target: Pointer, picked: Pointer,
    ) -> int:  # fmt: skip
        first, last = share(task, num_tasks, num_nodes)
        mine, cleared, stop = task * room, 0, offsets[last]
        for i in range(first, last):
            prefetch_one(ptr, nodes[min(i + LOOKAHEAD // 4, last - 1)])
            begin, end = int64(ptr[nodes[i]]), int64(ptr[nodes[i] + 1])
            at, count, label = offsets[i], offsets[i + 1] - offsets[i], first_label + i
            for turn in range(count):
                target[at + turn] = label
            if end - begin < replace_below:
                for turn in range(count):
                    picked[at + turn] = draw_entry(cumulative, begin, end, fork(key, label), turn)
            elif end - begin == count:
                for turn in range(count):
                    picked[at + turn] = begin + turn
            else:
                for rank in range(cleared, end - begin):  # a hub costs nothing to a batch that does not meet it
                    taken[mine + rank] = 0
                cleared = max(cleared, end - begin)
                _pick_distinct(cumulative, begin, end, size, fork(key, label), taken, mine, picked, at)
        for at in range(offsets[first], stop):
            coming = picked[min(at + LOOKAHEAD, stop - 1)]
            prefetch_one(col, coming)
            source[at] = col[picked[at]]
            if edge is not None:
                prefetch_one(edge, coming)
                picked[at] = edge[picked[at]]
        return 0

    return pick
