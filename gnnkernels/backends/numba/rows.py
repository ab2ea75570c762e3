"""`reduce_rows`: one loop for SpMM, scatter, segment and gather, and for their gradients."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from numba import njit
from torch import Tensor

from gnnkernels.backends import memory
from gnnkernels.backends.csr import Csr
from gnnkernels.backends.interface import COMBINER, Mode, Winners, accumulator, identity, row_width
from gnnkernels.backends.numba.launch import Kernel, Pointer, tasks_for
from gnnkernels.backends.numba.schedule import LOOKAHEAD, PIECE_SIZE, PREFETCH_FROM, ROW_COST, first_row_from
from gnnkernels.backends.numba.tiles import count, full, head_of, load, nth, prefetch, rounded_for, store, tiling
from gnnkernels.backends.numba.vector import exp, is_zero, maximum, minimum, multiply_add, where_tied, with_nans_of


def reduce_rows(
    csr: Csr,
    mode: Mode,
    x: Tensor,
    weight: Tensor | None = None,
    winners: Winners | None = None,
    center: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    out = memory.empty(x, (csr.num_rows, *x.shape[1:]), dtype)
    if not out.numel():
        return out
    rival, rival_weight, pivot = winners or (None, None, center)
    any_weight = rival_weight if weight is None else weight
    width, heads = row_width(x), row_width(any_weight)
    per_feature = 1 < heads == width
    tiles = tiling(x.dtype, width, 1 if per_feature else heads)
    hubs = csr.hubs(PIECE_SIZE)
    wide = accumulator(x.dtype)
    partial = x.new_empty((hubs.num_pieces, width), dtype=wide) if hubs.num_pieces else _no_partial(wide)
    prefetching = (x if rival is None or mode == "won_transposed" else rival).nbytes >= PREFETCH_FROM
    _reduce.launch(
        (mode, wide, per_feature, prefetching),
        hubs.num_pieces + tasks_for((csr.num_edges + ROW_COST * csr.num_rows) * max(width, 16)),
        csr.ptr, csr.col, None if any_weight is None else csr.edge, csr.num_rows,
        hubs.piece_row, hubs.piece_begin, hubs.num_pieces, partial,
        x, weight, rival, rival_weight, pivot, out, width, heads, tiles,
    )  # fmt: skip
    if hubs.num_pieces:
        _merge.launch(
            (mode, wide),
            tasks_for(partial.numel()),
            csr.ptr, hubs.row, hubs.first_piece, hubs.num_hubs, partial, x, pivot, out, width, tiles,
        )  # fmt: skip
    return out


@functools.cache
def _no_partial(dtype: torch.dtype) -> Tensor:
    return torch.empty(0, dtype=dtype, device="cpu")


@njit(inline="always")
def _combine(combiner: str, total: Any, term: Any) -> Any:
    if combiner == "max":
        return maximum(total, term)
    if combiner == "min":
        return minimum(total, term)
    if combiner == "mul":
        return total * term
    return total + term


@njit(inline="always")
def _finish(mode: str, total: Any, degree: int, x: Pointer, best: Pointer, here: int, tile: Any) -> Any:
    if mode == "mean":
        return total / max(degree, 1)
    if mode == "share":
        return with_nans_of(load(x, here, tile) / maximum(total, 1), load(best, here, tile))
    return total


@Kernel
def _reduce(mode: Mode, wide: torch.dtype, per_feature: bool, prefetching: bool) -> Callable[..., int]:
    """A task owns one piece of a hub, or a run of rows less its hubs. A tile's total stays in registers throughout."""
    combiner = COMBINER[mode]
    start, when_empty = identity(combiner, wide), int(combiner == "mul")
    is_linear = mode in ("sum", "mean", "won", "won_transposed")
    gathers_x, gathers_rival = mode != "share", mode in ("share", "won")

    def reduce(
        task: int, num_tasks: int, ptr: Pointer, col: Pointer, edge: Pointer, num_rows: int,
        piece_row: Pointer, piece_begin: Pointer, num_pieces: int, partial: Pointer,
        x: Pointer, weight: Pointer, rival: Pointer, rival_weight: Pointer, pivot: Pointer, out: Pointer,
        width: int, heads: int, tiles: Any,
    ) -> int:  # fmt: skip
        is_piece = task < num_pieces
        if is_piece:
            first, last = piece_row[task], piece_row[task] + 1
        else:
            work, share, num_shares = ptr[num_rows] + ROW_COST * num_rows, task - num_pieces, num_tasks - num_pieces
            first = first_row_from(work * share // num_shares, ptr, num_rows, ROW_COST)
            last = first_row_from(work * (share + 1) // num_shares, ptr, num_rows, ROW_COST)
        last_entry = ptr[num_rows] - 1
        for row in range(first, last):
            begin, end, here = ptr[row], ptr[row + 1], row * width
            if end - begin > PIECE_SIZE:
                if not is_piece:
                    continue
                begin = piece_begin[task]
                end = min(end, begin + PIECE_SIZE)
            for number in range(count(tiles)):
                tile = nth(tiles, number)
                total = full(x, tile, start if end > begin else when_empty)
                for entry in range(begin, end):
                    if prefetching:
                        ahead = col[min(entry + LOOKAHEAD, last_entry)] * width
                        if gathers_x:
                            prefetch(x, ahead, tile)
                        if gathers_rival:
                            prefetch(rival, ahead, tile)
                        if mode == "won_transposed":
                            prefetch(pivot, ahead, tile)
                    there = col[entry] * width
                    at = (entry if edge is None else edge[entry]) * heads

                    term = load(x, there, tile) if gathers_x else full(x, tile, 1)
                    if rival is not None:
                        message = load(rival, there if gathers_rival else here, tile)
                        if rival_weight is not None:
                            factor = load(rival_weight, at, tile) if per_feature else rival_weight[at + head_of(tile)]
                            message = rounded_for(rival, message * factor)
                        term = where_tied(message, load(pivot, here if gathers_rival else there, tile), term)
                    elif mode == "squares":
                        term = term - load(pivot, here, tile)
                        term = term * term
                    elif mode == "exps":
                        term = exp(term - load(pivot, here, tile))
                    elif mode == "mul_nonzero":
                        term = term + is_zero(term)
                    elif mode == "zeros":
                        term = is_zero(term)

                    if weight is None:
                        total = _combine(combiner, total, term)
                    else:
                        scale = load(weight, at, tile) if per_feature else weight[at + head_of(tile)]
                        total = (
                            multiply_add(term, scale, total) if is_linear else _combine(combiner, total, term * scale)
                        )
                if is_piece:
                    store(partial, task * width, tile, total)
                else:
                    store(out, here, tile, _finish(mode, total, end - begin, x, pivot, here, tile))
        return 0

    return reduce


@Kernel
def _merge(mode: Mode, wide: torch.dtype) -> Callable[..., int]:
    """A task owns some hubs, and combines the pieces of each in order."""
    combiner = COMBINER[mode]

    def merge(
        task: int, num_tasks: int, ptr: Pointer, hub_row: Pointer, first_piece: Pointer, num_hubs: int,
        partial: Pointer, x: Pointer, pivot: Pointer, out: Pointer, width: int, tiles: Any,
    ) -> int:  # fmt: skip
        for hub in range(num_hubs * task // num_tasks, num_hubs * (task + 1) // num_tasks):
            row = hub_row[hub]
            for number in range(count(tiles)):
                tile = nth(tiles, number)
                total = load(partial, first_piece[hub] * width, tile)
                for piece in range(first_piece[hub] + 1, first_piece[hub + 1]):
                    total = _combine(combiner, total, load(partial, piece * width, tile))
                store(
                    out, row * width, tile, _finish(mode, total, ptr[row + 1] - ptr[row], x, pivot, row * width, tile)
                )
        return 0

    return merge
