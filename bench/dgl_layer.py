"""Run by DGL's own Python: times a layer on FOLDER/in.npz, with the graph and any self-loops prepared once."""

import sys
import time

import dgl
import numpy as np
import torch

folder, name = sys.argv[1:]
given = {key: torch.from_numpy(array) for key, array in np.load(f"{folder}/in.npz").items()}
x = given["x"].requires_grad_()
graph = dgl.graph(tuple(given["edge_index"]), num_nodes=len(x), idtype=torch.int32)
graph = graph if name == "SAGEConv" else dgl.add_self_loop(graph)
graph = dgl.reorder_graph(graph, edge_permute_algo="dst", store_ids=False)
graph.create_formats_()

width = x.shape[1]
if name == "GATConv":
    _, heads, head_width = given["att_src"].shape
    layer = dgl.nn.GATConv(width, head_width, heads, allow_zero_in_degree=True)
    names = {"fc.weight": "lin.weight", "attn_l": "att_src", "attn_r": "att_dst", "bias": "bias"}
elif name == "SAGEConv":
    layer = dgl.nn.SAGEConv(width, width, "mean")
    names = {"fc_neigh.weight": "lin_l.weight", "fc_self.weight": "lin_r.weight", "fc_self.bias": "lin_l.bias"}
else:
    layer = dgl.nn.GraphConv(width, width, allow_zero_in_degree=True)
    names, given["transposed"] = {"weight": "transposed", "bias": "bias"}, given["lin.weight"].t()
layer.load_state_dict({theirs: given[ours] for theirs, ours in names.items()})

seconds = []
for _ in range(6):
    start = time.perf_counter()
    gradient = torch.autograd.grad(layer(graph, x).flatten(1), [x, *layer.parameters()], given["upstream"])[0]
    seconds.append(time.perf_counter() - start)
np.savez(f"{folder}/out.npz", gradient=gradient.numpy(), seconds=seconds[1:])
