"""Aggregation over the symmetrically normalised adjacency of Kipf and Welling, D^-1/2 (A + fill I) D^-1/2.

`fill` is the weight of the self-loop given to each node that has none, or 0 to add no loops. Otherwise every node ends
with exactly one loop: of several, the last counts.
"""

from typing import Any

import torch
from torch import Tensor

from gnnkernels.backends.interface import NO_WINNERS, Backend
from gnnkernels.backends.once import is_capturing
from gnnkernels.graph.link import Link
from gnnkernels.graph.structure import Structure
from gnnkernels.ops.linear import aggregate, edge_dot
from gnnkernels.ops.primitive import Primitive


def gcn_weights(link: Link, weight: Tensor, fill: float, check: bool = True) -> tuple[Link, Tensor]:
    """Normalise one weight per edge, differentiably. The graph's own loops stay in the link, with the weight 0.

    `check` refuses negative degrees, which on a GPU takes a synchronisation.
    """
    if fill:
        is_loop = link.indices[0] == link.indices[1]
        ordinal = torch.arange(1, weight.shape[0] + 1, device=weight.device)
        last_loop = aggregate(link.view("targets"), ordinal * is_loop, None, "max")  # 0 where there is none
        loop_weight = torch.nn.functional.pad(weight, (1, 0), value=fill)[last_loop]
        link, weight = link.view("looped"), torch.cat([weight.masked_fill(is_loop, 0), loop_weight])
    degree = aggregate(link.view("targets"), weight, None, "sum")
    return link, weight * symmetric_scale(link, degree, check)


def symmetric_scale(link: Link, degree: Tensor, check: bool = True) -> Tensor:
    """For each edge, one over the root of the product of its ends' degrees, or 0 if either is 0."""
    isolated = is_isolated(link, degree.detach()) if check else degree == 0
    scale = degree.masked_fill(isolated, 1).rsqrt().masked_fill(isolated, 0)
    return edge_dot(link, scale, scale, *NO_WINNERS, 0)


class IsIsolated(Primitive):
    """`degree == 0`, refusing negative degrees. As an op, the check also runs in compiled code."""

    def compute(self, graph: Structure, kernels: Backend, degree: Tensor) -> Tensor:
        if not is_capturing(degree.device) and (negative := degree < 0).any():
            at = tuple(negative.nonzero()[0].tolist())
            raise ValueError(
                f"node {at[0]} has the negative degree {degree[at]:g}, which has no square root; "
                "each node's edge weights must sum to 0 or more, or else turn normalisation off"
            )
        return degree == 0

    def allocate(self, link: Link, degree: Tensor, *_: Any) -> Tensor:
        return degree.new_empty(degree.shape, dtype=torch.bool)


is_isolated = IsIsolated("is_isolated", "Tensor degree")
