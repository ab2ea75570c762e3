from torch import Tensor


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """A view of `src` in the shape of `other`. A vector lies along `dim`; anything else gains trailing dimensions."""
    return expand_to(src, tuple(other.shape), dim)


def expand_to(index: Tensor, shape: tuple[int, ...], dim: int) -> Tensor:
    leading = dim % len(shape) if index.dim() == 1 else 0
    aligned = index[(None,) * leading + (...,) + (None,) * (len(shape) - leading - index.dim())]
    if aligned.dim() != len(shape) or any(
        size != wanted and size != 1 for size, wanted in zip(aligned.shape, shape, strict=True)
    ):
        raise ValueError(f"shape {list(index.shape)} does not broadcast to {list(shape)} along dimension {dim}")
    return aligned.expand(shape)
