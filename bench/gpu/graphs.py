"""Generated and real graphs, on the device and sorted by target."""

import torch

from bench.graphs import FILES, Edges, load

DEGREE = {"power-law": 20, "clustered": 50, "low-degree": 3, "uniform": 32}
CLUSTER = 1024  # nodes


def get(family: str, num_edges: int, most_nodes: int, device: torch.device) -> Edges:
    """The real graph of that name, or else a generated one within both sizes."""
    if family in FILES:
        edge_index, weight, num_nodes = load(family)
        return Edges(edge_index.to(device), weight.to(device), num_nodes)
    return generate(family, min(num_edges, most_nodes * DEGREE[family]), device)


def generate(family: str, num_edges: int, device: torch.device) -> Edges:
    torch.manual_seed(0)
    n = max(2, num_edges // DEGREE[family])
    source, target = torch.randint(n, (2, num_edges), device=device)
    if family == "power-law":  # cubing a uniform rank gives the exponent 2.5 seen in social graphs
        rank = torch.rand(2, num_edges, dtype=torch.float64, device=device).pow_(3).mul_(n).long()
        source, target = torch.randperm(n, device=device)[rank]
    elif family == "clustered":  # nine edges in ten stay in their cluster
        inside = (target - target % CLUSTER + source % CLUSTER) % n
        source = torch.where(torch.rand(num_edges, device=device) < 0.9, inside, source)
    elif family == "low-degree":  # neighbours are near, as on a road map
        source = (target + source % 2000 - 1000) % n
    keys = (target * n + source).unique()
    return Edges(torch.stack([keys % n, keys // n]), torch.rand(len(keys), device=device), n)
