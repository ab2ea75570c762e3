"""A sum over edges that nothing has checked or sorted. It runs on one thread, in the order of the edges."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from gnnkernels.backends.numba.launch import Kernel, Pointer
from gnnkernels.backends.numba.tiles import count, load, nth, store, tiling


def add_rows(out: Tensor, x: Tensor, source: Tensor | None, target: Tensor | None, num_edges: int) -> bool:
    """`out[target] += x[source]`, where None stands for each edge's position. False if an index is out of range."""
    num_src, width = x.shape
    tiles = tiling(x.dtype, width, 1)
    return not _add_rows.launch((), 1, out, x, source, target, num_edges, num_src, out.shape[0], width, tiles)


@Kernel
def _add_rows() -> Callable[..., int]:
    def add_rows(
        task: int, num_tasks: int, out: Pointer, x: Pointer, source: Pointer, target: Pointer,
        num_edges: int, num_src: int, num_dst: int, width: int, tiles: Any,
    ) -> int:  # fmt: skip
        for edge in range(num_edges):
            j, i = edge if source is None else source[edge], edge if target is None else target[edge]
            if not (0 <= j < num_src and 0 <= i < num_dst):
                return 1
            for number in range(count(tiles)):
                tile = nth(tiles, number)
                store(out, i * width, tile, load(out, i * width, tile) + load(x, j * width, tile), False)
        return 0

    return add_rows
