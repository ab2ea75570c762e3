"""Fused attention. Kernels are compiled for the exact number and width of the heads."""

from collections.abc import Callable
from typing import Any

import torch
from numba import njit
from torch import Tensor

from gnnkernels.backends.attention import (
    Attention,
    Gradients,
    Kind,
    Upstream,
    allocate_gradients,
    allocate_per_item,
    drop_pieces,
)
from gnnkernels.backends.csr import Csr
from gnnkernels.backends.numba.heads import after_dropout, any_above, per_column, sum_heads, tiles_for
from gnnkernels.backends.numba.launch import Kernel, Pointer, as_float, tasks_for
from gnnkernels.backends.numba.rows import reduce_rows
from gnnkernels.backends.numba.schedule import PIECE_SIZE, ROW_COST, rows_of_task
from gnnkernels.backends.numba.tiles import full, load, prefetch, store
from gnnkernels.backends.numba.vector import exp, leaky, maximum, multiply_add

LOOKAHEAD = 10  # entries; an edge takes about three times as long as in SpMM
# The running maximum is raised only when a score passes it by this much. That is rare, so the branch is predicted and
# an edge takes one `exp` rather than two. Weights of up to e^16 lose no precision.
SLACK = 16


def attend(csr: Csr, a: Attention) -> tuple[Tensor, Tensor]:
    hubs, (heads, width) = csr.hubs(PIECE_SIZE), a.value.shape[1:]
    out, peak, total = (allocate_per_item(csr, hubs, a, *shape) for shape in [(heads, width), (heads,), (heads,)])
    if out.numel():
        _launch(_attend, torch.finfo(out.dtype).min, csr, a, out, peak, total)
    log_total = peak.add_(total.log_())
    if hubs.num_hubs:  # a piece counts as much as its share of the hub's total
        of_pieces, hub_of_piece = hubs.by_hub, torch.searchsorted(hubs.row, hubs.piece_row)
        highest = reduce_rows(of_pieces, "max", log_total[csr.num_rows :])
        shares = (log_total[csr.num_rows :] - highest[hub_of_piece]).exp_()
        total = reduce_rows(of_pieces, "sum", shares)
        out[hubs.row] = reduce_rows(of_pieces, "sum", out[csr.num_rows :], shares).div_(total[..., None])
        log_total[hubs.row] = highest + total.log_()
    drop_pieces(csr, hubs, out, log_total)
    return out, log_total


def attend_backward(csr: Csr, a: Attention, upstream: Upstream, by_source: bool) -> Gradients:
    hubs = csr.hubs(PIECE_SIZE)
    gradients = allocate_gradients(a, csr.num_rows + hubs.num_pieces, csr.num_edges, by_source)
    if gradients.row.numel():
        _launch(_attend_backward, by_source, csr, a, *gradients, *upstream)
    for each in gradients[:2]:
        if each is not None and hubs.num_hubs:
            each[hubs.row] = reduce_rows(hubs.by_hub, "sum", each[csr.num_rows :])
    drop_pieces(csr, hubs, *gradients[:2])
    return gradients


def _launch(kernel: Kernel, constant: Any, csr: Csr, a: Attention, *own: Tensor | None) -> None:
    heads, width = a.value.shape[1:]
    hubs, (row_tile, head_tile) = csr.hubs(PIECE_SIZE), tiles_for(a.value.dtype, heads, width)
    kernel.launch(
        (a.kind, heads, width, row_tile.count, constant),
        hubs.num_pieces + tasks_for(3 * (csr.num_edges + ROW_COST * csr.num_rows) * max(heads * width, 16)),
        *own, a.value, a.source, a.target, a.extra, a.att, a.seed, a.factor, a.drop_below, a.kept_scale,
        csr.ptr, csr.col, csr.edge, csr.num_rows, hubs.piece_row, hubs.piece_begin, hubs.num_pieces,
        row_tile, head_tile, head_tile if a.kind == "gat" else row_tile,
    )  # fmt: skip


@njit(inline="always")
def _score(kind: str, of_source: Any, of_target: Any, att: Pointer, column: int, factor: float, row_tile: Any) -> Any:
    if kind == "dot":
        return sum_heads(of_source * of_target, row_tile) * factor
    inner = of_source + of_target
    if kind == "gat":
        return leaky(inner, inner, factor)
    return sum_heads(leaky(inner, inner, factor) * load(att, column, row_tile), row_tile)


@Kernel
def _attend(kind: Kind, heads: int, width: int, group: int, lowest: float) -> Callable[..., int]:
    """A task owns one piece of a hub, or a run of rows less its hubs, and takes each row's heads a group at a time."""
    score_width = 1 if kind == "gat" else width  # per head, of `source`, `target` and `extra`

    def attend(
        task: int, num_tasks: int, out: Pointer, peaks: Pointer, totals: Pointer,
        value: Pointer, source: Pointer, target: Pointer, extra: Pointer, att: Pointer, seed: Pointer,
        factor_bits: int, drop_below: int, kept_scale_bits: int,
        ptr: Pointer, col: Pointer, edge: Pointer, num_rows: int, piece_row: Pointer, piece_begin: Pointer,
        num_pieces: int, row_tile: Any, head_tile: Any, score_tile: Any,
    ) -> int:  # fmt: skip
        factor, kept_scale, last_entry = as_float(factor_bits), as_float(kept_scale_bits), ptr[num_rows] - 1
        first, last = rows_of_task(task, num_tasks, ptr, num_rows, piece_row, num_pieces)
        for row in range(first, last):
            begin, end, slot = ptr[row], ptr[row + 1], row
            if task < num_pieces:
                begin, end, slot = piece_begin[task], min(end, piece_begin[task] + PIECE_SIZE), num_rows + task
            elif end - begin > PIECE_SIZE:
                end = begin  # its pieces are merged over this empty result
            for start in range(0, heads, group):
                head = min(start, heads - group)  # the last group slides back, as the last register of a tile does
                of_target = load(target, (row * heads + head) * score_width, score_tile)
                peak, total, result = full(out, head_tile, lowest), full(out, head_tile, 0), full(out, row_tile, 0)
                for entry in range(begin, end):
                    coming = col[min(entry + LOOKAHEAD, last_entry)] * heads + head
                    prefetch(value, coming * width, row_tile)
                    there, at = col[entry] * heads + head, entry if edge is None else edge[entry]
                    if kind == "gatv2":
                        of_source = load(value, there * width, row_tile)
                    else:
                        prefetch(source, coming * score_width, score_tile)
                        of_source = load(source, there * score_width, score_tile)
                    if extra is not None:
                        of_edge = load(extra, (at * heads + head) * score_width, score_tile)
                        of_source = of_source + of_edge
                    score = _score(kind, of_source, of_target, att, head * width, factor, row_tile)

                    if entry == begin:
                        peak = maximum(peak, score)
                    elif any_above(score - peak, full(out, head_tile, SLACK)):
                        raised = maximum(peak, score)
                        shrink = exp(peak - raised)
                        peak, total, result = raised, total * shrink, result * per_column(shrink, row_tile)
                    weight = exp(score - peak)
                    total = total + weight
                    if seed is not None:
                        weight = after_dropout(weight, at, head, seed, drop_below)
                    message = load(value, there * width, row_tile)  # late, to leave `result` in registers
                    if kind == "dot" and extra is not None:
                        message = message + of_edge
                    result = multiply_add(per_column(weight, row_tile), message, result)
                total, here = maximum(total, 1), slot * heads + head  # below 1 only if no score was finite
                store(out, here * width, row_tile, result * per_column(kept_scale / total, row_tile), False)
                store(peaks, here, head_tile, peak, False)
                store(totals, here, head_tile, total, False)
        return 0

    return attend


@Kernel
def _attend_backward(kind: Kind, heads: int, width: int, group: int, by_source: bool) -> Callable[..., int]:
    """Shares out work as the forward pass does, and computes each edge's weight again."""
    score_width = 1 if kind == "gat" else width

    def attend_backward(
        task: int, num_tasks: int, row_grad: Pointer, second_grad: Pointer, edge_grad: Pointer,
        grad: Pointer, log_total: Pointer, delta: Pointer,
        value: Pointer, source: Pointer, target: Pointer, extra: Pointer, att: Pointer, seed: Pointer,
        factor_bits: int, drop_below: int, kept_scale_bits: int,
        ptr: Pointer, col: Pointer, edge: Pointer, num_rows: int, piece_row: Pointer, piece_begin: Pointer,
        num_pieces: int, row_tile: Any, head_tile: Any, score_tile: Any,
    ) -> int:  # fmt: skip
        factor, kept_scale, last_entry = as_float(factor_bits), as_float(kept_scale_bits), ptr[num_rows] - 1
        first, last = rows_of_task(task, num_tasks, ptr, num_rows, piece_row, num_pieces)
        for row in range(first, last):
            begin, end, slot = ptr[row], ptr[row + 1], row
            if task < num_pieces:
                begin, end, slot = piece_begin[task], min(end, piece_begin[task] + PIECE_SIZE), num_rows + task
            elif end - begin > PIECE_SIZE:
                continue
            for start in range(0, heads, group):
                head = min(start, heads - group)
                of_row, second = full(grad, row_tile, 0), full(grad, score_tile, 0)
                for entry in range(begin, end):
                    ahead = min(entry + LOOKAHEAD, last_entry)
                    coming = col[ahead] * heads + head
                    if by_source:
                        prefetch(grad, coming * width, row_tile)
                        prefetch(target, coming * score_width, score_tile)
                        prefetch(log_total, coming, head_tile)
                        prefetch(delta, coming, head_tile)
                    else:
                        prefetch(value, coming * width, row_tile)
                        if source is not None:
                            prefetch(source, coming * score_width, score_tile)
                    if edge is not None and edge_grad is not None:
                        prefetch(edge_grad, (edge[ahead] * heads + head) * score_width, score_tile)
                    near, far = row * heads + head, col[entry] * heads + head
                    j, i = (near, far) if by_source else (far, near)
                    at = entry if edge is None else edge[entry]
                    on_edge = (at * heads + head) * score_width

                    of_source = load(value if kind == "gatv2" else source, j * score_width, score_tile)
                    of_target = load(target, i * score_width, score_tile)
                    if extra is not None:
                        of_edge = load(extra, on_edge, score_tile)
                        of_source = of_source + of_edge
                    score = _score(kind, of_source, of_target, att, head * width, factor, row_tile)
                    weight = exp(score - load(log_total, i, head_tile))
                    kept = weight
                    if seed is not None:
                        kept = after_dropout(weight * kept_scale, at, head, seed, drop_below)
                    message, upstream = load(value, j * width, row_tile), load(grad, i * width, row_tile)
                    if kind == "dot" and extra is not None:
                        message = message + of_edge
                    d_score = kept * sum_heads(upstream * message, row_tile) - weight * load(delta, i, head_tile)

                    if by_source:
                        of_row = multiply_add(per_column(kept, row_tile), upstream, of_row)
                    if kind == "gat":
                        d_edge = leaky(of_source + of_target, d_score, factor)
                        second = second + d_edge
                    elif kind == "gatv2":
                        inner, d_columns = of_source + of_target, per_column(d_score, row_tile)
                        d_edge = leaky(inner, d_columns * load(att, head * width, row_tile), factor)
                        of_row = of_row + d_edge
                        second = multiply_add(d_columns, leaky(inner, inner, factor), second)
                    else:
                        d_columns = per_column(d_score * factor, row_tile)
                        d_edge = multiply_add(d_columns, of_target, per_column(kept, row_tile) * upstream)
                        second = multiply_add(d_columns, of_target, second)
                        if not by_source:
                            of_row = multiply_add(d_columns, of_source, of_row)
                    if edge_grad is not None:
                        store(edge_grad, on_edge, score_tile, d_edge, False)
                store(row_grad, (slot * heads + head) * width, row_tile, of_row, False)
                if second_grad is not None:
                    store(second_grad, (slot * heads + head) * score_width, score_tile, second, False)
        return 0

    return attend_backward
