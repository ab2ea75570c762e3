import os

import pytest
import torch

from bench import ratios

TIMES, NOTES = {}, []


@pytest.fixture
def times():
    return TIMES


@pytest.fixture
def notes():
    return NOTES


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    from bench.test_cpu import ROWS

    huge = "on" if os.environ.get("THP_MEM_ALLOC_ENABLE") == "1" else "off"
    terminalreporter.section(
        f"ratios: torch {torch.__version__}, {torch.get_num_threads()} threads, its huge pages {huge}"
    )
    header, rule, *rows = ratios.table(ROWS, TIMES)
    for line in (header, rule, *rows, *NOTES) if rows else NOTES:
        terminalreporter.line(line)
