"""The public functions. Checks, dispatch and gradients are written here once, for every back end."""

from gnnkernels.ops.scatter import gather, scatter, segment
from gnnkernels.ops.sddmm import sddmm
from gnnkernels.ops.spmm import spmm

__all__ = ["gather", "scatter", "sddmm", "segment", "spmm"]
