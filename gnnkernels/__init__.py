"""Hardware-accelerated sparse aggregation kernels for graph neural networks."""

from gnnkernels import io, nn
from gnnkernels.backends import backend
from gnnkernels.graph import Graph, Index, cache
from gnnkernels.ops import gather, scatter, sddmm, segment, spmm

__all__ = ["Graph", "Index", "backend", "cache", "gather", "io", "nn", "scatter", "sddmm", "segment", "spmm"]
