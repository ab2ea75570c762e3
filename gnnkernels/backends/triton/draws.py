"""The counter-based generator, and searches within a row. A lane that is not `live` reads nothing."""

import triton
import triton.language as tl

from gnnkernels.backends import sampling

GAMMA = tl.constexpr(sampling.GAMMA)
FIRST_MIX, SECOND_MIX = map(tl.constexpr, sampling.MIX)


@triton.jit
def my_lanes(size: tl.tensor, LANES: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """This program's items, and which of them exist."""
    items = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)
    return items, items < size


@triton.jit
def any_lane(condition: tl.tensor) -> tl.tensor:
    return tl.max(condition.to(tl.int32)) > 0


@triton.jit
def bounds(ptr: tl.tensor, row: tl.tensor, live: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    return tl.load(ptr + row, live, 0).to(tl.int64), tl.load(ptr + row + 1, live, 0).to(tl.int64)


@triton.jit
def fork(key: tl.tensor, counter: tl.tensor) -> tl.tensor:
    bits = key.to(tl.uint64) + counter.to(tl.uint64) * GAMMA
    bits = (bits ^ (bits >> 30)) * FIRST_MIX
    bits = (bits ^ (bits >> 27)) * SECOND_MIX
    return bits ^ (bits >> 31)


@triton.jit
def uniform(key: tl.tensor, counter: tl.tensor) -> tl.tensor:
    return (fork(key, counter) >> 11).to(tl.float64) * 2.0**-53


@triton.jit
def first_above(values: tl.tensor, begin: tl.tensor, end: tl.tensor, bound: tl.tensor, live: tl.tensor) -> tl.tensor:
    """The first position from `begin` to `end` whose value exceeds `bound`, or `end`. The values ascend."""
    span = tl.where(live, end - begin, 0)
    longest = tl.max(span)
    while longest > 0:
        half = span >> 1
        is_beyond = (span > 0) & (tl.load(values + begin + half, span > 0, 0) <= bound)
        begin = tl.where(is_beyond, begin + half + 1, begin)
        span = tl.where(is_beyond, span - half - 1, half)
        longest = longest >> 1
    return begin


@triton.jit
def total_weight(cumulative: tl.tensor, begin: tl.tensor, end: tl.tensor, live: tl.tensor) -> tl.tensor:
    return (end - begin).to(tl.float64) if cumulative is None else tl.load(cumulative + end - 1, live, 0)


@triton.jit
def entry_at(cumulative: tl.tensor, begin: tl.tensor, end: tl.tensor, mass: tl.tensor, live: tl.tensor) -> tl.tensor:
    """The entry that covers `mass` when the row's weights are laid end to end; the last if none does."""
    if cumulative is None:
        entry = tl.minimum(begin + mass.to(tl.int64), end - 1)
    else:
        entry = first_above(cumulative, begin, end - 1, mass, live)
    return entry


@triton.jit
def draw_entry(
    cumulative: tl.tensor, begin: tl.tensor, end: tl.tensor, key: tl.tensor, counter: tl.tensor, live: tl.tensor
) -> tl.tensor:
    return entry_at(cumulative, begin, end, uniform(key, counter) * total_weight(cumulative, begin, end, live), live)


@triton.jit
def find_edge(ptr: tl.tensor, sorted_col: tl.tensor, row: tl.tensor, col: tl.tensor, live: tl.tensor) -> tl.tensor:
    """The last position of `col` in the row, or -1."""
    begin, end = bounds(ptr, row, live)
    last = first_above(sorted_col, begin, end, col, live) - 1
    return tl.where(tl.load(sorted_col + last, live & (last >= begin), -1) == col, last, -1)


@triton.jit(do_not_specialize=["size", "key"])
def uniforms_kernel(size: tl.tensor, out: tl.tensor, key: tl.tensor, LANES: tl.constexpr) -> None:
    item, exists = my_lanes(size, LANES)
    tl.store(out + item, uniform(key, item), exists)


@triton.jit(do_not_specialize=["size"])
def accumulate_kernel(size: tl.tensor, ptr: tl.tensor, weight: tl.tensor, LANES: tl.constexpr) -> None:
    """A lane owns a row, so that its sums round as they do on the CPU."""
    row, exists = my_lanes(size, LANES)
    entry, end = bounds(ptr, row, exists)
    total = tl.zeros((LANES,), tl.float64)
    remaining = tl.max(end - entry)
    while remaining > 0:
        total += tl.load(weight + entry, entry < end, 0)
        tl.store(weight + entry, total, entry < end)
        entry += 1
        remaining -= 1


@triton.jit(do_not_specialize=["size"])
def find_edges_kernel(
    size: tl.tensor, ptr: tl.tensor, sorted_col: tl.tensor, row: tl.tensor, col: tl.tensor, out: tl.tensor,
    LANES: tl.constexpr,
) -> None:  # fmt: skip
    pair, exists = my_lanes(size, LANES)
    found = find_edge(ptr, sorted_col, tl.load(row + pair, exists, 0), tl.load(col + pair, exists, 0), exists)
    tl.store(out + pair, found, exists)
