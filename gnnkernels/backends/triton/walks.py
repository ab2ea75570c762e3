"""Random walks. A lane owns a walk."""

import triton
import triton.language as tl

from gnnkernels.backends import sampling
from gnnkernels.backends.triton.draws import (
    any_lane,
    bounds,
    draw_entry,
    entry_at,
    find_edge,
    fork,
    my_lanes,
    total_weight,
    uniform,
)

SPARE_TRIALS = tl.constexpr(sampling.SPARE_TRIALS)


@triton.jit(do_not_specialize=["size", "width", "key"])
def first_order_kernel(
    size: tl.tensor, ptr: tl.tensor, col: tl.tensor, cumulative: tl.tensor,
    start: tl.tensor, out: tl.tensor, width: tl.tensor, key: tl.tensor, LANES: tl.constexpr,
) -> None:  # fmt: skip
    walk, exists = my_lanes(size, LANES)
    here = tl.load(start + walk, exists, 0)
    tl.store(out + walk * width, here, exists)
    step = tl.full((), 1, tl.int64)
    while step < width:
        begin, end = bounds(ptr, here, exists)
        moves = begin < end
        entry = draw_entry(cumulative, begin, end, fork(key, step), walk, moves)
        here = tl.where(moves, tl.load(col + entry, moves, 0), here)
        tl.store(out + walk * width + step, here, exists)
        step += 1


@triton.jit(do_not_specialize=["size", "width", "key"])
def second_order_kernel(
    size: tl.tensor, ptr: tl.tensor, col: tl.tensor, cumulative: tl.tensor,
    start: tl.tensor, out: tl.tensor, width: tl.tensor, key: tl.tensor,
    chances: tl.tensor, sorted_col: tl.tensor, pair_weights: tl.tensor, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """Rejection sampling. In each round every lane makes one trial for its own step, so none waits for another.

    A lane that has failed too often scans its row instead, an entry a round, as the CPU's `_scan` does.
    """
    walk, exists = my_lanes(size, LANES)
    back_chance, near_chance, far_chance = tl.load(chances), tl.load(chances + 1), tl.load(chances + 2)
    excess = tl.maximum(back_chance - 1, 0)
    here = tl.load(start + walk, exists, 0)
    tl.store(out + walk * width, here, exists)
    before, step, trial = here, tl.full((LANES,), 1, tl.int64), tl.zeros((LANES,), tl.int64)
    back, forth = tl.full((LANES,), 1, tl.float64), tl.full((LANES,), 1, tl.float64)
    chosen, scanned_weight = tl.zeros((LANES,), tl.int64), tl.zeros((LANES,), tl.float64)
    live = exists & (step < width)
    while any_lane(live):
        begin, end = bounds(ptr, here, live)
        trial_key, scan_entry = fork(fork(key, step), trial), begin + trial - SPARE_TRIALS - (end - begin)
        moves = begin < end
        scans = moves & (scan_entry >= begin)
        total = total_weight(cumulative, begin, end, moves)
        extra = tl.where(step > 1, excess * back, 0)
        mass = uniform(trial_key, 2 * walk) * (total + extra)
        jumps_back = moves & ~scans & (mass >= total) & (extra > 0)
        entry = tl.where(scans, scan_entry, entry_at(cumulative, begin, end, tl.minimum(mass, total), moves & ~scans))
        candidate = tl.where(jumps_back, before, tl.load(col + entry, moves, 0))

        luck = uniform(trial_key, 2 * walk + 1)
        in_doubt = moves & (step > 1) & (candidate != before) & (scans | (luck >= tl.minimum(near_chance, far_chance)))
        is_near = find_edge(ptr, sorted_col, before, candidate, in_doubt) >= 0
        chance = tl.where(candidate == before, back_chance, tl.where(is_near, near_chance, far_chance))

        weight = chance
        if cumulative is not None:
            weight *= tl.load(cumulative + entry, scans, 0) - tl.load(
                cumulative + entry - 1, scans & (entry > begin), 0
            )
        scanned_weight = tl.where(scans, scanned_weight + weight, 0)
        chosen = tl.where(~scans | (entry == begin) | (luck * scanned_weight < weight), entry, chosen)
        advances = live & tl.where(scans, entry == end - 1, ~moves | (step == 1) | (luck < chance))

        follows = advances & moves & ~jumps_back
        arrival = tl.where(follows, tl.load(col + chosen, follows, 0), tl.where(jumps_back, before, here))
        tl.store(out + walk * width + step, arrival, advances)
        if pair_weights is not None:
            new_back = tl.where(follows, tl.load(pair_weights + 2 * chosen, follows, 0), forth)
            new_forth = tl.where(follows, tl.load(pair_weights + 2 * chosen + 1, follows, 0), back)
            back, forth = tl.where(advances, new_back, back), tl.where(advances, new_forth, forth)
        before, here = tl.where(advances, here, before), tl.where(advances, arrival, here)
        step, trial = step + advances.to(tl.int64), tl.where(advances, 0, trial + 1)
        live = live & (step < width)
