"""Layers. Each holds parameters and calls ops."""

from gnnkernels.nn.gcn_conv import GCNConv

__all__ = ["GCNConv"]
