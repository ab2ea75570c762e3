"""The dense steps around an aggregation.

On a CPU, faulting in a large result takes torch as long as computing it, so in plain eager code these write into
recycled memory. Everywhere else they are the ordinary torch expressions.
"""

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


def with_head_scores(h: Tensor, att: Tensor) -> tuple[Tensor, Tensor]:
    """`h`, and each head's dot product with each vector in `att`: `[nodes, len(att) * heads]`.

    Use the returned `h` once, and only for attention: the scores' gradient is added to that op's in place.
    """
    diagonal = torch.eye(att.shape[1], dtype=att.dtype, device=att.device)
    weight = (diagonal[:, :, None] * att[:, None]).flatten(2).flatten(0, 1)
    return _WithScores.apply(h, weight) if _is_plain_cpu(h, weight) else (h, functional.linear(h, weight))


def _is_plain_cpu(x: Tensor, *others: Tensor | None) -> bool:
    if not (is_concrete(x, *others) and x.is_cpu and x.dim() == 2) or torch.is_autocast_enabled("cpu"):
        return False
    return all(other is None or other.dtype is x.dtype for other in others)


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
    def forward(ctx: Any, h: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(h, weight)
        padded = functional.pad(weight.t(), (0, max(0, FAST_COLUMNS - len(weight))))
        return h, _product(h, padded.contiguous())[:, : len(weight)]

    @staticmethod
    def backward(ctx: Any, grad_h: Tensor, grad_scores: Tensor) -> tuple[Tensor, Tensor]:
        h, weight = ctx.saved_tensors
        in_place = is_concrete(grad_h, grad_scores) and not torch.is_grad_enabled()
        return (Tensor.addmm_ if in_place else Tensor.addmm)(grad_h, grad_scores, weight), grad_scores.t() @ h
