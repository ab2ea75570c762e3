"""Statistics and normalisations within groups. Our forms are stable without an `eps`, so it is accepted and unused."""

import torch
from torch import Tensor

from gnnkernels.backends.interface import accumulator
from gnnkernels.compat.torch_scatter.groups import editable
from gnnkernels.compat.torch_scatter.scatter import scatter_groups
from gnnkernels.ops.arguments import check_features
from gnnkernels.ops.softmax import group_softmax


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """Each group's standard deviation. The values in `out` are added to its sum of squared deviations."""
    groups, correction = scatter_groups(src, index, dim, out, dim_size), int(unbiased)
    if out is None:
        return groups.reduce(src, "std", correction)
    variance = groups.reduce(_widened(src), "var", correction) + out / (groups.counts(src) - correction).clamp(min=1)
    return out.copy_(variance.where(variance != 0, 0).sqrt())  # `where` stops the root's infinite slope at 0


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """`log(exp(out) + sum(exp(src)))` for each group. Without `out`, an empty group gives -inf."""
    result = scatter_groups(src, index, dim, out, dim_size).reduce(src, "logsumexp")
    if out is None:
        return result
    adds_nothing = result == -torch.inf  # and with -inf in `out` too, `logaddexp` would have a NaN gradient
    return out.copy_(out.where(adds_nothing, torch.logaddexp(out.clone(), result.masked_fill(adds_nothing, 0))))


def scatter_softmax(src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None) -> Tensor:
    """The softmax within each group. A group that holds only -inf gives zeros."""
    groups = scatter_groups(src, index, dim, None, dim_size)
    rows = group_softmax(groups.link, groups.to_rows(_widened(src)))
    return groups.from_rows(editable(rows).to(src.dtype), src, groups.length)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """The logarithm of `scatter_softmax`, exact even where that rounds to 0."""
    groups, wide = scatter_groups(src, index, dim, None, dim_size), _widened(src)
    # Without the shift, large inputs would round away the low digits of the log-sum.
    shifted = wide - groups.spread(groups.reduce(wide.detach(), "max").nan_to_num(0, 0, 0))
    log_total = groups.reduce(shifted, "logsumexp")
    return (shifted - groups.spread(log_total.masked_fill(log_total == -torch.inf, 0))).to(src.dtype)


def _widened(src: Tensor) -> Tensor:
    check_features(src, "src")
    return src.to(accumulator(src.dtype))
