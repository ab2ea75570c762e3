"""One hop of neighbour sampling. The one atomic is an integer minimum, whose result does not depend on the order."""

import triton
import triton.language as tl

from gnnkernels.backends.triton.draws import any_lane, bounds, draw_entry, first_above, fork, my_lanes, uniform

TAILS = ["nodes", "source", "target", "picked"]  # these start anywhere in a batch's arrays


@triton.jit(do_not_specialize=["size", "first_label"], do_not_specialize_on_alignment=TAILS)
def claim_kernel(
    size: tl.tensor, table: tl.tensor, nodes: tl.tensor, first_label: tl.tensor, LANES: tl.constexpr
) -> None:
    """Each appearance of a node bids `first_label` plus its position. An earlier label, or the first bid, stays."""
    i, exists = my_lanes(size, LANES)
    tl.atomic_min(table + tl.load(nodes + i, exists, 0), (first_label + i).to(tl.int32), exists, sem="relaxed")


@triton.jit(
    do_not_specialize=["size", "first_label", "fanout", "replace_below", "are_seeds"],
    do_not_specialize_on_alignment=TAILS,
)
def count_kernel(
    size: tl.tensor, ptr: tl.tensor, table: tl.tensor, nodes: tl.tensor, first_label: tl.tensor,
    fanout: tl.tensor, replace_below: tl.tensor, are_seeds: tl.tensor, claims: tl.tensor, counts: tl.tensor,
    LANES: tl.constexpr,
) -> None:  # fmt: skip
    """`counts` is `[2, size]`: the nodes that each appearance adds to the frontier, and the edges to the next hop."""
    i, exists = my_lanes(size, LANES)
    node = tl.load(nodes + i, exists, 0)
    claim = tl.load(table + node, exists, 0)
    joins = exists & ((claim == first_label + i).to(tl.int32) + are_seeds > 0)
    begin, end = bounds(ptr, node, joins)
    degree = end - begin
    tl.store(claims + i, claim, exists)
    tl.store(counts + i, joins.to(tl.int64), exists)
    tl.store(
        counts + size + i, tl.where((degree > 0) & (degree < replace_below), fanout, tl.minimum(degree, fanout)), exists
    )


@triton.jit(do_not_specialize=["size", "first_label"], do_not_specialize_on_alignment=TAILS)
def label_kernel(
    size: tl.tensor, table: tl.tensor, nodes: tl.tensor, first_label: tl.tensor, claims: tl.tensor, sums: tl.tensor,
    fresh: tl.tensor, offsets: tl.tensor, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """`sums` is the running sum over both rows of `counts`, as one vector."""
    i, exists = my_lanes(size, LANES)
    node, claim = tl.load(nodes + i, exists, 0), tl.load(claims + i, exists, 0)
    first_seen = claim - first_label
    is_new = exists & (first_seen >= 0)
    label = tl.where(is_new, first_label + tl.load(sums + first_seen, is_new, 0) - 1, claim).to(tl.int32)
    tl.store(nodes + i, label, exists)
    tl.store(table + node, label, exists & (first_seen == i))
    rank = tl.load(sums + i - 1, exists & (i > 0), 0)
    joins = exists & (tl.load(sums + i, exists, 0) > rank)
    tl.store(fresh + rank, node.to(tl.int64), joins)
    tl.store(offsets + rank + 1, tl.load(sums + size + i, joins, 0) - tl.load(sums + size - 1), joins)
    tl.store(offsets + i, 0, i == 0)


@triton.jit
def _holds(taken: tl.tensor, rank: tl.tensor) -> tl.tensor:
    return tl.max((taken == rank.to(taken.dtype)[:, None]).to(tl.int32), 1) > 0


@triton.jit(
    do_not_specialize=["size", "first_label", "fanout", "replace_below", "key"], do_not_specialize_on_alignment=TAILS
)
def pick_distinct_kernel(
    size: tl.tensor, ptr: tl.tensor, cumulative: tl.tensor, nodes: tl.tensor, first_label: tl.tensor,
    offsets: tl.tensor, fanout: tl.tensor, replace_below: tl.tensor, key: tl.tensor, picked: tl.tensor,
    LANES: tl.constexpr, SLOTS: tl.constexpr,
) -> None:  # fmt: skip
    """A lane owns a row with more entries than `fanout`, and holds the ranks it has taken in registers.

    The rules are those of the CPU's `_pick_distinct`.
    """
    i, exists = my_lanes(size, LANES)
    begin, end = bounds(ptr, tl.load(nodes + i, exists, 0), exists)
    chooses = (end - begin > fanout) & (end - begin >= replace_below)
    row_key, slot = fork(key, first_label + i), tl.arange(0, SLOTS)[None, :]
    taken = tl.full((LANES, SLOTS), -1, ptr.dtype.element_ty)
    turn = tl.zeros((), tl.int64)
    if cumulative is None:
        turns = tl.max(tl.where(chooses, fanout, 0))
        while turn < turns:
            last = end - begin - fanout + turn
            rank = (uniform(row_key, turn) * (last + 1).to(tl.float64)).to(tl.int64)
            rank = tl.where(_holds(taken, rank), last, rank)
            taken = tl.where(slot == turn, rank.to(taken.dtype)[:, None], taken)
            turn += 1
    else:
        filled, live = tl.zeros((LANES,), tl.int32), chooses
        while any_lane(live):
            rank = draw_entry(cumulative, begin, end, row_key, turn, live) - begin
            is_new = live & ~_holds(taken, rank)
            taken = tl.where(is_new[:, None] & (slot == filled[:, None]), rank.to(taken.dtype)[:, None], taken)
            filled += is_new.to(tl.int32)
            live = live & (filled < fanout)
            turn += 1
            shrinks = live & _holds(taken, end - 1 - begin)
            while any_lane(shrinks):
                end -= shrinks.to(tl.int64)
                shrinks = live & _holds(taken, end - 1 - begin)
    at = tl.load(offsets + i, exists, 0)
    tl.store(picked + at[:, None] + slot, begin[:, None] + taken, chooses[:, None] & (slot < fanout))


@triton.jit(
    do_not_specialize=["size", "num_nodes", "first_label", "fanout", "replace_below", "key"],
    do_not_specialize_on_alignment=TAILS,
)
def pick_kernel(
    size: tl.tensor, ptr: tl.tensor, col: tl.tensor, edge: tl.tensor, cumulative: tl.tensor,
    nodes: tl.tensor, num_nodes: tl.tensor, first_label: tl.tensor, offsets: tl.tensor,
    fanout: tl.tensor, replace_below: tl.tensor, key: tl.tensor,
    source: tl.tensor, target: tl.tensor, picked: tl.tensor, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """A lane owns a sampled edge, so hubs need no care. Distinct choices are already in `picked`."""
    at, exists = my_lanes(size, LANES)
    zeros = tl.zeros((LANES,), tl.int64)
    i = first_above(offsets + 1, zeros, zeros + num_nodes, at, exists)
    turn = at - tl.load(offsets + i, exists, 0)
    begin, end = bounds(ptr, tl.load(nodes + i, exists, 0), exists)
    draws = exists & (end - begin < replace_below)
    entry = tl.where(end - begin > fanout, tl.load(picked + at, ~draws & (end - begin > fanout), 0), begin + turn)
    entry = tl.where(draws, draw_entry(cumulative, begin, end, fork(key, first_label + i), turn, draws), entry)
    tl.store(source + at, tl.load(col + entry, exists, 0).to(tl.int32), exists)
    tl.store(target + at, (first_label + i).to(tl.int32), exists)
    if edge is not None:
        entry = tl.load(edge + entry, exists, 0).to(tl.int64)
    tl.store(picked + at, entry, exists)
