"""The dense steps around an aggregation.

On a CPU, faulting in a large result takes torch as long as computing it, so in plain eager code these write into
recycled memory. Everywhere else they are the ordinary torch expressions.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gnnkernels.backends import memory
from gnnkernels.graph.tracing import is_concrete

FAST_COLUMNS = 16  # MKL's product with fewer columns than this took up to three times as long


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if _is_plain_cpu(x, weight, bias) and x.shape[0] * max(weight.shape) * x.itemsize >= memory.RECYCLE_FROM:
        return _Linear.apply(x, weight, bias)
    return functional.linear(x, weight, bias)


def add(x: Tensor, term: Tensor) -> Tensor:
    """`x + term`, where `term` is like `x` or like one of its rows."""
    if _is_plain_cpu(x, term) and x.nbytes >= memory.RECYCLE_FROM:
        return _Add.apply(x, term)
    return x + term


def with_head_scores(h: Tensor, *atts: Tensor) -> tuple[Tensor, ...]:
    """`h`, then for each `att` of shape `[1, heads, width]` its product with each head of `h`: `[nodes, heads]`.

    Use the returned `h` once, and only for attention: the scores' gradient is added to that op's in place.
    """
    if _is_plain(h, *atts):
        return _WithScores.apply(h, *atts)
    return h, *functional.linear(h, _block_diagonal(atts)).chunk(len(atts), 1)


def _block_diagonal(atts: Sequence[Tensor]) -> Tensor:
    """`[len(atts) * heads, heads * width]`"""
    return torch.cat(list(atts)).mT.diag_embed(dim1=1, dim2=2).flatten(2).flatten(0, 1)


def _is_plain(x: Tensor, *others: Tensor | None) -> bool:
    if not (is_concrete(x, *others) and x.dim() == 2) or torch.is_autocast_enabled(x.device.type):
        return False
    return all(other is None or other.dtype is x.dtype for other in others)


def _is_plain_cpu(x: Tensor, *others: Tensor | None) -> bool:
    return x.is_cpu and _is_plain(x, *others)


def _product(a: Tensor, b: Tensor) -> Tensor:
    if torch.is_grad_enabled() or not _is_plain_cpu(a, b):
        return a @ b
    return torch.mm(a, b, out=memory.empty(a, (a.shape[0], b.shape[1])))


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        out = _product(x, weight.t())
        return out if bias is None else out.add_(bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), needs = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _product(grad, weight) if needs[0] else None,
            grad.t() @ x if needs[1] else None,
            grad.sum(0) if needs[2] else None,
        )


class _Add(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, term: Tensor) -> Tensor:
        return torch.add(x, term, out=memory.empty(x, x.shape))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad, grad  # autograd sums it over the rows for a term that was broadcast


class _WithScores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, h: Tensor, *atts: Tensor) -> tuple[Tensor, ...]:
        ctx.save_for_backward(h, weight := _block_diagonal(atts), *atts)
        if h.is_cpu:
            padded = functional.pad(weight.t(), (0, max(0, FAST_COLUMNS - len(weight))))
            scores = _product(h, padded.contiguous())[:, : len(weight)]
        else:
            scores = functional.linear(h, weight)
        return h, *scores.chunk(len(atts), 1)

    @staticmethod
    def backward(ctx: Any, grad_h: Tensor, *grads: Tensor) -> tuple[Tensor, ...]:
        (h, weight, *atts), grad_scores = ctx.saved_tensors, torch.cat(grads, 1)
        if is_concrete(grad_h, grad_scores) and not torch.is_grad_enabled():
            grad_h.addmm_(grad_scores, weight)
        else:
            grad_h = grad_h.addmm(grad_scores, _block_diagonal(atts))
        _, heads, width = atts[0].shape
        blocks = (grad_scores.t() @ h).view(len(atts), heads, heads, width)
        return grad_h, *blocks.diagonal(dim1=1, dim2=2).mT.split(1)
