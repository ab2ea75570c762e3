"""Edges grouped into rows, and the work list that cuts the longest rows into pieces."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnkernels.backends.once import once


class Hubs(NamedTuple):
    """Rows longer than a piece. Each piece is reduced on its own; a hub's pieces are then merged in order."""

    row: Tensor  # [hubs]
    first_piece: Tensor  # [hubs + 1]
    piece_row: Tensor  # [pieces]
    piece_begin: Tensor  # [pieces] position in `Csr.col`
    num_hubs: int
    num_pieces: int
    piece_size: int


class Csr:
    """Row r holds entries `ptr[r]` to `ptr[r + 1]`. All arrays are contiguous and share one integer dtype.

    `col` names the feature row that each entry reads. `edge` is its position in the caller's edge order, or None
    where the two orders agree.
    """

    def __init__(self, ptr: Tensor, col: Tensor, edge: Tensor | None = None) -> None:
        self.ptr, self.col, self.edge = ptr, col, edge
        self.num_rows, self.num_edges = ptr.numel() - 1, col.numel()
        self.memo: dict[Any, Any] = {}  # what back ends derive from this structure and want to keep
        self.hubs = once(ptr.device, lambda piece_size: _find_hubs(ptr, col.numel(), piece_size))
        self.row_of_entry = once(ptr.device, lambda: torch.repeat_interleave(ptr.diff(), output_size=col.numel()))


def _find_hubs(ptr: Tensor, num_edges: int, piece_size: int) -> Hubs:
    if num_edges <= piece_size or (degree := ptr.diff()).max() <= piece_size:
        return Hubs(ptr, ptr, ptr, ptr, 0, 0, piece_size)  # never read, but of the right type
    row = (degree > piece_size).nonzero().squeeze(1)
    pieces = (degree[row] - 1) // piece_size + 1
    first_piece = torch.nn.functional.pad(pieces.cumsum(0), (1, 0))
    hub = torch.repeat_interleave(pieces)
    rank = torch.arange(len(hub), device=ptr.device) - first_piece[hub]
    arrays = row, first_piece, row[hub], ptr[row[hub]] + rank * piece_size
    row, first_piece, piece_row, piece_begin = (array.to(ptr.dtype) for array in arrays)
    return Hubs(row, first_piece, piece_row, piece_begin, len(row), len(hub), piece_size)
