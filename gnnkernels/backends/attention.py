"""What fused attention computes, and the steps around its kernels, which all back ends share.

For edge j -> i and one head, with `extra` the edge's own term if there is one:

    gat     score = leaky(source[j] + extra + target[i])                    message = value[j]
    gatv2   score = <att, leaky(value[j] + extra + target[i])>              message = value[j]
    dot     score = factor * <source[j] + extra, target[i]>                 message = value[j] + extra

`factor` is the slope of `leaky` in the first two. The result is the sum of messages weighted by the softmax of the
scores and by the dropout mask. Every result here has the accumulator's dtype.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from gnnkernels.backends import memory
from gnnkernels.backends.csr import Csr, Hubs
from gnnkernels.backends.interface import accumulator

Kind = Literal["gat", "gatv2", "dot"]

# The dropout mask is a hash of the seed, edge and head: Chris Wellons's "lowbias32" mixer, applied twice.
MIX = 0x7FEB352D, 0x846CA68B
HEAD_STEP = 0x9E3779B9
DROPOUT_BITS = 24


class Attention(NamedTuple):
    kind: Kind
    value: Tensor  # [sources, heads, width]
    source: Any  # gat: [sources, heads], wide; dot: like `value`; gatv2: None
    target: Tensor  # gat: [targets, heads], wide; otherwise [targets, heads, width]
    extra: Any  # like `target`, but per edge; or None
    att: Any  # gatv2: [heads, width], wide
    seed: Any  # two int64 below 2^31; None without dropout
    factor: float
    dropout: float

    @property
    def drop_below(self) -> int:
        return round(self.dropout * 2**DROPOUT_BITS)

    @property
    def kept_scale(self) -> float:
        return 2**DROPOUT_BITS / max(1, 2**DROPOUT_BITS - self.drop_below)


class Upstream(NamedTuple):
    grad: Tensor  # [targets, heads, width]
    log_total: Tensor  # [targets, heads] log-sum-exp of the scores; finite even where none is
    delta: Tensor  # [targets, heads] <grad, out>


class Gradients(NamedTuple):
    """What one backward pass gives. GAT needs only the pass by source.

            by source: row, second, per_edge       by target: row, second, per_edge
    gat     value, source, the sum inside leaky
    gatv2   value, None, None                      target, each row's part of att, extra
    dot     value, source, None                    target, None, extra
    """

    row: Tensor
    second: Any
    per_edge: Any


def dropout_mask(a: Attention, edge: Tensor, heads: int) -> Tensor:
    """`[len(edge), heads]`: 0 where the edge is dropped, else the scale that keeps the mean."""

    def mix(bits: Tensor) -> Tensor:
        bits = bits & 0xFFFFFFFF
        bits = (bits ^ (bits >> 16)) * MIX[0] & 0xFFFFFFFF
        bits = (bits ^ (bits >> 15)) * (MIX[1] - 2**32) & 0xFFFFFFFF  # the same modulo 2^32, and fits in int64
        return bits ^ (bits >> 16)

    head = torch.arange(heads, device=edge.device)
    bits = mix(mix(edge.long() ^ a.seed[0])[:, None] + head * HEAD_STEP + a.seed[1])
    return (bits >> 32 - DROPOUT_BITS >= a.drop_below).to(accumulator(a.value.dtype)) * a.kept_scale


def attend_in_pieces(
    reduce_rows: Callable[..., Tensor], csr: Csr, hubs: Hubs, a: Attention, launch: Callable[..., Any]
) -> tuple[Tensor, Tensor]:
    """`launch(out, peak, total)` treats each piece as a row of its own, stored after the real ones."""
    heads, width = a.value.shape[1:]
    out, peak, total = (_per_item(csr, hubs, a, shape) for shape in [(heads, width), (heads,), (heads,)])
    if out.numel():
        launch(out, peak, total)
    log_total = peak.add_(total.log_())
    if hubs.num_hubs:
        of_pieces, hub_of_piece = hubs.by_hub, torch.searchsorted(hubs.row, hubs.piece_row)
        highest = reduce_rows(of_pieces, "max", log_total[csr.num_rows :])
        shares = (log_total[csr.num_rows :] - highest[hub_of_piece]).exp_()
        total = reduce_rows(of_pieces, "sum", shares)
        out[hubs.row] = reduce_rows(of_pieces, "sum", out[csr.num_rows :], shares).div_(total[..., None])
        log_total[hubs.row] = highest + total.log_()
    return _without_pieces(csr, out), _without_pieces(csr, log_total)


def differentiate_in_pieces(
    reduce_rows: Callable[..., Tensor], csr: Csr, hubs: Hubs, a: Attention, by_source: bool, launch: Callable[..., Any]
) -> Gradients:
    """`launch(gradients)` likewise."""
    gradients = allocate_gradients(a, csr.num_rows + hubs.num_pieces, csr.num_edges, by_source)
    if gradients.row.numel():
        launch(gradients)
    for each in gradients[:2]:
        if each is not None and hubs.num_hubs:
            each[hubs.row] = reduce_rows(hubs.by_hub, "sum", each[csr.num_rows :])
            _without_pieces(csr, each)
    return gradients


def allocate_gradients(a: Attention, num_rows: int, num_edges: int, by_source: bool) -> Gradients:
    def empty(count: int, like: Tensor) -> Tensor:
        return memory.empty(like, (count, *like.shape[1:]), accumulator(like.dtype))

    has_second = by_source != (a.kind == "gatv2")
    has_per_edge = a.kind == "gat" or (a.extra is not None and not by_source)
    return Gradients(
        empty(num_rows, a.value),
        empty(num_rows, a.target) if has_second else None,
        empty(num_edges, a.target) if has_per_edge else None,
    )


def _per_item(csr: Csr, hubs: Hubs, a: Attention, shape: tuple[int, ...]) -> Tensor:
    return memory.empty(a.value, (csr.num_rows + hubs.num_pieces, *shape), accumulator(a.value.dtype))


def _without_pieces(csr: Csr, per_item: Tensor) -> Tensor:
    return per_item.resize_(csr.num_rows, *per_item.shape[1:])  # a slice would be a view, which an op may not return
