"""Train a two-layer GCN with the recipe of Kipf and Welling, and time it against plain PyTorch.

python examples/train_gcn.py                       # a generated graph
python examples/train_gcn.py cora.npz --seeds 10   # a file with x, y and train, val and test masks
"""

import statistics
import time
from collections.abc import Callable

import torch
from node_task import NodeTask, dropout, parse_arguments, train_with_each_seed
from torch import Tensor, nn
from torch.nn import functional

import gnnkernels as gk


class GCN(nn.Module):
    def __init__(self, task: NodeTask, hidden: int) -> None:
        super().__init__()
        self.first, self.second = gk.nn.GCNConv(task.x.shape[1], hidden), gk.nn.GCNConv(hidden, task.num_classes)

    def forward(self, x: Tensor, graph: gk.Graph) -> Tensor:
        h = self.first(dropout(x, 0.5, self.training), graph).relu()
        return self.second(dropout(h, 0.5, self.training), graph)

    def optimiser(self) -> torch.optim.Optimizer:
        groups = [{"params": self.first.parameters(), "weight_decay": 5e-4}, {"params": self.second.parameters()}]
        return torch.optim.Adam(groups, lr=0.01)


def in_plain_pytorch(model: GCN, task: NodeTask) -> Callable[[], Tensor]:
    """The same network on `torch.sparse.mm`, with its normalised CSR matrix made once."""
    n, edges = len(task.y), task.graph.edge_index
    source, target = torch.cat([edges[:, edges[0] != edges[1]], torch.arange(n).expand(2, -1)], 1)
    scale = target.bincount().rsqrt()
    matrix = torch.sparse_coo_tensor(
        torch.stack([target, source]), scale[source] * scale[target], (n, n)
    ).to_sparse_csr()

    def multiply(a: Tensor, b: Tensor) -> Tensor:  # naming the reduction gives torch's faster backward pass
        return torch.sparse.mm(a, b.contiguous(), "sum") if a.is_sparse_csr else a @ b

    def layer(conv: gk.nn.GCNConv, h: Tensor) -> Tensor:
        return multiply(matrix, multiply(dropout(h, 0.5, model.training), conv.lin.weight.t())) + conv.bias

    return lambda: layer(model.second, layer(model.first, task.x).relu())


def compare_speed(model: GCN, task: NodeTask) -> None:
    forwards = {"gnnkernels": lambda: model(task.x, task.graph), "plain PyTorch": in_plain_pytorch(model, task)}
    model.eval()
    torch.testing.assert_close(*(forward() for forward in forwards.values()), atol=1e-3, rtol=1e-3)
    model.train()
    seconds: dict[str, list[float]] = {name: [] for name in forwards}
    for _ in range(11):
        for name, forward in forwards.items():
            start = time.perf_counter()
            functional.cross_entropy(forward()[task.train], task.y[task.train]).backward()
            seconds[name].append(time.perf_counter() - start)
    ours, plain = (1e3 * statistics.median(each) for each in seconds.values())
    print(f"forward and backward: gnnkernels {ours:.1f} ms, plain PyTorch {plain:.1f} ms ({plain / ours:.1f}x)")


if __name__ == "__main__":
    task, args = parse_arguments(__doc__, epochs=200, hidden=16)
    compare_speed(train_with_each_seed(GCN, task, args), task)
