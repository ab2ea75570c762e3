"""The Sample phase as a module."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from gnnkernels.sample.batch import Batch
from gnnkernels.sample.graphs import AnyGraph
from gnnkernels.sample.neighborhoods import ALL, Replace, checked_fanouts, checked_replace, neighbors


class Sample(nn.Module):
    """Bounds the neighbourhood of some seeds, as `gk.sample.neighbors` does. It has no parameters.

    Args:
        fanouts: for each hop, how many edges a node gets; -1 for all.
        replace: False, True, or `"if_fewer"` for GraphSAGE's rule.
        exact_eval: whether evaluation mode takes every edge once, in place of a sample.
    """

    def __init__(self, fanouts: Iterable[int], replace: Replace = False, exact_eval: bool = False) -> None:
        super().__init__()
        self.fanouts, self.exact_eval = checked_fanouts(fanouts, "fanouts"), exact_eval
        self.replace: Replace = checked_replace(replace)

    def forward(
        self,
        graph: AnyGraph,
        seeds: Tensor,
        edge_weight: Tensor | None = None,
        generator: torch.Generator | None = None,
    ) -> Batch:
        fanouts = [ALL] * len(self.fanouts) if self.exact_eval and not self.training else self.fanouts
        return neighbors(graph, seeds, fanouts, self.replace, edge_weight, generator)

    def extra_repr(self) -> str:
        return f"{self.fanouts}, replace={self.replace!r}, exact_eval={self.exact_eval}"
