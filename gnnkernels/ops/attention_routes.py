"""The two ways to compute attention: fused kernels, and the other ops, which can be differentiated in any way."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gnnkernels.backends.attention import Attention, Kind, Upstream, dropout_mask
from gnnkernels.backends.interface import NO_WINNERS, Backend, accumulator
from gnnkernels.graph.link import Link
from gnnkernels.graph.structure import Structure
from gnnkernels.graph.tracing import is_transformed
from gnnkernels.ops.linear import aggregate, edge_dot, spread
from gnnkernels.ops.primitive import Primitive, Tensors
from gnnkernels.ops.sddmm import edge_map
from gnnkernels.ops.softmax import group_softmax

_SCHEMA = "Tensor value, Tensor? source, Tensor target, Tensor? extra, Tensor? att, Tensor? seed"
_OPTIONS = "float factor, float dropout"
_OPERANDS = Attention._fields[1:6]  # those with gradients


def fused(link: Link, a: Attention) -> Tensor:
    if not torch.compiler.is_compiling() and is_transformed():
        return unfused(link, a)[0]
    return _FUSED[a.kind](link, *a[1:])[0]


def unfused(link: Link, a: Attention) -> tuple[Tensor, Tensor]:
    """The result and the weights, both in the accumulator's dtype."""
    wide, by_target = accumulator(a.value.dtype), link.view("targets")
    value, target = a.value.to(wide), a.target.to(wide)
    source, extra = (None if each is None else each.to(wide) for each in (a.source, a.extra))
    if a.kind == "dot":
        score = edge_dot(link, source, target, *NO_WINNERS, 1)
        score = a.factor * (score if extra is None else score + (spread(by_target, target) * extra).sum(2))
    else:
        inner = edge_map(link, value if source is None else source, target, "add")
        score = functional.leaky_relu(inner if extra is None else inner + extra, a.factor)
        score = score if a.att is None else (score * a.att).sum(2)
    weights = group_softmax(by_target, score)
    if a.seed is not None:
        weights = weights * dropout_mask(a, torch.arange(score.shape[0], device=score.device), score.shape[1])
    out = aggregate(link, value, weights, "sum")
    if a.kind == "dot" and extra is not None:
        out = out + aggregate(by_target, weights[..., None] * extra, None, "sum")
    return out, weights


class Attend(Primitive):
    """Gives the result and the log-sum-exp of each target's scores, from which backward finds the weights again."""

    def __init__(self, kind: Kind) -> None:
        super().__init__(f"{kind}_attention", f"{_SCHEMA}, {_OPTIONS}", results=2)
        self.kind, self.first_derivative = kind, AttendBackward(kind)

    def compute(self, graph: Structure, kernels: Backend, *args: Any) -> Tensors:
        return kernels.attend(graph.by_target(), Attention(self.kind, *args))

    def allocate(self, link: Link, value: Tensor, _: Any, target: Tensor, *__: Any) -> Tensors:
        shape, wide = (target.shape[0], *value.shape[1:]), accumulator(value.dtype)
        return value.new_empty(shape, dtype=wide), value.new_empty(shape[:2], dtype=wide)

    def save(self, needs: Tensors, outputs: Tensors, *args: Any) -> Tensors:
        return *outputs, *args[: self.num_tensors]

    def backward(self, link: Link, needs: Tensors, grad: Tensor, out: Tensor, log_total: Tensor, *args: Any) -> Tensors:
        if not torch.is_grad_enabled() and not is_transformed():
            grads = self.first_derivative(link, grad, out, log_total, *args)
            return tuple(each if needed else None for each, needed in zip(grads, needs, strict=False))
        a = Attention(self.kind, *args)
        wanted = {name: getattr(a, name) for name, needed in zip(_OPERANDS, needs, strict=False) if needed}
        _, pull_back = torch.func.vjp(lambda given: unfused(link, a._replace(**given))[0], wanted)[:2]
        return tuple(map(pull_back(grad)[0].get, _OPERANDS))


class AttendBackward(Primitive):
    """The gradient of each operand; an empty tensor for one that is absent."""

    def __init__(self, kind: Kind) -> None:
        arguments = f"Tensor grad, Tensor out, Tensor log_total, {_SCHEMA}, {_OPTIONS}"
        super().__init__(f"{kind}_attention_backward", arguments, results=len(_OPERANDS))
        self.kind, self.features_at = kind, 3

    def compute(
        self, graph: Structure, kernels: Backend, grad: Tensor, out: Tensor, log_total: Tensor, *args: Any
    ) -> Tensors:
        a = Attention(self.kind, *args)
        upstream = Upstream(grad, log_total, kernels.dot_edges(graph.by_target().diagonal(), grad, out, out.shape[1]))
        d_value, d_source, d_extra = kernels.attend_backward(graph.by_source(), a, upstream, True)
        d_att = None
        if a.kind == "gat":
            d_target = kernels.reduce_rows(graph.by_target().of_edge_numbers(), "sum", d_extra)
        else:
            d_target, of_rows, d_extra = kernels.attend_backward(graph.by_target(), a, upstream, False)
            if a.kind == "gatv2":
                d_att = _sum_rows(of_rows)
        grads: Tensors = d_value, d_source, d_target, d_extra, d_att
        return tuple(grad.new_empty(0) if x is None else d.to(x.dtype) for d, x in zip(grads, args, strict=False))

    def allocate(self, link: Link, grad: Tensor, _: Tensor, __: Tensor, *args: Any) -> Tensors:
        return tuple(grad.new_empty(0) if x is None else x.new_empty(x.shape) for x in args[: len(_OPERANDS)])


def _sum_rows(x: Tensor) -> Tensor:
    """`x.sum(0)`, by halving in place: torch's own order of additions depends on the thread count."""
    while len(x) > 1:
        half = len(x) // 2
        x[:half] += x[-half:]
        x = x[:-half]
    return x.sum(0)


_FUSED = {"gat": Attend("gat"), "gatv2": Attend("gatv2"), "dot": Attend("dot")}
