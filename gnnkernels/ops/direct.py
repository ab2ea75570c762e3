"""Sums and means over a graph so small that preparing it would cost more than the work.

A batch of molecules is seen once, and checking, sorting and caching it took as long as five layers' aggregations.
"""

from typing import Any

import torch
from torch import Tensor

from gnnkernels import backends
from gnnkernels.graph.tracing import is_concrete
from gnnkernels.graph.validate import check_ends, checked_size, size_covering
from gnnkernels.ops.dense import is_plain_cpu

MOST_ELEMENTS = 1 << 19  # edges times width; beyond this, a graph that is seen again is faster prepared
_DTYPES = torch.float32, torch.float64  # the kernel adds in the result itself


def suits(x: Any, indices: Any, dims: int) -> bool:
    """Whether `x` and an index (`dims` is 1) or an `edge_index` (2) are small, ordinary CPU tensors."""
    return (
        type(x) is type(indices) is Tensor
        and x.layout is indices.layout is torch.strided
        and is_plain_cpu(x)
        and is_concrete(indices)
        and x.dtype in _DTYPES
        and indices.is_cpu
        and indices.dtype in (torch.int64, torch.int32)
        and indices.dim() == dims
        and indices.shape[0] == (2 if dims == 2 else x.shape[0])
        and 0 < indices.shape[-1] * x.shape[1] <= MOST_ELEMENTS
        and backends.choice.name == "auto"
    )


def reduce_edges(edge_index: Tensor, x: Tensor, reduce: str) -> Tensor:
    source, target = edge_index.clone(memory_format=torch.contiguous_format).unbind()  # safe from later edits
    return _reduce(x, source, target, x.shape[0], reduce)


def reduce_groups(index: Tensor, x: Tensor, size: int | None, reduce: str) -> Tensor:
    size = size_covering(index, None, "batch") if size is None else checked_size(size, "size")
    return _reduce(x, None, index.clone(memory_format=torch.contiguous_format), size, reduce)


def _reduce(x: Tensor, source: Tensor | None, target: Tensor, size: int, reduce: str) -> Tensor:
    total = _add_rows(x, source, target, size)
    return total if reduce == "sum" else total / target.bincount(minlength=size).clamp_(min=1).unsqueeze(1)


def _add_rows(x: Tensor, source: Any, target: Any, size: int) -> Tensor:
    if is_plain_cpu(x) and x.dtype in _DTYPES:
        return _apply(x, source, target, size)
    messages = x if source is None else x.index_select(0, source)  # such as a gradient under `vmap`
    return messages if target is None else messages.new_zeros(size, x.shape[1]).index_add(0, target, messages)


class _AddRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, source: Any, target: Any, size: int) -> Tensor:
        ctx.transposed = target, source, x.shape[0]
        kernels: Any = backends.load("numba")
        out, num_edges = x.new_zeros(size, x.shape[1]), (source if target is None else target).shape[0]
        if not kernels.add_rows(out, x.contiguous(), source, target, num_edges):  # one of these names the value
            size_covering(target, size, "batch") if source is None else check_ends((source, target), len(x), size)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _add_rows(grad, *ctx.transposed), None, None, None


_apply = super(torch.autograd.Function, _AddRows).apply  # as in `Primitive`
