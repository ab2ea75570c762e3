"""Arguments, data and the training loop for the node classification examples."""

import argparse
import statistics
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm import trange

import gnnkernels as gk

GENERATED_CLASSES = 8


class NodeTask(NamedTuple):
    graph: gk.Graph
    x: Tensor
    y: Tensor
    train: Tensor  # node numbers
    validation: Tensor
    test: Tensor

    @property
    def num_classes(self) -> int:
        return int(self.y.max()) + 1


def parse_arguments(description: str, epochs: int, hidden: int) -> tuple[NodeTask, argparse.Namespace]:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?", help="any graph file; one without labels gets generated features and labels")
    parser.add_argument("--seeds", type=int, default=1, help="how many runs to average")
    parser.add_argument("--epochs", type=int, default=epochs)
    parser.add_argument("--hidden", type=int, default=hidden)
    args = parser.parse_args()
    if min(args.seeds, args.epochs, args.hidden) < 1:
        parser.error("--seeds, --epochs and --hidden must be 1 or more")
    warnings.filterwarnings("ignore", "Sparse")
    try:
        task = load_task(args.file)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    print(f"{len(task.y):,} nodes, {task.graph.num_edges:,} edges, {task.num_classes} classes")
    return task, args


Steps = Callable[[Any, NodeTask], Iterator[tuple[Tensor, Tensor]]]  # the scores and labels of each step of an epoch


def full_batch(model: nn.Module, task: NodeTask) -> Iterator[tuple[Tensor, Tensor]]:
    yield model(task.x, task.graph)[task.train], task.y[task.train]


def train_with_each_seed(model_class: Any, task: NodeTask, args: argparse.Namespace, steps: Steps = full_batch) -> Any:
    """Prints the mean test accuracy, and returns the last model."""
    accuracies = []
    for seed in range(args.seeds):
        torch.manual_seed(seed)
        model = model_class(task, args.hidden)
        accuracies.append(100 * train(model, model.optimiser(), task, args.epochs, f"seed {seed}", steps))
    spread = f" ± {statistics.stdev(accuracies):.2f} over {args.seeds} seeds" if args.seeds > 1 else ""
    print(f"test accuracy: {statistics.mean(accuracies):.2f}%{spread}")
    return model


def load_task(path: str | None) -> NodeTask:
    """The task in a file, or a generated one. A file's edges are made undirected, and its weights are not used."""
    torch.manual_seed(0)
    if path is None:
        return _with_noisy_features(*_communities(num_nodes=20_000, degree=20))
    data = gk.io.read_graph(path)
    n, arrays = data.num_nodes, data.arrays
    if not isinstance(n, int) or n < 10:
        raise ValueError(f"{path} must hold a square graph of 10 nodes or more, but its size is {n}")
    a, b = data.edge_index
    keys = torch.cat([a * n + b, b * n + a]).unique()
    graph = gk.Graph(torch.stack([keys // n, keys % n]), n)
    x, y = arrays.get("x", arrays.get("node_features")), arrays.get("y", arrays.get("node_labels"))
    if x is None or y is None:
        print("the file has no features and labels, so both are generated")
        return _with_noisy_features(graph, gk.spmm(graph, torch.randn(n, GENERATED_CLASSES)).argmax(1))
    if x.is_sparse_csr:  # word counts, which the recipe scales to sum to 1
        row = torch.repeat_interleave(x.crow_indices().diff())
        x = _with_values(x, x.values() / gk.segment(x.values(), x.crow_indices())[row])
    masks = [arrays[name] for name in ("train_mask", "val_mask", "test_mask") if name in arrays]
    split = [mask.nonzero().squeeze(1) for mask in masks] if len(masks) == 3 else _random_split(n)
    return NodeTask(graph, x.float(), y.long().flatten(), *split)


def dropout(x: Tensor, p: float, training: bool) -> Tensor:
    if x.is_sparse_csr:
        return _with_values(x, dropout(x.values(), p, training))
    return x * (torch.rand_like(x).ge_(p).div_(1 - p)) if training else x  # faster than torch's own on a CPU


def train(
    model: nn.Module,
    optimiser: torch.optim.Optimizer,
    task: NodeTask,
    epochs: int,
    label: str,
    steps: Steps = full_batch,
) -> float:
    """Returns the test accuracy at the epoch with the lowest validation loss."""
    lowest, accuracy = torch.inf, 0.0
    for _ in (progress := trange(epochs, desc=label, unit="epoch", leave=False)):
        model.train()
        for scores, labels in steps(model, task):
            optimiser.zero_grad()
            functional.cross_entropy(scores, labels).backward()
            optimiser.step()
        model.eval()
        with torch.no_grad():
            scores = model(task.x, task.graph)
        loss = functional.cross_entropy(scores[task.validation], task.y[task.validation]).item()
        if loss < lowest:
            lowest, accuracy = loss, (scores[task.test].argmax(1) == task.y[task.test]).float().mean().item()
        progress.set_postfix(validation_loss=f"{loss:.3f}", refresh=False)
    return accuracy


def _communities(num_nodes: int, degree: int) -> tuple[gk.Graph, Tensor]:
    """A graph in which half of the edges are drawn within a class, and the classes."""
    a, b = torch.randint(num_nodes, (2, num_nodes * degree // 2))
    b = torch.where(torch.rand(len(a)) < 0.5, b - b % GENERATED_CLASSES + a % GENERATED_CLASSES, b)
    graph = gk.Graph(torch.stack([torch.cat([a, b]), torch.cat([b, a])]), num_nodes)
    return graph, torch.arange(num_nodes) % GENERATED_CLASSES


def _with_noisy_features(graph: gk.Graph, y: Tensor) -> NodeTask:
    x = 0.3 * torch.randn(GENERATED_CLASSES, 32)[y] + torch.randn(len(y), 32)
    return NodeTask(graph, x, y, *_random_split(len(y)))


def _random_split(num_nodes: int) -> tuple[Tensor, ...]:
    return torch.randperm(num_nodes).tensor_split([num_nodes // 10, num_nodes // 5])


def _with_values(x: Tensor, values: Tensor) -> Tensor:
    return torch.sparse_csr_tensor(x.crow_indices(), x.col_indices(), values, x.shape)
