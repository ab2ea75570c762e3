"""How an op names its structure, in terms that torch can trace: one tensor, two sizes and two strings."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnkernels.graph.cache import cache
from gnnkernels.graph.prepared import Prepared, owner_of
from gnnkernels.graph.structure import Structure, derived_sizes
from gnnkernels.graph.tracing import is_concrete

library = torch.library.Library("gnnkernels", "DEF")


class Link(NamedTuple):
    indices: Tensor
    path: str  # see `Prepared.view`
    num_src: int  # before any view
    num_dst: int
    backend: str  # recorded in forward, since backward may run elsewhere

    def view(self, name: str) -> "Link":
        return Link(self.indices, f"{self.path}/{name}", self.num_src, self.num_dst, self.backend)

    def sizes(self) -> tuple[int, int, int]:
        """Sources, targets and edges."""
        sizes = self.num_src, self.num_dst, self.indices.shape[-1]
        for view in self.path.split("/")[1:]:
            sizes = derived_sizes(view, *sizes)
        return sizes

    def structure(self) -> Structure:
        """Look the structure up. Only an op's implementation may, as it needs real tensors."""
        return prepare(self.path.partition("/")[0], self.indices, self.num_src, self.num_dst).view(self.path)


LINK_SCHEMA = "Tensor indices, str path, SymInt num_src, SymInt num_dst, str backend"


def prepare(kind: str, indices: Tensor, num_src: int, num_dst: int) -> Prepared:
    owner = owner_of(indices)
    if owner and owner.num_src == num_src and owner.num_dst == num_dst and owner.kind == kind:
        return owner
    return cache.prepare(kind, (indices,), num_src, num_dst)


def link_raw(kind: str, indices: Tensor, num_src: int, num_dst: int | None, backend: str) -> Link:
    """Link to a caller's tensor through a copy, so that an edit before the backward pass changes nothing."""
    if is_concrete(indices):
        prepared = cache.prepare(kind, (indices,), num_src, num_dst)
        return Link(prepared.indices, kind, num_src, prepared.num_dst, backend)
    num_dst = traced_size(indices) if num_dst is None else num_dst
    if torch.is_grad_enabled() or torch.jit.is_tracing():  # a trace is reused in either mode
        indices = snapshot(indices)
    return Link(indices, kind, num_src, num_dst, backend)


def traced_size(ids: Tensor) -> int:
    """One more than the largest id, as a size that a compiler treats as unknown."""
    size: Any = torch.nn.functional.pad(ids.flatten() + 1, (1, 0)).max().item()
    torch._check(size >= 0)
    return size


# A plain `clone` would do, but Inductor removes it.
library.define("snapshot(Tensor indices) -> Tensor")
snapshot = torch.ops.gnnkernels.snapshot.default
library.impl("snapshot", lambda ids: ids.clone(memory_format=torch.contiguous_format), "CompositeExplicitAutograd")
torch.library.register_fake(snapshot, lambda ids: ids.new_empty(ids.shape), lib=library)
torch.library.register_vmap(snapshot, lambda _, dims, ids: (snapshot(ids), dims[0]), lib=library)
