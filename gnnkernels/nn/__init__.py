"""Layers. Each holds parameters and calls ops."""

from gnnkernels.nn.gat_conv import GATConv
from gnnkernels.nn.gatv2_conv import GATv2Conv
from gnnkernels.nn.gcn_conv import GCNConv
from gnnkernels.nn.transformer_conv import TransformerConv

__all__ = ["GATConv", "GATv2Conv", "GCNConv", "TransformerConv"]
