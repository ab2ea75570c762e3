"""The graph Laplacian: D - A, I - D^-1/2 A D^-1/2 ("sym") or I - A D^-1 ("rw").

Self-loops are ignored, and a node's degree is the weight of the edges that leave it.
"""

import torch
from torch import Tensor

from gnnkernels.graph.link import Link
from gnnkernels.ops.gcn import symmetric_scale
from gnnkernels.ops.linear import aggregate, spread


def laplacian(link: Link, weight: Tensor | None, normalization: str | None) -> tuple[Link, Tensor | None]:
    """A link and weights to sum over. Without weights, the matrix is built once and kept with the graph."""
    if weight is None:
        return link.view(f"laplacian={normalization}"), None
    weight = weight.masked_fill(link.indices[0] == link.indices[1], 0)
    degree = aggregate(link.view("sources"), weight, None, "sum")
    if normalization == "sym":
        weight = weight * symmetric_scale(link, degree)
    elif normalization == "rw":
        weight = weight * spread(link.view("sources"), reciprocal_or_zero(degree))
    return link.view("looped"), torch.cat([-weight, degree if normalization is None else torch.ones_like(degree)])


def reciprocal_or_zero(x: Tensor) -> Tensor:
    is_zero = x == 0
    return x.masked_fill(is_zero, 1).reciprocal().masked_fill(is_zero, 0)
