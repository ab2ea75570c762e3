"""What every reader returns, and the limits they share."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

if TYPE_CHECKING:
    from gnnkernels.graph import Graph

MAX_NODES = 2**31 - 1


class GraphFileError(ValueError):
    """A file is damaged, ambiguous or not a graph."""


@dataclass(frozen=True, eq=False)
class GraphData:
    """The contents of a graph file.

    Attributes:
        edge_index: int64 `[2, E]` in file order. Messages flow from row 0 to row 1.
        edge_weight: float32 `[E]`, or None if the file has no weights.
        num_nodes: The node count, or `(num_src, num_dst)` for a bipartite graph.
        node_ids: The file's own id of each node, or a `(source ids, target ids)` pair for a bipartite graph.
        arrays: The other numeric and boolean arrays of an `.npz` archive.
    """

    edge_index: Tensor
    edge_weight: Tensor | None
    num_nodes: int | tuple[int, int]
    node_ids: np.ndarray | tuple[np.ndarray, np.ndarray]
    arrays: dict[str, Tensor] = field(default_factory=dict)

    @cached_property
    def graph(self) -> "Graph":
        """The edges as a `Graph`, built on first use."""
        from gnnkernels.graph import Graph

        return Graph(self.edge_index, self.num_nodes)


def is_plausible(num_nodes: int, num_edges: int) -> bool:
    """Whether to believe a node count, so that a few bytes of header cannot cost gigabytes of memory."""
    return 0 <= num_nodes <= min(MAX_NODES, max(2**24, 100 * num_edges))


def check_node_count(num_nodes: int, num_edges: int) -> None:
    if not is_plausible(num_nodes, num_edges):
        raise ValueError(
            f"{num_nodes:,} nodes are declared for {num_edges:,} edges; the limit is {MAX_NODES:,} nodes, "
            f"and 100 per edge beyond {2**24:,}"
        )


def weight_tensor(values: np.ndarray) -> Tensor:
    """Convert the weights of a matrix or an archive, refusing those that float32 cannot hold."""
    if values.dtype.kind not in "biuf":
        raise ValueError(f"edge weights must be real numbers, not {values.dtype}")
    if (unfit := unfit_weights(values)).any():
        raise ValueError(
            f"edge {unfit.argmax()} has the weight {values[unfit.argmax()]}, which is not a finite float32"
        )
    return torch.from_numpy(values.astype(np.float32))


def unfit_weights(values: np.ndarray) -> np.ndarray:
    """Mark NaN, infinities and values that overflow float32."""
    return ~(np.abs(values) <= np.finfo(np.float32).max)
