"""The primitives with one result per edge."""

import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor

from gnnkernels.backends import memory
from gnnkernels.backends.csr import Csr
from gnnkernels.backends.interface import NO_WINNERS, EdgeOp, Winners, accumulator, row_width
from gnnkernels.backends.numba.launch import Kernel, Pointer, tasks_for
from gnnkernels.backends.numba.panels import packed, panels_for
from gnnkernels.backends.numba.schedule import first_row_from, lookahead_for, should_stream
from gnnkernels.backends.numba.tiles import (
    count,
    head_of,
    load,
    nth,
    prefetch,
    prefetch_one,
    rounded_for,
    store,
    tiling,
    without_overlap,
)
from gnnkernels.backends.numba.vector import sum_lanes, where_tied


def dot_edges(csr: Csr, x_col: Tensor, x_row: Tensor, heads: int, winners: Winners | None = None) -> Tensor:
    if heads == 1 and not winners and (panels := panels_for(csr, x_col, None)):
        parts = (dot_edges(csr, packed(x_col, columns), packed(x_row, columns), 1) for columns in panels)
        return functools.reduce(Tensor.add_, parts)
    out = memory.empty(x_col, (csr.num_edges, heads), accumulator(x_col.dtype))
    width = row_width(x_col)
    if not out.numel() or not width:
        return out.zero_()
    tiles = tiling(x_col.dtype, width, heads)
    _dot.launch(
        (),
        tasks_for(csr.num_edges * max(width, 16)),
        csr.ptr, csr.col, csr.edge, csr.num_rows, x_col, x_row, *(winners or NO_WINNERS),
        out, width, heads, tiles, lookahead_for(x_col, tiles),
    )  # fmt: skip
    return out


def map_edges(source: Tensor, target: Tensor, x_src: Tensor, x_dst: Tensor, op: EdgeOp) -> Tensor:
    out = memory.empty(x_src, (source.numel(), *x_src.shape[1:]))
    if out.numel():
        width = row_width(x_src)
        tiles = tiling(x_src.dtype, width, 1)
        _map.launch(
            (op, should_stream(len(out), width, out.dtype, tiles)),
            tasks_for(out.numel()),
            source, target, source.numel(), x_src, x_dst, out, width, tiles, lookahead_for(x_src, tiles),
        )  # fmt: skip
    return out


@Kernel
def _dot() -> Callable[..., int]:
    """A task owns a run of entries, which may start or end inside a row. The row's own tile stays in registers."""

    def dot(
        task: int, num_tasks: int, ptr: Pointer, col: Pointer, edge: Pointer, num_rows: int,
        x_col: Pointer, x_row: Pointer, rival: Pointer, rival_weight: Pointer, best: Pointer,
        out: Pointer, width: int, heads: int, tiles: Any, lookahead: int | None,
    ) -> int:  # fmt: skip
        num_edges = ptr[num_rows]
        begin, stop = num_edges * task // num_tasks, num_edges * (task + 1) // num_tasks
        row = first_row_from(begin + 1, ptr, num_rows, 0) - 1
        while begin < stop:
            end, here = min(ptr[row + 1], stop), row * width
            for number in range(count(tiles)):
                tile = nth(tiles, number)
                continues_head = number > 0 and head_of(nth(tiles, number - 1)) == head_of(tile)
                own = load(x_row, here, tile)
                for entry in range(begin, end):
                    if lookahead is not None:
                        coming = min(entry + lookahead, num_edges - 1)
                        prefetch(x_col, col[coming] * width, tile)
                        if edge is not None:
                            prefetch_one(out, edge[coming] * heads)
                            if rival_weight is not None:
                                prefetch_one(rival_weight, edge[coming] * heads)
                    there = col[entry] * width
                    at = (entry if edge is None else edge[entry]) * heads + head_of(tile)
                    products = own * load(x_col, there, tile)
                    if rival is not None:
                        message = load(rival, there, tile)
                        if rival_weight is not None:
                            message = rounded_for(rival, message * rival_weight[at])
                        products = where_tied(message, load(best, here, tile), products)
                    total = sum_lanes(without_overlap(products, tile))
                    out[at] = out[at] + total if continues_head else total
            begin, row = end, row + 1
        return 0

    return dot


@Kernel
def _map(op: EdgeOp, streaming: bool) -> Callable[..., int]:
    def map_(
        task: int, num_tasks: int, source: Pointer, target: Pointer, num_edges: int,
        x_src: Pointer, x_dst: Pointer, out: Pointer, width: int, tiles: Any, lookahead: int | None,
    ) -> int:  # fmt: skip
        for e in range(num_edges * task // num_tasks, num_edges * (task + 1) // num_tasks):
            for number in range(count(tiles)):
                tile = nth(tiles, number)
                if lookahead is not None:
                    ahead = min(e + lookahead, num_edges - 1)
                    prefetch(x_src, source[ahead] * width, tile)
                    prefetch(x_dst, target[ahead] * width, tile)
                a, b = load(x_src, source[e] * width, tile), load(x_dst, target[e] * width, tile)
                store(out, e * width, tile, a + b if op == "add" else a - b if op == "sub" else a * b, streaming)
        return 0

    return map_
