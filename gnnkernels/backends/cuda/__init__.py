"""The CUDA back end: launchers for the kernels in csrc/."""

import functools
import importlib
from typing import Any

import torch
from torch import Tensor

from gnnkernels.backends.attention import Gradients, Upstream
from gnnkernels.backends.csr import Csr, Hubs
from gnnkernels.backends.gpu import AttentionJob, EdgesJob, Features, GpuBackend, RowsJob
from gnnkernels.backends.interface import EdgeOp

MAX_EDGES = 2**32 - 1  # kernels read the low word of an index


class Cuda(GpuBackend):
    LACKS = frozenset({"gatv2_attention", "dot_attention", "gatv2_attention_backward", "dot_attention_backward"})

    def declines(self, device: torch.device, dtype: torch.dtype) -> str | None:
        try:
            if device.type != extension().device_type:
                return "it runs on NVIDIA GPUs only"
            if torch.version.hip:
                return "this is a ROCm build of torch"
            extension().probe(device.index or 0)
        except ModuleNotFoundError:
            return "the extension was not built; install again with nvcc 12 or newer on PATH and GNNKERNELS_CUDA=1"
        except (ImportError, RuntimeError) as error:
            return f"the extension does not run here: {error}"
        return None

    def launch_rows(self, job: RowsJob) -> None:
        x, is_weighted = job.x, job.weight is not None or job.winners[1] is not None
        extension().reduce_rows(
            _member("Mode", job.mode), _features(x, job.features), _rows(job.csr, job.hubs, is_weighted),
            *_addresses(x, job.weight), _addresses(*job.winners), *_addresses(job.center, job.partial, job.out),
            job.out.dtype is not x.dtype, queue_of(x.device),
        )  # fmt: skip

    def launch_dot(self, job: EdgesJob) -> None:
        extension().dot_edges(
            _features(job.x_src, job.features), _itemsize(job.source),
            *_addresses(job.source, job.target, job.edge), job.source.numel(),
            *_addresses(job.x_src, job.x_dst), _addresses(*job.winners), job.out.data_ptr(), queue_of(job.out.device),
        )  # fmt: skip

    def launch_map(self, job: EdgesJob, op: EdgeOp) -> None:
        extension().map_edges(
            _member("EdgeOp", op), _features(job.x_src, job.features), _itemsize(job.source),
            *_addresses(job.source, job.target), job.source.numel(),
            *_addresses(job.x_src, job.x_dst, job.out), queue_of(job.out.device),
        )  # fmt: skip

    def launch_attend(self, job: AttentionJob, out: Tensor, peak: Tensor, total: Tensor) -> None:
        extension().gat(_gat(job), *_addresses(out, peak, total), queue_of(out.device))

    def launch_attend_backward(
        self, job: AttentionJob, upstream: Upstream, by_source: bool, gradients: Gradients
    ) -> None:
        extension().gat_backward(_gat(job), *_addresses(*upstream, *gradients), queue_of(upstream.grad.device))


BACKEND = Cuda()


@functools.cache
def extension() -> Any:
    return importlib.import_module(f"{__name__}._C")


def queue_of(device: torch.device) -> tuple[int, int]:
    """The device's number and the caller's stream on it. A build for the host has neither."""
    return (device.index, torch.cuda.current_stream(device).cuda_stream) if device.type == "cuda" else (0, 0)


@functools.cache
def _member(enum: str, name: object) -> Any:
    return getattr(getattr(extension(), enum), str(name).removeprefix("torch."))


def _features(x: Tensor, features: Features) -> tuple[Any, ...]:
    return _member("Dtype", x.dtype), *features


def _rows(csr: Csr, hubs: Hubs, needs_edge: bool) -> tuple[int, ...]:
    arrays = (
        csr.ptr,
        csr.col,
        csr.edge if needs_edge else None,
        hubs.row,
        hubs.first_piece,
        hubs.piece_row,
        hubs.piece_begin,
    )
    return _itemsize(csr.col), *_addresses(*arrays), csr.num_rows, hubs.num_hubs, hubs.num_pieces, hubs.piece_size


def _gat(job: AttentionJob) -> tuple[Any, ...]:
    a = job.a
    tensors = _addresses(a.value, a.source, a.target, a.extra, a.seed)
    return (
        _features(a.value, job.features),
        _rows(job.csr, job.hubs, True),
        *tensors,
        a.factor,
        a.drop_below,
        a.kept_scale,
    )


def _itemsize(per_edge: Tensor) -> int:
    if per_edge.numel() > MAX_EDGES:
        raise ValueError(f"the cuda back end takes at most {MAX_EDGES} edges, got {per_edge.numel()}; use triton")
    return per_edge.itemsize


def _addresses(*tensors: Tensor | None) -> list[int]:
    return [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
