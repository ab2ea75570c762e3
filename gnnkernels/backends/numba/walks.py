"""Random walks. Each step of a walk waits for memory, so a thread advances a group of walks together."""

from collections.abc import Callable
from typing import Any

from numba import float64, int64, types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from gnnkernels.backends.numba.draws import draw_entry, entry_at, fork, inlined, share, total_weight, uniform
from gnnkernels.backends.numba.edge_set import home_slot, probe, slot_for
from gnnkernels.backends.numba.launch import Kernel, Pointer, tasks_for
from gnnkernels.backends.numba.tiles import prefetch_one
from gnnkernels.backends.sampling import SPARE_TRIALS, Bias, Rows

GROUP = 128
STEP_WORK = 64  # in feature elements
NO_ENTRY = -1


def walk(rows: Rows, start: Tensor, out: Tensor, key: int, bias: Bias | None) -> None:
    kernel = _second_order if bias else _first_order
    num_tasks = tasks_for(STEP_WORK * out.numel())
    kernel.launch((), num_tasks, rows.ptr, rows.col, rows.cumulative, start, out, *out.shape, key, *bias or ())


@intrinsic
def _per_walk(_: Any, number: types.NumberClass) -> Any:
    """Room on the stack for one number for each walk of a group."""

    def generate(context: Any, b: Any, signature: Any, args: Any) -> Any:
        return cgutils.alloca_once(b, context.get_data_type(number.dtype), size=GROUP)

    return types.CPointer(number.dtype)(number), generate


@Kernel
def _first_order() -> Callable[..., int]:
    def first_order(
        task: int, num_tasks: int, ptr: Pointer, col: Pointer, cumulative: Pointer,
        start: Pointer, out: Pointer, num_walks: int, width: int, key: int,
    ) -> int:  # fmt: skip
        here, entries = _per_walk(int64), _per_walk(int64)
        low, high = share(task, num_tasks, num_walks)
        for first in range(low, high, GROUP):
            size = min(GROUP, high - first)
            for w in range(size):
                here[w] = out[(first + w) * width] = start[first + w]
            for step in range(1, width):
                step_key = fork(key, step)
                for w in range(size):
                    begin, end = int64(ptr[here[w]]), int64(ptr[here[w] + 1])
                    entries[w] = draw_entry(cumulative, begin, end, step_key, first + w) if begin < end else NO_ENTRY
                    prefetch_one(col, entries[w])
                for w in range(size):
                    if entries[w] != NO_ENTRY:
                        here[w] = col[entries[w]]
                    out[(first + w) * width + step] = here[w]
                    prefetch_one(ptr, here[w])
        return 0

    return first_order


@inlined
def _weight_of(cumulative: Pointer, begin: int, entry: int) -> float:
    if cumulative is None:
        return 1.0
    return cumulative[entry] - (cumulative[entry - 1] if entry > begin else 0.0)


@inlined
def _scan(
    ptr: Pointer, col: Pointer, cumulative: Pointer, chances: Pointer, slots: Pointer,
    before: int, node: int, step_key: int, trial: int, walk: int,
) -> int:  # fmt: skip
    """One exact step, in a pass over the row: each entry displaces the choice with its share of the sum so far."""
    begin, end = int64(ptr[node]), int64(ptr[node + 1])
    chosen, total = begin, 0.0
    for entry in range(begin, end):
        candidate = int64(col[entry])
        is_near = slots[slot_for(slots, int64(ptr[before]), int64(ptr[before + 1]), candidate)] == candidate
        weight = _weight_of(cumulative, begin, entry) * chances[0 if candidate == before else 1 if is_near else 2]
        total += weight
        if uniform(fork(step_key, trial + entry - begin), 2 * walk + 1) * total < weight:
            chosen = entry
    return chosen


@Kernel
def _second_order() -> Callable[..., int]:
    def second_order(
        task: int, num_tasks: int, ptr: Pointer, col: Pointer, cumulative: Pointer,
        start: Pointer, out: Pointer, num_walks: int, width: int, key: int,
        chances: Pointer, slots: Pointer, pair_weights: Pointer,
    ) -> int:  # fmt: skip
        """Rejection sampling. In each round, the walks that are still `waiting` for this step make one trial.

        Lists grow by a store and a conditional increment, since no branch on a random number can be predicted.
        """
        before, here, candidate, entries = _per_walk(int64), _per_walk(int64), _per_walk(int64), _per_walk(int64)
        waiting, doubtful, homes = _per_walk(int64), _per_walk(int64), _per_walk(int64)
        back, forth = _per_walk(float64), _per_walk(float64)
        likes_near = chances[1] > chances[2]
        low, high = share(task, num_tasks, num_walks)
        for first in range(low, high, GROUP):
            size = min(GROUP, high - first)
            for w in range(size):
                before[w] = here[w] = candidate[w] = out[(first + w) * width] = start[first + w]
                back[w] = forth[w] = 1.0
            for step in range(1, width):
                step_key, trial, num_waiting = fork(key, step), 0, 0
                back_chance, least_chance = (chances[0], min(chances[1], chances[2])) if step > 1 else (1.0, 1.0)
                excess = max(back_chance - 1, 0.0)
                for w in range(size):
                    waiting[num_waiting], entries[w] = w, NO_ENTRY
                    num_waiting += ptr[here[w]] < ptr[here[w] + 1]
                while num_waiting:
                    trial_key = fork(step_key, trial)
                    for i in range(num_waiting):
                        w = waiting[i]
                        begin, end = int64(ptr[here[w]]), int64(ptr[here[w] + 1])
                        total, extra = total_weight(cumulative, begin, end), excess * back[w]
                        mass = uniform(trial_key, 2 * (first + w)) * (total + extra)
                        entry = entry_at(cumulative, begin, end, min(mass, total))
                        entries[w] = NO_ENTRY if (mass >= total) & (extra > 0) else entry
                        prefetch_one(col, entry)
                    num_tried, num_waiting, num_doubtful = num_waiting, 0, 0
                    for i in range(num_tried):
                        w = waiting[i]
                        drawn = int64(col[max(entries[w], 0)])
                        candidate[w] = before[w] if entries[w] == NO_ENTRY else drawn
                        goes_back = candidate[w] == before[w]
                        luck = uniform(trial_key, 2 * (first + w) + 1)
                        waiting[num_waiting] = doubtful[num_doubtful] = w
                        num_waiting += goes_back & (luck >= back_chance)
                        num_doubtful += (not goes_back) & (luck >= least_chance)
                    for i in range(num_doubtful):
                        w = doubtful[i]
                        homes[i] = home_slot(int64(ptr[before[w]]), int64(ptr[before[w] + 1]), candidate[w])
                        prefetch_one(slots, homes[i])
                    for i in range(num_doubtful):  # the likelier of near and far has chance 1, and only it is kept
                        w = doubtful[i]
                        slot = probe(slots, int64(ptr[before[w]]), int64(ptr[before[w] + 1]), candidate[w], homes[i])
                        waiting[num_waiting] = w
                        num_waiting += (slots[slot] == candidate[w]) != likes_near
                    trial += 1
                    if trial > SPARE_TRIALS:
                        num_tried, num_waiting = num_waiting, 0
                        for i in range(num_tried):
                            w = waiting[num_waiting] = waiting[i]
                            if trial < SPARE_TRIALS + ptr[here[w] + 1] - ptr[here[w]]:
                                num_waiting += 1
                            else:
                                entries[w] = _scan(
                                    ptr, col, cumulative, chances, slots, before[w], here[w], step_key, trial, first + w
                                )
                                candidate[w] = col[entries[w]]
                for w in range(size):
                    before[w], here[w] = here[w], candidate[w]
                    out[(first + w) * width + step] = here[w]
                    prefetch_one(ptr, here[w])
                    if pair_weights is not None:
                        if entries[w] == NO_ENTRY:
                            back[w], forth[w] = forth[w], back[w]
                        else:
                            back[w], forth[w] = pair_weights[2 * entries[w]], pair_weights[2 * entries[w] + 1]
        return 0

    return second_order
