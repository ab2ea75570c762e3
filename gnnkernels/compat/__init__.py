"""Other packages' interfaces, on our ops."""

from gnnkernels.compat import torch_scatter

__all__ = ["torch_scatter"]
