"""Exact distributions, worked out by enumeration, and the test of a sample against one."""

import collections
import itertools
import math

import torch


def seeded(seed=0):
    return torch.Generator("cpu").manual_seed(seed)


def assert_follows(outcomes, chances):
    """Chi-square, for outcomes that are rows of integers. Seeds are fixed, so a pass repeats."""
    counts = collections.Counter(map(tuple, outcomes.tolist()))
    chances = {outcome: chance for outcome, chance in chances.items() if chance}
    assert math.isclose(sum(chances.values()), 1)
    assert counts.keys() <= chances.keys(), "an impossible outcome was drawn"
    cells = [(counts[outcome], chance * len(outcomes)) for outcome, chance in chances.items()]
    rare = [cell for cell in cells if cell[1] < 5]
    cells = [cell for cell in cells if cell[1] >= 5] + ([tuple(map(sum, zip(*rare, strict=True)))] if rare else [])
    assert len(cells) > 1
    statistic = sum((seen - expected) ** 2 / expected for seen, expected in cells)
    p_value = torch.special.gammaincc(*torch.tensor([len(cells) - 1, statistic], device="cpu") / 2)
    assert p_value > 1e-4


def sets_without_replacement(weights, size):
    """For sorted tuples of keys: each draw is in proportion to the weights that are left."""
    chances = collections.defaultdict(float)
    for order in itertools.permutations([key for key in weights if weights[key]], size):
        chances[tuple(sorted(order))] += math.prod(
            weights[key] / sum(weight for other, weight in weights.items() if other not in order[:turn])
            for turn, key in enumerate(order)
        )
    return chances


def sequences_with_replacement(weights, size):
    total = sum(weights.values())
    return {
        order: math.prod(weights[key] / total for key in order) for order in itertools.product(weights, repeat=size)
    }


def whole_walks(edges, start, length, p=1, q=1):
    """For `edges` as (source, target, weight)."""
    joined = {(a, b) for a, b, weight in edges if weight}
    chances = {(start,): 1.0}
    for _ in range(length):
        longer = collections.defaultdict(float)
        for walk, chance in chances.items():
            options = [(b, weight) for a, b, weight in edges if a == walk[-1] and weight] or [(walk[-1], 1)]
            if len(walk) > 1:
                options = [(b, w / (p if b == walk[-2] else 1 if (walk[-2], b) in joined else q)) for b, w in options]
            for b, weight in options:
                longer[*walk, b] += chance * weight / sum(w for _, w in options)
        chances = longer
    return chances


def skewed_edges(num_nodes, num_edges):
    """Shuffled, with hubs, repeated edges, self-loops and nodes that have no edges."""
    return (
        (torch.rand(2, num_edges, generator=seeded(), device="cpu") ** 3 * (num_nodes - 2))
        .long()
        .to(torch.empty(0).device)
    )
