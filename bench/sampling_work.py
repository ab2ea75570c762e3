"""The sampling workloads, for us and for peers alike. It imports only torch, since each peer has its own Python."""

import time

import torch
from torch import nn

BATCH_SIZE, FANOUTS, WALK_LENGTH = 1024, [15, 10, 5], 80
BIASES = {"walks": (1.0, 1.0), "node2vec": (0.5, 2.0)}
WIDTHS = 100, 256, 256, 47  # the usual GraphSAGE for ogbn-products
SEED_BATCHES = 16
SLOWEST_WALK_SECONDS, SAMPLED_SHARE = 6, 64


def timed(call, seconds=1.0, least=3):
    """The time of each of several calls, and the last result."""
    times, result = [], None
    while len(times) < least or sum(times) < seconds:
        result = None
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return times, result


def time_neighbors(sample, order):
    """`sample(seeds)` returns how many nodes it reached. Returns seconds per batch, and the mean of that number."""
    batches = order[: len(order) // BATCH_SIZE * BATCH_SIZE].split(BATCH_SIZE)[:SEED_BATCHES]
    times, reached = timed(lambda: sum(map(sample, batches)), least=4)
    return [each / len(batches) for each in times[1:]], reached / len(batches)


def time_walks(walk, order):
    """`walk(start)` from every node. Returns seconds, and the share of steps that go straight back.

    A peer that would take too long is timed on a random part of the nodes, and its time is scaled up.
    """
    walk(order[:2])  # builds whatever is built on first use
    times, walks = timed(lambda: walk(order[: len(order) // SAMPLED_SHARE]), 0, least=1)
    times = [times[0] * len(order) / len(walks)]
    if times[0] < SLOWEST_WALK_SECONDS:
        start = torch.arange(len(order), dtype=order.dtype)
        times, walks = timed(lambda: walk(start), least=3 if times[0] < 1 else 1)
    return times, float((walks[:, 2:] == walks[:, :-2]).float().mean())


def time_epoch(conv, loader, forward, edge_index, order):
    """Training on a twentieth of the nodes, or on eight batches. Returns seconds, and the first epoch's loss.

    `loader(fields, **options)` yields batches, and `forward(convs, batch)` gives the scores of their nodes.
    """
    torch.manual_seed(0)
    convs = nn.ModuleList(conv(*WIDTHS[layer : layer + 2]) for layer in range(len(FANOUTS)))
    optimiser, x = torch.optim.Adam(convs.parameters(), lr=0.003), torch.randn(len(order), WIDTHS[0])
    train = order[: max(len(order) // 20, 8 * BATCH_SIZE)]
    fields = {"edge_index": edge_index, "x": x, "y": x[:, : WIDTHS[-1]].argmax(1)}
    batches, losses = loader(fields, num_neighbors=FANOUTS, input_nodes=train, batch_size=BATCH_SIZE, shuffle=True), []

    def epoch():
        for batch in batches:
            optimiser.zero_grad()
            loss = nn.functional.cross_entropy(forward(convs, batch)[: batch.batch_size], batch.y[: batch.batch_size])
            loss.backward()
            optimiser.step()
            losses.append(loss.item())

    forward(convs, next(iter(batches))).sum().backward()  # the first step loads code and fills caches
    return timed(epoch, 3, least=1)[0], sum(losses[: len(batches)]) / len(batches)


def on_every_node(convs, batch):
    """The loop of PyG's examples."""
    h = batch.x
    for conv in convs:
        h = conv(h, batch.edge_index)
        h = h if conv is convs[-1] else h.relu_()
    return h
