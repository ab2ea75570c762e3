"""The kernels with one result per edge. Their work is the same for every edge, so hubs need no care."""

import triton
import triton.language as tl

from gnnkernels.backends.triton.common import my_block, won


@triton.jit(do_not_specialize=["num_items", "packs", "heads"])
def dot_edges_kernel(
    out: tl.tensor, num_items: tl.tensor, packs: tl.tensor,
    source: tl.tensor, target: tl.tensor, edge: tl.tensor, x_src: tl.tensor, x_dst: tl.tensor,
    rival: tl.tensor, rival_weight: tl.tensor, best: tl.tensor, heads: tl.tensor,
    VECTOR: tl.constexpr, ITEMS: tl.constexpr, COLUMNS: tl.constexpr, HAS_HEADS: tl.constexpr,
) -> None:  # fmt: skip
    """An item is one head of one edge, which is `packs` vectors wide."""
    WIDE: tl.constexpr = out.dtype.element_ty
    item, column = my_block(num_items, ITEMS, COLUMNS)
    head_width, exists = packs.to(tl.int64) * VECTOR, item < num_items
    entry = item // heads if HAS_HEADS else item
    head = item - entry * heads
    from_source = (tl.load(source + entry, exists, 0).to(tl.int64) * heads + head) * head_width + column
    from_target = (tl.load(target + entry, exists, 0).to(tl.int64) * heads + head) * head_width + column
    at = item if edge is None else tl.load(edge + entry, exists, 0).to(tl.int64) * heads + head
    total = tl.zeros((ITEMS, COLUMNS), WIDE)
    slab = 0
    while slab < tl.cdiv(packs, COLUMNS // VECTOR):
        done = slab * COLUMNS
        mask = exists & (column + done < head_width)
        products = tl.load(x_src + from_source + done, mask, 0).to(WIDE)
        products *= tl.load(x_dst + from_target + done, mask, 0).to(WIDE)
        if rival is not None:
            message = tl.load(rival + from_source + done, mask, 0).to(WIDE)
            if rival_weight is not None:
                message *= tl.load(rival_weight + at, exists, 0)
            reached = tl.load(best + from_target + done, mask, 0).to(WIDE)
            products = tl.where(won(message, reached, rival.dtype.element_ty), products, 0)
        total += products
        slab += 1
    tl.store(out + at, tl.sum(total, 1, keep_dims=True), exists)


@triton.jit(do_not_specialize=["num_items", "packs"])
def map_edges_kernel(
    out: tl.tensor, num_items: tl.tensor, packs: tl.tensor,
    source: tl.tensor, target: tl.tensor, x_src: tl.tensor, x_dst: tl.tensor,
    VECTOR: tl.constexpr, ITEMS: tl.constexpr, COLUMNS: tl.constexpr, OP: tl.constexpr, WIDE: tl.constexpr,
) -> None:  # fmt: skip
    """An item is an edge."""
    edge, column = my_block(num_items, ITEMS, COLUMNS)
    width, exists = packs.to(tl.int64) * VECTOR, edge < num_items
    mask = exists & (column < width)
    a = tl.load(x_src + tl.load(source + edge, exists, 0) * width + column, mask, 0).to(WIDE)
    b = tl.load(x_dst + tl.load(target + edge, exists, 0) * width + column, mask, 0).to(WIDE)
    result = a + b if OP == "add" else a - b if OP == "sub" else a * b
    tl.store(out + edge * width + column, result.to(out.dtype.element_ty), mask)
