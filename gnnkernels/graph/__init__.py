"""Validated structure: what users hold (`Graph`, `Index`) and how raw indices become the same thing."""

from gnnkernels.graph.cache import cache
from gnnkernels.graph.handles import Graph, Index

__all__ = ["Graph", "Index", "cache"]
