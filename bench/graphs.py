"""The benchmark set: real graphs, symmetrised, in their own node order, with random edge weights."""

import functools
import os
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from torch import Tensor

import gnnkernels as gk

DATA = Path(os.environ.get("GNNKERNELS_DATA", Path(__file__).parents[2] / "shared" / "data"))
FILES = {
    "pubmed": "pubmed/pubmed.npz",
    "tolokers": "tolokers/tolokers.npz",
    "soc-slashdot0902": "soc-slashdot0902/soc-Slashdot0902.txt.gz",
    "web-cnr-2000": "web-cnr-2000/cnr-2000.txt.gz",
    "road-ne": "road-ne/NE.gr.xz",
    "cora": "cora/cora.npz",
}
NAMES = [name for name in FILES if name != "cora"]
WIDTHS = [16, 47, 64, 128, 256]


class Edges(NamedTuple):
    edge_index: Tensor
    weight: Tensor
    num_nodes: int

    def shuffled(self) -> "Edges":
        order = torch.randperm(len(self.weight), device=self.weight.device)
        return Edges(self.edge_index[:, order], self.weight[order], self.num_nodes)

    def graph(self) -> gk.Graph:
        return gk.Graph(self.edge_index, self.num_nodes)

    def csr(self, dtype: torch.dtype = torch.int32) -> Tensor:
        """The matrix whose rows are targets. Its values are in the edges' order if those are sorted."""
        source, target = self.edge_index
        order = (target * self.num_nodes + source).argsort()
        ptr = torch.searchsorted(target[order], torch.arange(self.num_nodes + 1, device=target.device))
        size = self.num_nodes, self.num_nodes
        return torch.sparse_csr_tensor(ptr.to(dtype), source[order].to(dtype), self.weight[order], size)

    def transposed(self) -> "Edges":
        return self._replace(edge_index=self.edge_index.flip(0))


def symmetrised(edge_index: Tensor, num_nodes: int) -> Edges:
    """Both directions of each edge, with no duplicates or self-loops, sorted by target."""
    a, b = edge_index[:, edge_index[0] != edge_index[1]]
    keys = torch.cat([a * num_nodes + b, b * num_nodes + a]).unique()
    return Edges(
        torch.stack([keys % num_nodes, keys // num_nodes]), torch.rand_like(keys, dtype=torch.float32), num_nodes
    )


@functools.cache
def load(name: str) -> Edges:
    path = DATA / FILES[name]
    if not path.exists():
        pytest.skip(f"{path} is missing; set GNNKERNELS_DATA")
    data = gk.io.read_graph(path)
    torch.manual_seed(0)
    return symmetrised(data.edge_index, data.num_nodes)
