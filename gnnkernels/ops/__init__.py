"""The public functions. Checks, dispatch and gradients are written here once, for every back end."""

from gnnkernels.ops.attention import dot_attention, gat_attention, gatv2_attention
from gnnkernels.ops.scatter import gather, scatter, segment
from gnnkernels.ops.sddmm import sddmm
from gnnkernels.ops.softmax import softmax
from gnnkernels.ops.spmm import spmm

__all__ = [
    "dot_attention",
    "gat_attention",
    "gather",
    "gatv2_attention",
    "scatter",
    "sddmm",
    "segment",
    "softmax",
    "spmm",
]
