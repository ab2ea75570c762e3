"""Train a two-layer GAT with the recipe of Veličković et al.

python examples/train_gat.py cora.npz --seeds 10
"""

import torch
from node_task import NodeTask, dropout, parse_arguments, train_with_each_seed
from torch import Tensor, nn

import gnnkernels as gk


class GAT(nn.Module):
    def __init__(self, task: NodeTask, hidden: int) -> None:
        super().__init__()
        self.first = gk.nn.GATConv(task.x.shape[1], hidden, heads=8, dropout=0.6)
        self.second = gk.nn.GATConv(8 * hidden, task.num_classes, dropout=0.6)

    def forward(self, x: Tensor, graph: gk.Graph) -> Tensor:
        h = nn.functional.elu(self.first(dropout(x, 0.6, self.training), graph))
        return self.second(dropout(h, 0.6, self.training), graph)

    def optimiser(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.005, weight_decay=5e-4)


if __name__ == "__main__":
    train_with_each_seed(GAT, *parse_arguments(__doc__, epochs=800, hidden=8))
