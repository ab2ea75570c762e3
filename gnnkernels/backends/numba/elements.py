"""Numba's type for each torch dtype, and conversion to and from the accumulator's type in registers.

A "paired" vector holds its even columns, then its odd ones. A pair of bfloat16 is one 32-bit word, so that order takes
a shift and a mask to widen, where the natural order takes a shuffle as well.
"""

from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from gnnkernels.backends.numba.vector import I32, I64, constant, lanes_of, pick


class Half(types.Type):
    """A 16-bit float. Numba has none on the CPU, so it is held as its bits."""

    bitwidth = 16


@register_model(Half)
class _HalfModel(models.PrimitiveModel):
    def __init__(self, manager: Any, half: Half) -> None:
        super().__init__(manager, half, ir.IntType(16))


BFLOAT16, FLOAT16 = Half("bfloat16_bits"), Half("float16_bits")
_HIGH_HALF = -1 << 16

ELEMENTS = {
    torch.float32: types.float32,
    torch.float64: types.float64,
    torch.bfloat16: BFLOAT16,
    torch.float16: FLOAT16,
    torch.uint8: types.uint8,
    torch.int8: types.int8,
    torch.int16: types.int16,
    torch.int32: types.int32,
    torch.int64: types.int64,
}


def column_of_lane(lanes: int, paired: bool) -> list[int]:
    return [*range(0, lanes, 2), *range(1, lanes, 2)] if paired else list(range(lanes))


def widen(b: ir.IRBuilder, stored: ir.Value, element: types.Type, paired: bool) -> ir.Value:
    lanes, floats = stored.type.count, lanes_of(ir.FloatType(), stored)
    if paired and element == BFLOAT16:
        words = b.bitcast(stored, ir.VectorType(I32, lanes // 2))
        evens, odds = b.shl(words, constant(words.type, 16)), b.and_(words, constant(words.type, _HIGH_HALF))
        return b.bitcast(pick(b, range(lanes), evens, odds), floats)
    if paired:
        stored = pick(b, column_of_lane(lanes, paired), stored)
    if element == BFLOAT16:
        bits = lanes_of(I32, stored)
        return b.bitcast(b.shl(b.zext(stored, bits), constant(bits, 16)), floats)
    if element == FLOAT16:
        return b.fpext(b.bitcast(stored, lanes_of(ir.HalfType(), stored)), floats)
    if isinstance(element, types.Integer) and element.bitwidth < 64:
        return (b.sext if element.signed else b.zext)(stored, lanes_of(I64, stored))
    return stored


def narrow(b: ir.IRBuilder, wide: ir.Value, element: types.Type, paired: bool) -> ir.Value:
    lanes, stored = wide.type.count, lanes_of(ir.IntType(element.bitwidth), wide)
    if element == BFLOAT16:
        bits = _round_to_high_half(b, wide)
        if not paired:
            return b.trunc(b.lshr(bits, constant(bits.type, 16)), stored)
        evens, odds = pick(b, range(lanes // 2), bits), pick(b, range(lanes // 2, lanes), bits)
        return b.bitcast(b.or_(b.lshr(evens, constant(evens.type, 16)), odds), stored)
    if paired:
        wide = pick(b, map(column_of_lane(lanes, paired).index, range(lanes)), wide)
    if element == FLOAT16:
        return b.bitcast(b.fptrunc(wide, lanes_of(ir.HalfType(), wide)), stored)
    if isinstance(element, types.Integer) and element.bitwidth < 64:
        return b.trunc(wide, stored)
    return wide


def rounded(b: ir.IRBuilder, wide: ir.Value, element: types.Type) -> ir.Value:
    if element == BFLOAT16:
        return b.bitcast(_round_to_high_half(b, wide), wide.type)
    return widen(b, narrow(b, wide, element, False), element, False)


def _round_to_high_half(b: ir.IRBuilder, wide: ir.Value) -> ir.Value:
    bits = b.bitcast(wide, lanes_of(I32, wide))
    odd = b.and_(b.lshr(bits, constant(bits.type, 16)), constant(bits.type, 1))
    nearest_even = b.add(b.add(bits, constant(bits.type, 0x7FFF)), odd)
    is_nan = b.sext(b.fcmp_unordered("uno", wide, wide), bits.type)  # rounding could carry out of a NaN
    return b.and_(b.or_(nearest_even, is_nan), constant(bits.type, _HIGH_HALF))
