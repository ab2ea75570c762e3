"""The paths that only large inputs or particular widths take."""

import pytest
import torch

import gnnkernels as gk
from gnnkernels.backends import memory
from gnnkernels.backends.numba import host, launch, panels, schedule, tiles, weights
from tests import oracle


@pytest.fixture
def as_if_large(monkeypatch):
    for module, name in [(schedule, "PREFETCH_FROM"), (schedule, "STREAM_FROM"), (launch, "PARALLEL_FROM")]:
        monkeypatch.setattr(module, name, 0)
    monkeypatch.setattr(launch, "WORK_PER_TASK", 1)
    monkeypatch.setattr(memory, "RECYCLE_FROM", 1)


def assert_all_ops_match(edge_index, x):
    graph, weight = gk.Graph(edge_index, len(x)), oracle.eighths(edge_index.shape[1], dtype=x.dtype)
    for reduce in ("mean", "max"):
        oracle.assert_matches(
            lambda x, weight, reduce=reduce: gk.spmm(graph, x, weight, reduce),
            lambda x, weight, reduce=reduce: oracle.spmm(edge_index, x, weight, len(x), reduce),
            x,
            weight,
        )
    oracle.assert_close(gk.sddmm(graph, x, x, "sub"), oracle.sddmm(edge_index, x.double(), x.double(), "sub"))


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize(("dtype", "width"), [(torch.float32, 47), (torch.float32, 256), (torch.bfloat16, 64)])
def test_prefetching_streaming_and_many_tasks(dtype, width):
    assert_all_ops_match(oracle.random_edges(23, 23, 200), oracle.eighths(23, width, dtype=dtype))


def test_panels(monkeypatch):
    monkeypatch.setattr(panels, "CACHE_BYTES", 8 * 256)
    edge_index, x = oracle.random_edges(8, 8, 300), oracle.eighths(8, 131)
    csr = gk.Graph(edge_index)._link("auto").structure().by_target()
    assert [len(panels.panels_for(csr, x, None, gathered)) for gathered in (1, 2)] == [3, 5]
    assert_all_ops_match(edge_index, x)


def test_kept_weights_are_never_stale(monkeypatch):
    monkeypatch.setattr(weights, "KEEP_FROM", 0)
    edge_index, x, weight = oracle.random_edges(9, 9, 500), oracle.eighths(9, 16), oracle.eighths(500)
    graph = gk.Graph(edge_index)
    for position in (None, None, None, 1, None, 499, 0, None):
        if position is not None:
            weight.numpy()[position] += 1
        assert gk.spmm(graph, x, weight).tolist() == oracle.spmm(edge_index, x, weight, 9, "sum").tolist()
    assert graph._link("auto").structure().by_target().memo[torch.float32].in_row_order is not None


@pytest.mark.parametrize(("register_bytes", "accumulators"), [(16, 8), (16, 16), (32, 8), (64, 16)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_tiles_cover_each_head_exactly(monkeypatch, register_bytes, accumulators, dtype):
    monkeypatch.setattr(host, "REGISTER_BYTES", register_bytes)
    monkeypatch.setattr(host, "ACCUMULATORS", accumulators)
    for head_width in [*range(1, 300), 602, 1433]:
        tiling = tiles.Tiling(dtype, 2 * head_width, 2)
        lanes, registers = tiling.dtype.lanes, tiling.dtype.registers
        lines = tiling._table[1:].tolist()
        covered = [(column, head) for start, span, head in lines for column in range(start, start + span)]
        assert covered == [(column, column // head_width) for column in range(2 * head_width)]
        assert all(max(1, registers - 1) * lanes <= span <= registers * lanes for _, span, _ in lines)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("width", [1, 64])
def test_16_bit_rounding_is_torchs_for_every_value(dtype, width):
    x = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype).view(-1, width)
    weight = torch.tensor([1, 1 + 2**-8, 1 + 2**-11, 3.3]).repeat(len(x) // 4)
    out = gk.spmm(torch.arange(len(x)).expand(2, -1), x, weight)
    torch.testing.assert_close(out, (x.float() * weight[:, None]).to(dtype), rtol=0, atol=0, equal_nan=True)


def test_vector_exp_over_its_whole_range():
    x = torch.cat(
        [torch.linspace(-110, 88.3, 16 * 999 - 4), torch.tensor([89, torch.nan, torch.inf, -torch.inf])]
    ).view(-1, 16)
    csr = gk.Index(torch.arange(len(x)))._link("auto").structure().by_target()
    out = gk.backends.load("numba").reduce_rows(csr, "exps", x, center=torch.zeros_like(x))
    torch.testing.assert_close(out, x.double().exp().float(), rtol=2**-22, atol=1e-38, equal_nan=True)


def test_the_same_bits_on_any_number_of_threads(set_threads):
    edge_index = oracle.random_edges(3000, 3000, 100_000)
    edge_index[0, :30_000], edge_index[1, 20_000:60_000] = 5, 7
    x, weight = torch.randn(3000, 47, requires_grad=True), torch.rand(100_000, requires_grad=True)

    def run(threads):
        set_threads(threads)
        graph = gk.Graph(edge_index)
        out = gk.spmm(graph, x, weight) + gk.spmm(graph, x, weight, "max")
        out = gk.scatter(gk.gather(out, gk.Index(edge_index[0])), gk.Index(edge_index[1]), reduce="mean")
        torch.manual_seed(1)
        out = gk.gatv2_attention(graph, out[:, None], x[:, None], x[:1], dropout=0.5)[:, 0]
        return out, *torch.autograd.grad(out, (x, weight), x.detach())

    expected = run(1)
    for threads in (2, 3, 7):
        assert all(map(torch.equal, run(threads), expected))
