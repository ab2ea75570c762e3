"""What fused attention computes, and the steps around its kernels, which all back ends share.

For edge j -> i and one head, with `extra` the edge's own term if there is one:

    gat     score = leaky(source[j] + extra + target[i])                    message = value[j]
    gatv2   score = <att, leaky(value[j] + extra + target[i])>              message = value[j]
    dot     score = factor * <source[j] + extra, target[i]>                 message = value[j] + extra

`factor` is the slope of `leaky` in the first two. The result is the sum of messages weighted by the softmax of the
scores and by the dropout mask. Every result here has the accumulator's dtype.
"""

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


def allocate_per_item(csr: Csr, hubs: Hubs, a: Attention, *shape: int) -> Tensor:
    """Kernels treat each piece of a hub as a row of its own, stored after the real ones, and then merge them."""
    return memory.empty(a.value, (csr.num_rows + hubs.num_pieces, *shape), accumulator(a.value.dtype))


def drop_pieces(csr: Csr, hubs: Hubs, *per_item: Tensor | None) -> None:
    for each in per_item:
        if each is not None and hubs.num_hubs:
            each.resize_(csr.num_rows, *each.shape[1:])  # a slice would be a view, which an op may not return
