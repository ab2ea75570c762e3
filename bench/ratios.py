"""Turns times into the table of ratios."""

import statistics
from collections.abc import Callable, Iterator
from typing import NamedTuple

Times = dict[tuple[str, str, int], dict[str, list[float]]]  # (workload, graph, width) -> contender -> seconds


class Row(NamedTuple):
    title: str
    workloads: tuple[str, ...]
    peers: tuple[str, ...]  # the fastest of these in each case
    target: float | None = None
    ours: str = "gk"
    only: Callable[[str, int], bool] = lambda graph, width: True


def table(rows: list[Row], times: Times) -> Iterator[str]:
    """A Markdown table. Each ratio is the peer's median time over ours."""
    yield "| Work | Target | Geometric mean | Worst case | Best case | Cases |"
    yield "|---|---|---|---|---|---|"
    for row in rows:
        cases = []
        for (workload, graph, width), samples in times.items():
            seconds = {contender: statistics.median(each) for contender, each in samples.items()}
            peers = [seconds[peer] for peer in row.peers if peer in seconds]
            if workload in row.workloads and row.only(graph, width) and peers and row.ours in seconds:
                cases.append((min(peers) / seconds[row.ours], graph, width))
        if cases:
            mean = statistics.geometric_mean(ratio for ratio, _, _ in cases)
            worst, best = ("{:.2f}x ({}, {})".format(*case) for case in (min(cases), max(cases)))
            target = f"{row.target}x" if row.target else ""
            yield f"| {row.title} | {target} | {mean:.2f}x | {worst} | {best} | {len(cases)} |"
