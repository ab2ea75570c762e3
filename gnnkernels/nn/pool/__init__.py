"""The Pool phase: a smaller graph, made by keeping the best nodes or by merging clusters."""

from gnnkernels.nn.pool.cluster import avg_pool, avg_pool_x, max_pool, max_pool_x
from gnnkernels.nn.pool.sag import SAGPooling
from gnnkernels.nn.pool.topk import TopKPooling

__all__ = ["SAGPooling", "TopKPooling", "avg_pool", "avg_pool_x", "max_pool", "max_pool_x"]
