"""Train a two-layer GraphSAGE on the whole graph, then on sampled mini-batches.

python examples/train_sage.py pubmed.npz --seeds 10
"""

import math
from collections.abc import Iterator

import torch
from node_task import NodeTask, dropout, parse_arguments, train_with_each_seed
from torch import Tensor, nn

import gnnkernels as gk
from gnnkernels.sample import NeighborLoader

FANOUTS, BATCHES_PER_EPOCH = [10, 5], 2


class SAGE(nn.Module):
    def __init__(self, task: NodeTask, hidden: int) -> None:
        super().__init__()
        self.first = gk.nn.SAGEConv(task.x.shape[1], hidden)
        self.second = gk.nn.SAGEConv(hidden, task.num_classes)

    def forward(self, x: Tensor, graph: gk.Graph) -> Tensor:
        return self.output(self.first(x, graph), graph)

    def on_blocks(self, x: Tensor, blocks: list[gk.Graph]) -> Tensor:
        """Each layer computes only the nodes that the next one reads."""
        return self.output(self.first((x, x[: blocks[0].num_dst]), blocks[0]), blocks[1])

    def output(self, h: Tensor, graph: gk.Graph) -> Tensor:
        h = dropout(h.relu(), 0.5, self.training)
        return self.second((h, h[: graph.num_dst]), graph)

    def optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.01, weight_decay=5e-4)


if __name__ == "__main__":
    task, args = parse_arguments(__doc__, epochs=200, hidden=32)
    print("full batch")
    train_with_each_seed(SAGE, task, args)

    data = {"edge_index": task.graph, "x": task.x.to_dense(), "y": task.y}
    batch_size = math.ceil(len(task.train) / BATCHES_PER_EPOCH)
    loader = NeighborLoader(data, FANOUTS, task.train, batch_size=batch_size, shuffle=True)

    def mini_batches(model: SAGE, _: NodeTask) -> Iterator[tuple[Tensor, Tensor]]:
        for batch in loader:
            yield model.on_blocks(batch.x, batch.blocks), batch.y[: batch.batch_size]

    print("mini-batches")
    train_with_each_seed(SAGE, task, args, mini_batches)
