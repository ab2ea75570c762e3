"""The dense half of a layer."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import UninitializedParameter

from gnnkernels.ops import dense
from gnnkernels.ops.spmm import spmm


class Linear(nn.Module):
    """`x W^T + bias`, where `x` may be a sparse matrix.

    With `in_channels=-1` the size comes from the first input or checkpoint. Weights start as in `torch.nn.Linear`, or
    as Glorot and Bengio propose.
    """

    weight: Tensor
    bias: Tensor | None

    def __init__(self, in_channels: int, out_channels: int, bias: bool = True, glorot: bool = False) -> None:
        super().__init__()
        if out_channels < 1 or (in_channels < 1 and in_channels != -1):
            raise ValueError(
                f"channels must be 1 or more (-1 infers the input's), got {in_channels} and {out_channels}"
            )
        self.in_channels, self.out_channels, self.glorot = in_channels, out_channels, glorot
        is_lazy = in_channels == -1
        self.weight = UninitializedParameter() if is_lazy else nn.Parameter(torch.empty(out_channels, in_channels))
        self.register_parameter("bias", nn.Parameter(torch.zeros(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.in_channels == -1:
            return
        bound = self.in_channels**-0.5
        nn.init.xavier_uniform_(self.weight) if self.glorot else nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.uniform_(self.bias, -bound, bound)

    def forward(self, x: Tensor, with_bias: bool = True) -> Tensor:
        self.expect(x)
        return product(x, self.weight, self.bias if with_bias else None)

    def expect(self, x: Tensor) -> None:
        """Check that `x` fits, first taking the size from it if that is still unknown."""
        if self.in_channels == -1:
            is_fresh = isinstance(self.weight, UninitializedParameter)  # a layer that shares it may have come first
            self._materialise(x.shape[-1])
            if is_fresh:
                self.reset_parameters()
        if x.shape[-1] != self.in_channels:
            raise ValueError(f"the input must have {self.in_channels} channels, got shape {list(x.shape)}")

    def _materialise(self, in_channels: int) -> None:
        if isinstance(self.weight, UninitializedParameter):
            with torch.inference_mode(False):  # training may follow an inference pass
                self.weight.materialize((self.out_channels, in_channels))
        self.in_channels = self.weight.shape[1]

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars or self.in_channels == -1)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any) -> None:
        saved = state_dict.get(f"{prefix}weight")
        if isinstance(saved, UninitializedParameter) and self.in_channels == -1:
            state_dict[f"{prefix}weight"] = torch.empty(0, device=self.weight.device)  # what such a parameter holds
            self.weight.data = torch.empty(0, dtype=self.weight.dtype, device=self.weight.device)
        elif saved is not None and self.in_channels == -1:
            self._materialise(saved.shape[-1])
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def __repr__(self) -> str:
        return f"Linear({self.in_channels}, {self.out_channels}, bias={self.bias is not None})"


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x weight^T + bias`, for a dense or sparse `x`."""
    if x.layout is torch.strided:
        return dense.linear(x, weight, bias)
    out = spmm(x, weight.t())
    return out if bias is None else out + bias


def is_narrowed(x: Tensor, out_channels: int) -> bool:
    """Whether `x` is cheaper to aggregate once projected. On a tie it is not: it may need no gradient."""
    return x.layout is not torch.strided or x.shape[-1] > out_channels


def project_aggregate(lin: Any, aggregate: Callable[[Tensor], Tensor], x: Tensor, is_linear: bool) -> Tensor:
    """`lin(aggregate(x))`. A linear aggregation commutes with the weights, and runs on their narrower side."""
    if not (is_linear and isinstance(lin, Linear) and is_narrowed(x, lin.out_channels)):
        return lin(aggregate(x))
    out = aggregate(lin(x, with_bias=False))
    return out if lin.bias is None else dense.add(out, lin.bias.to(out.dtype))
