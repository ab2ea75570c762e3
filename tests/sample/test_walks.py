import pytest
import torch

import gnnkernels as gk
from gnnkernels import sample
from tests.sample import chance
from tests.sample.chance import assert_follows, seeded

TRIANGLE_WITH_TAIL = [(0, 1), (1, 2), (0, 2), (1, 3)]
# One-way, repeated and weightless edges, a self-loop and a dead end.
TANGLE = [
    (0, 1, 2),
    (1, 0, 1),
    (1, 0, 3),
    (1, 2, 1),
    (0, 2, 0),
    (2, 0, 5),
    (2, 2, 1),
    (1, 3, 2),
    (0, 3, 1),
    (3, 1, 4),
    (2, 4, 1),
]


def test_walks_follow_edges_forward_and_stay_at_a_dead_end(backend):
    graph = gk.Graph(torch.tensor([[1], [2]]), 4)
    for p, q in [(1, 1), (0.5, 2)]:
        assert sample.random_walk(graph, torch.tensor([0, 1, 3]), 2, p, q).tolist() == [[0, 0, 0], [1, 2, 2], [3, 3, 3]]


@pytest.mark.parametrize("p", [1, 0.5])
def test_nothing_to_walk(backend, p):
    graph = gk.Graph(torch.empty(2, 0, dtype=torch.int64), 3)
    assert sample.random_walk(graph, [], 4, p).shape == (0, 5)
    assert sample.random_walk(graph, [2], 0, p).tolist() == [[2]]
    assert sample.random_walk(graph, [2], 2, p, edge_weight=torch.ones(0)).tolist() == [[2, 2, 2]]


@pytest.mark.parametrize(("weights", "expected"), [(None, [4 / 7, 2 / 7, 1 / 7]), ([1, 1, 1, 4], [0.4, 0.2, 0.4])])
def test_node2vec_by_hand(backend, draws, weights, expected):
    edges = torch.tensor(TRIANGLE_WITH_TAIL).t()
    edge_index, weight = torch.cat([edges, edges.flip(0)], 1), weights and torch.tensor(weights * 2)
    walks = sample.random_walk(edge_index, torch.zeros(draws, dtype=torch.int64), 5, 0.5, 2, weight, seeded())
    for step in range(4):
        following = walks[(walks[:, step] == 0) & (walks[:, step + 1] == 1), step + 2, None]
        if step != 1:  # no walk is at 0 after one step
            assert_follows(following, dict(zip([(0,), (2,), (3,)], expected, strict=True)))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 3), (0.1, 0.4), (4, 0.5), (1e12, 3e12)])
def test_whole_walks(backend, draws, p, q, weighted):
    """With the last `p` and `q`, nearly every trial is rejected and steps come from scanning the row."""
    edges = TANGLE if weighted else [(a, b, 1) for a, b, _ in TANGLE]
    table = torch.tensor(edges).t()
    start = torch.zeros(draws, dtype=torch.int64)
    walks = sample.random_walk(table[:2], start, 4, p, q, table[2] if weighted else None, seeded())
    assert_follows(walks, chance.whole_walks(edges, 0, 4, p, q))


def test_walks_are_independent(backend, draws):
    edge_index = torch.tensor([[0, 0, 0], [1, 2, 3]])
    steps = sample.random_walk(edge_index, torch.zeros(draws, dtype=torch.int64), 1, generator=seeded())[:, 1]
    assert_follows(steps.view(-1, 2), chance.sequences_with_replacement({1: 1, 2: 1, 3: 1}, 2))


def test_node2vec_on_a_hub_with_a_table_too_large_to_hold():
    """Second-order probabilities for this star would be 10^11 numbers."""
    leaves = torch.arange(1, 300_001)
    spokes = torch.stack([leaves, torch.zeros_like(leaves)])
    walks = sample.random_walk(
        torch.cat([spokes, spokes.flip(0)], 1), leaves, 2, p=1 / 299_999, q=0.5, generator=seeded()
    )
    assert_follows((walks[:, 2:] == walks[:, :1]).long(), {(1,): 1 / 3, (0,): 2 / 3})


def test_metapath(backend, draws):
    writes = torch.tensor([[0, 0, 1, 2], [0, 1, 1, 3]])  # nobody is listed for paper 0
    written_by = torch.tensor([[1, 1, 3], [0, 1, 2]])
    metapath = [
        sample.WeightedGraph(gk.Graph(writes, (3, 4)), torch.tensor([1, 3, 1, 1])),
        gk.Graph(written_by, (4, 3)),
    ]
    walks = sample.metapath_walk(metapath, torch.zeros(draws, dtype=torch.int64), 3, seeded())
    expected = {(0, 0, -1, -1): 1 / 4, (0, 1, 0, 0): 3 / 32, (0, 1, 0, 1): 9 / 32, (0, 1, 1, 1): 3 / 8}
    assert_follows(walks, expected)


def test_metapath_through_a_type_with_no_nodes(backend):
    nothing = torch.empty(2, 0, dtype=torch.int64)
    metapath = [gk.Graph(nothing, (2, 0)), gk.Graph(nothing, (0, 2))]
    assert sample.metapath_walk(metapath, [1], 3).tolist() == [[1, -1, -1, -1]]


def test_a_metapath_must_join_up():
    graph = gk.Graph(torch.tensor([[0], [2]]), (2, 3))
    assert sample.metapath_walk([graph], [0], 1).tolist() == [[0, 2]]
    with pytest.raises(ValueError, match=r"metapath\[0\] has 3 targets but metapath\[0\] has 2 sources"):
        sample.metapath_walk([graph], [0], 2)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"start": [2]}, IndexError, "start holds 2"),
        ({"length": -1}, ValueError, "length must be between 0 and .* got -1"),
        ({"length": 2.0}, TypeError, "got 2.0"),
        ({"p": 0}, ValueError, "p must be between .* got 0"),
        ({"q": torch.nan}, ValueError, "q must be between .* got nan"),
        ({"edge_weight": torch.tensor([torch.inf])}, ValueError, "is inf"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=message):
        sample.random_walk(**{"graph": torch.tensor([[0], [1]]), "start": [0], "length": 2} | change)
