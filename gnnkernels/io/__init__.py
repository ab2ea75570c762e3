"""Read graphs from edge lists, Matrix Market files and `.npz` archives."""

from gnnkernels.io.data import GraphData, GraphFileError
from gnnkernels.io.reader import read_graph

__all__ = ["GraphData", "GraphFileError", "read_graph"]
