"""The part of a loader that runs in its workers. It holds structure only, so features are never copied to them."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from gnnkernels.graph import Graph
from gnnkernels.sample.arguments import draw_key
from gnnkernels.sample.batch import Batch
from gnnkernels.sample.eager import eager
from gnnkernels.sample.graphs import WeightedGraph, adjacency_of
from gnnkernels.sample.negatives import negative_edges
from gnnkernels.sample.neighborhoods import Replace, sample_hops


@dataclass
class Job:
    """Turns positions in `inputs`, whose last dimension counts them, into a batch."""

    graph: Graph | WeightedGraph
    fanouts: list[int]
    replace: Replace
    inputs: Tensor
    generator: torch.Generator | None = None

    @eager
    def __call__(self, positions: list[int]) -> Batch:
        input_id = torch.tensor(positions, dtype=torch.int64, device=self.inputs.device)
        # A worker's copy of a generator would repeat every other's. Torch seeds each one's default generator from it.
        batch = self.sample(input_id, None if get_worker_info() else self.generator)
        batch.input_id = input_id
        return batch

    def sample(self, input_id: Tensor, generator: torch.Generator | None) -> Batch:
        return self.around(self.inputs[input_id], generator)

    def around(self, seeds: Tensor, generator: torch.Generator | None) -> Batch:
        return sample_hops(adjacency_of(self.graph, "in"), seeds, self.fanouts, self.replace, draw_key(generator))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"generator": None}  # a worker has no use for it, and torch cannot pass it to a spawned one

    def warm_up(self) -> None:
        """Prepare the graph and load the kernels, or each forked worker would, in every epoch."""
        self.sample(torch.arange(min(1, self.inputs.shape[-1]), device=self.inputs.device), torch.Generator())


@dataclass
class LinkJob(Job):
    labels: Tensor | None = None
    negative_ratio: float = 0
    positives: Graph | None = None  # no negative is one of these

    def sample(self, input_id: Tensor, generator: torch.Generator | None) -> Batch:
        pairs, labels = self.inputs[:, input_id], None if self.labels is None else self.labels[input_id]
        if self.positives is not None:
            assert labels is not None
            count = math.ceil(self.negative_ratio * len(input_id))
            pairs = torch.cat([pairs, negative_edges(self.positives, count, generator=generator)], 1)
            labels = torch.cat([labels, labels.new_zeros((count, *labels.shape[1:]))])
        seeds, local_pairs = pairs.unique(return_inverse=True)
        batch = self.around(seeds, generator)
        batch.edge_label_index, batch.edge_label = local_pairs, labels
        return batch
