"""Takes wide features a few columns at a time, packed so that those columns of every node fit in the cache.

This pays on dense graphs without locality: with 100,000 nodes of degree 100 and width 256, it took a third of the time.
"""

from typing import Any

from torch import Tensor

from gnnkernels.backends import memory
from gnnkernels.backends.csr import Csr

CACHE_BYTES = 16 << 20  # the share of the last-level cache that a panel may take
MIN_READS = 24  # of each feature row, on average; with fewer, packing costs what it saves
WINDOW = 1 << 16  # entries looked at to judge locality


def panels_for(csr: Csr, x: Tensor, weight: Tensor | None, gathered: int = 1) -> list[slice]:
    """The columns of each panel, or none if `x` is better taken whole. `gathered` such tensors are read per entry."""
    if x.nbytes * gathered <= CACHE_BYTES or x.dim() != 2 or (weight is not None and weight.dim() > 1):
        return []
    num_nodes, width = x.shape
    row_bytes = next((each for each in (256, 128) if each * num_nodes * gathered <= CACHE_BYTES), 0)
    if not row_bytes or csr.num_edges < MIN_READS * num_nodes or _has_locality(csr, num_nodes):
        return []
    step = row_bytes // x.itemsize
    return [slice(start, start + step) for start in range(0, width, step)]


def packed(tensor: Any, columns: slice) -> Any:
    return None if tensor is None else memory.contiguous(tensor[:, columns])


def _has_locality(csr: Csr, num_nodes: int) -> bool:
    if "has_locality" not in csr.memo:
        window = csr.col[csr.num_edges // 2 :][:WINDOW]
        csr.memo["has_locality"] = 4 * len(window.unique()) < min(len(window), num_nodes)
    return csr.memo["has_locality"]
