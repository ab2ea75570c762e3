"""torch_scatter's conventions for results: what `out=` contributes, and which position an extremum came from."""

import torch
from torch import Tensor

from gnnkernels.backends.interface import accumulator
from gnnkernels.compat.torch_scatter.groups import Groups, shape_with
from gnnkernels.ops.arguments import NUMBERS, check_choice, check_device, check_features


def segment_reduction(reduce: str) -> str:
    """Our name for one of the reductions that the `segment` functions take."""
    check_choice(reduce, "reduce", ("sum", "add", "mean", "min", "max"))
    return "sum" if reduce == "add" else reduce


def size_of(out: Tensor, src: Tensor, dim: int, required: int | None = None) -> int:
    """The size of `out` along `dim`, once it is known to fit `src`."""
    check_features(out, "out", NUMBERS)
    check_device(out, "out", src, "src")
    if out.dtype is not src.dtype:
        raise TypeError(f"out must have the dtype of src, {src.dtype}; got {out.dtype}")
    if out.dim() != src.dim():
        raise ValueError(f"out must have {src.dim()} dimensions like src, got shape {list(out.shape)}")
    wanted = shape_with(src, dim, out.shape[dim] if required is None else required)
    if out.shape != wanted:
        raise ValueError(f"out must have shape {list(wanted)}, got {list(out.shape)}")
    return out.shape[dim]


def reduce_into(out: Tensor | None, groups: Groups, src: Tensor, reduce: str) -> Tensor:
    """The reduction, starting from the values in `out` if there is one."""
    if out is None:
        return groups.reduce(src, reduce)
    if reduce == "mean":
        total = groups.reduce(src.to(accumulator(src.dtype)), "sum") + out
        rounding = None if src.is_floating_point() else "floor"
        return out.copy_(total.div(groups.counts(src).clamp(min=1), rounding_mode=rounding))
    result = groups.reduce(src, reduce)
    if reduce in ("max", "min"):
        return out.copy_(result.where(_replaces(result, out, groups, reduce), out))
    return out.add_(result) if reduce == "sum" else out.mul_(result)


def extremum_into(out: Tensor | None, groups: Groups, src: Tensor, reduce: str) -> tuple[Tensor, Tensor]:
    """The same for "max" or "min", with the first position that reached it, or the length of `src` where none did."""
    best = groups.reduce(src, reduce)
    reached = (src == groups.spread(best.detach())) | src.isnan()
    # Counting down makes the first position the largest, and leaves 0, the maximum of nothing, to mean "none".
    dtype = torch.int32 if groups.length < 2**31 else torch.int64
    countdown = torch.arange(groups.length, 0, -1, dtype=dtype, device=src.device)
    countdown = countdown.view(-1, *[1] * (src.dim() - 1 - groups.dim))
    position = groups.length - groups.reduce(countdown.where(reached, 0), "max").long()
    if out is None:
        return best, position
    replaces = _replaces(best, out, groups, reduce)
    return out.copy_(best.where(replaces, out)), position.where(replaces, groups.length)


def _replaces(best: Tensor, out: Tensor, groups: Groups, reduce: str) -> Tensor:
    is_better = best > out if reduce == "max" else best < out
    return (is_better | best.isnan()) & (groups.counts(best) > 0)
