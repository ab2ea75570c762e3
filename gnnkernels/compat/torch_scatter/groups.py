"""Brings torch_scatter's broadcast indices to the one-dimensional form that our ops take.

An index may differ along other dimensions than the reduced one. Each position in those dimensions is a "lane" with
groups of its own, and lanes are folded into the rows. Dimensions that the index only repeats along stay features, so
the usual vector index has no lanes and is passed on as it is.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gnnkernels import backends
from gnnkernels.compat.torch_scatter.utils import expand_to
from gnnkernels.graph.link import Link, link_raw, traced_size
from gnnkernels.graph.tracing import is_concrete
from gnnkernels.graph.validate import check_ptr, checked_size, size_covering
from gnnkernels.ops.arguments import NUMBERS, check_device, check_features, link_index
from gnnkernels.ops.linear import spread
from gnnkernels.ops.scatter import check_reduction, reduce_groups


class Groups(NamedTuple):
    """`length` positions along `dim`, assigned to `size` groups. Methods take and give tensors laid out like `src`."""

    link: Link
    dim: int
    length: int
    size: int
    lanes: tuple[int, ...] = ()
    has_spare: bool = False  # one more group, never shown, holds the positions that belong to none

    def reduce(self, src: Tensor, reduce: str, correction: int = 0) -> Tensor:
        check_reduction(src, reduce, correction)
        rows = reduce_groups(self.link, self.to_rows(src), reduce, correction)
        return self.from_rows(editable(rows) if reduce in ("max", "min", "logsumexp") else rows, src, self.size)

    def spread(self, values: Tensor) -> Tensor:
        """Each position's group's value, or 0 if it has no group."""
        if self.has_spare:
            values = functional.pad(values, (0, 0) * (values.dim() - 1 - self.dim) + (0, 1))
        return self.from_rows(spread(self.link, self.to_rows(values)), values, self.length)

    def counts(self, like: Tensor) -> Tensor:
        """The size of each group, in a shape that broadcasts with a result."""
        return self.reduce(self.ones(like, self.length), "sum")

    def ones(self, like: Tensor, length: int) -> Tensor:
        """Integer ones without the feature dimensions of `like`."""
        shape = [length if d == self.dim else size if d in self.lanes else 1 for d, size in enumerate(like.shape)]
        return like.new_ones(shape, dtype=torch.int64)

    def to_rows(self, tensor: Tensor) -> Tensor:
        if not self.lanes and not self.dim:
            return tensor
        front = (self.dim, *self.lanes)
        return tensor.movedim(front, tuple(range(len(front)))).flatten(0, len(self.lanes))

    def from_rows(self, rows: Tensor, like: Tensor, length: int) -> Tensor:
        if not self.lanes and not self.dim:
            return rows
        front, lane_sizes = (self.dim, *self.lanes), [like.shape[d] for d in self.lanes]
        if self.has_spare:
            rows = rows[: length * math.prod(lane_sizes)]
        # Callers of torch_scatter count on being able to `view` a result.
        return rows.unflatten(0, (length, *lane_sizes)).movedim(tuple(range(len(front))), front).contiguous()


def check_inputs(src: Tensor, index: Any, name: str, dim: int | None = None) -> int:
    """The dimension to work along: `dim`, or by default the last one of `index`."""
    check_features(src, "src", NUMBERS)
    check_features(index, name, (torch.int64, torch.int32))
    check_device(src, "src", index, name)
    if index.dim() > src.dim():
        raise ValueError(f"{name} has shape {list(index.shape)}, with more dimensions than src's {list(src.shape)}")
    dim = index.dim() - 1 if dim is None else dim
    if not -src.dim() <= dim < src.dim():
        raise IndexError(f"dim is {dim}, outside the range [{-src.dim()}, {src.dim()}) for src")
    return dim % src.dim()


def editable(result: Tensor) -> Tensor:
    """torch_scatter's results may be changed in place, so one that our backward pass reads is handed out as a copy."""
    return result.clone() if result.requires_grad else result


def shape_with(src: Tensor, dim: int, size: int) -> tuple[int, ...]:
    return (*src.shape[:dim], size, *src.shape[dim + 1 :])


def by_index(src: Tensor, index: Tensor, dim: int, length: int, size: int | None) -> Groups:
    """The groups of `length` positions. `src` gives the other dimensions."""
    lanes: tuple[int, ...] = ()
    if index.shape != (length,):
        index, lanes = _without_repeats(index, shape_with(src, dim, length), dim)
    if lanes:
        return _in_lanes(src, index, dim, size, lanes)
    link = link_index(index, src, size)
    return Groups(link, dim, length, link.num_dst)


def by_ptr(src: Tensor, indptr: Tensor, dim: int, length: int) -> Groups:
    """The segments of `length` positions. `src` gives the other dimensions."""
    if not indptr.shape[-1]:
        indptr = indptr.new_zeros((*indptr.shape[:-1], 1))
    size = indptr.shape[-1] - 1
    lanes: tuple[int, ...] = ()
    if indptr.dim() > 1:
        indptr, lanes = _without_repeats(indptr, shape_with(src, dim, size + 1), dim)
    if not lanes:
        return Groups(link_raw("ptr", indptr, length, size, backends.choice.name), dim, length, size)
    indptr = indptr.t().contiguous()
    if is_concrete(indptr):
        is_bad = (indptr.diff() < 0).any(1) | (indptr[:, 0] < 0) | (indptr[:, -1] > length)
        for bad in indptr[is_bad]:
            check_ptr(bad, length)
    positions = torch.arange(length, device=indptr.device).repeat(indptr.shape[0], 1)
    index = (torch.searchsorted(indptr, positions, right=True) - 1) % (size + 1)  # both ends go to the spare group
    return Groups(_in_lanes(src, index.t(), dim, size + 1, lanes).link, dim, length, size, lanes, has_spare=True)


def _without_repeats(index: Tensor, shape: tuple[int, ...], dim: int) -> tuple[Tensor, tuple[int, ...]]:
    """`index` as a vector, or as a matrix with a column for each lane, and the dimensions that make the lanes."""
    index = expand_to(index, shape, dim)
    others = [d for d in range(len(shape)) if d != dim]
    lanes = tuple(d for d in others if shape[d] == 0 or (shape[d] > 1 and index.stride(d) != 0))
    index = index.movedim(dim, 0)[(slice(None), *(slice(None) if d in lanes else 0 for d in others))]
    return index.flatten(1) if lanes else index, lanes


def _in_lanes(src: Tensor, index: Tensor, dim: int, size: int | None, lanes: tuple[int, ...]) -> Groups:
    if is_concrete(index):
        size = size_covering(index, size if size is None else checked_size(size, "dim_size"), "index")
    elif size is None:
        size = traced_size(index)
    length, num_lanes = index.shape
    # Lanes are interleaved, so an index out of range stays out of range, and compiled code refuses it too.
    folded = torch.arange(num_lanes, device=index.device).add(index, alpha=num_lanes).flatten()
    return Groups(link_index(folded, src, size * num_lanes), dim, length, size, lanes)
