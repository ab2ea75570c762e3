"""Layers. Each holds parameters and calls ops."""

from gnnkernels.nn.aggregate import Aggregate
from gnnkernels.nn.appnp import APPNP
from gnnkernels.nn.cheb_conv import ChebConv
from gnnkernels.nn.combine import Combine
from gnnkernels.nn.gat_conv import GATConv
from gnnkernels.nn.gatv2_conv import GATv2Conv
from gnnkernels.nn.gcn_conv import GCNConv
from gnnkernels.nn.gin_conv import GINConv
from gnnkernels.nn.gine_conv import GINEConv
from gnnkernels.nn.graph_conv import GraphConv
from gnnkernels.nn.han_conv import HANConv
from gnnkernels.nn.hetero_conv import HeteroConv
from gnnkernels.nn.lg_conv import LGConv
from gnnkernels.nn.rgcn_conv import RGCNConv
from gnnkernels.nn.sage_conv import SAGEConv
from gnnkernels.nn.sg_conv import SGConv
from gnnkernels.nn.transformer_conv import TransformerConv

__all__ = [
    "APPNP",
    "Aggregate",
    "ChebConv",
    "Combine",
    "GATConv",
    "GATv2Conv",
    "GCNConv",
    "GINConv",
    "GINEConv",
    "GraphConv",
    "HANConv",
    "HeteroConv",
    "LGConv",
    "RGCNConv",
    "SAGEConv",
    "SGConv",
    "TransformerConv",
]
