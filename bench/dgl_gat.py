"""Run by DGL's own Python: times its GATConv on FOLDER/in.npz, with the graph and its self-loops prepared once."""

import sys
import time

import dgl
import numpy as np
import torch

folder = sys.argv[1]
given = {key: torch.from_numpy(array) for key, array in np.load(f"{folder}/in.npz").items()}
x, (_, heads, width) = given["x"].requires_grad_(), given["att_src"].shape
graph = dgl.add_self_loop(dgl.graph(tuple(given["edge_index"]), num_nodes=len(x), idtype=torch.int32))
graph = dgl.reorder_graph(graph, edge_permute_algo="dst", store_ids=False)
graph.create_formats_()
layer = dgl.nn.GATConv(x.shape[1], width, heads, allow_zero_in_degree=True)
names = {"fc.weight": "lin.weight", "attn_l": "att_src", "attn_r": "att_dst", "bias": "bias"}
layer.load_state_dict({theirs: given[ours] for theirs, ours in names.items()})

seconds = []
for _ in range(4):
    start = time.perf_counter()
    gradient = torch.autograd.grad(layer(graph, x).flatten(1), [x, *layer.parameters()], given["upstream"])[0]
    seconds.append(time.perf_counter() - start)
np.savez(f"{folder}/out.npz", gradient=gradient.numpy(), seconds=seconds[1:])
