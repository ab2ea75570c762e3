"""The counter-based generator, and how one of its numbers chooses an entry of a row."""

from collections.abc import Callable
from typing import Any

from numba import float64, int64, njit, uint64
from torch import Tensor

from gnnkernels.backends.numba.launch import Kernel, Pointer, tasks_for
from gnnkernels.backends.sampling import GAMMA, MIX

inlined = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy", forceinline=True)

_FIRST_MIX, _SECOND_MIX = MIX


def uniforms(out: Tensor, key: int) -> None:
    _uniforms.launch((), tasks_for(4 * len(out)), out, len(out), key)


def accumulate(ptr: Tensor, weight: Tensor) -> None:
    _accumulate.launch((), tasks_for(len(weight)), ptr, len(ptr) - 1, weight)


@inlined
def share(task: int, num_tasks: int, size: int) -> Any:
    return size * task // num_tasks, size * (task + 1) // num_tasks


@inlined
def fork(key: int, counter: int) -> int:
    bits = uint64(key) + uint64(counter) * uint64(GAMMA)
    bits = (bits ^ bits >> uint64(30)) * uint64(_FIRST_MIX)
    bits = (bits ^ bits >> uint64(27)) * uint64(_SECOND_MIX)
    return bits ^ bits >> uint64(31)


@inlined
def uniform(key: int, counter: int) -> float:
    return int64(fork(key, counter) >> uint64(11)) * 2.0**-53


@inlined
def total_weight(cumulative: Pointer, begin: int, end: int) -> float:
    """Of a row's entries before `end`, of which there is at least one."""
    if cumulative is None:
        return float64(end - begin)
    return cumulative[end - 1]


@inlined
def entry_at(cumulative: Pointer, begin: int, end: int, mass: float) -> int:
    """The entry that covers `mass` when the row's weights are laid end to end; the last if none does."""
    if cumulative is None:
        return min(begin + int64(mass), end - 1)
    entry, span = int64(begin), end - begin
    while span > 1:
        half = span >> 1
        entry += half * (cumulative[entry + half - 1] <= mass)
        span -= half
    return entry


@inlined
def draw_entry(cumulative: Pointer, begin: int, end: int, key: int, counter: int) -> int:
    return entry_at(cumulative, begin, end, uniform(key, counter) * total_weight(cumulative, begin, end))


@Kernel
def _uniforms() -> Callable[..., int]:
    def uniforms(task: int, num_tasks: int, out: Pointer, size: int, key: int) -> int:
        for i in range(*share(task, num_tasks, size)):
            out[i] = uniform(key, i)
        return 0

    return uniforms


@Kernel
def _accumulate() -> Callable[..., int]:
    def accumulate(task: int, num_tasks: int, ptr: Pointer, num_rows: int, weight: Pointer) -> int:
        for row in range(*share(task, num_tasks, num_rows)):
            for entry in range(ptr[row] + 1, ptr[row + 1]):
                weight[entry] += weight[entry - 1]
        return 0

    return accumulate
