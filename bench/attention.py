"""One attention layer, forward and backward, from a raw shuffled `edge_index`."""

import ctypes
import re
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

import gnnkernels as gk
from bench.graphs import Edges
from bench.workloads import Calls, features


def layer_step(edges: Edges, width: int, heads: int, name: str = "GATConv") -> Calls:
    from torch_geometric import nn as pyg

    x, upstream, edge_index = (
        features(edges, width).requires_grad_(),
        features(edges, width),
        edges.shuffled().edge_index,
    )
    theirs, ours = (getattr(module, name)(width, width // heads, heads).to(x.device) for module in (pyg, gk.nn))
    ours.load_state_dict(theirs.state_dict())
    torch.compiler.reset()

    def step(layer: Callable[..., Tensor], parameters: list[Tensor]) -> Callable[[], Tensor]:
        return lambda: torch.autograd.grad(layer(x, edge_index), [x, *parameters], upstream)[0]

    calls = {"PyG": step(theirs, [*theirs.parameters()])}
    if name == "GATConv":
        calls["PyG compiled"] = step(torch.compile(theirs, dynamic=False), [*theirs.parameters()])
    return calls | {"gk": step(ours, [*ours.parameters()])}


def peak_bytes(call: Callable[[], Tensor]) -> int:
    """How far one call raises the resident size, starting with no prepared graph and no idle memory. Linux only."""

    def status(field: str) -> int:
        return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])

    gk.cache.clear()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = status("VmRSS")
    call()
    return status("VmHWM") - before
