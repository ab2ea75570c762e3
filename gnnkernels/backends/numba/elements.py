"""Numba's type for each torch dtype, and conversion to and from the accumulator's type in registers."""

from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from gnnkernels.backends.numba.vector import I32, I64, constant, lanes_of


class Half(types.Type):
    """A 16-bit float. Numba has none on the CPU, so it is held as its bits."""

    bitwidth = 16


@register_model(Half)
class _HalfModel(models.PrimitiveModel):
    def __init__(self, manager: Any, half: Half) -> None:
        super().__init__(manager, half, ir.IntType(16))


BFLOAT16, FLOAT16 = Half("bfloat16_bits"), Half("float16_bits")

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


def widen(b: ir.IRBuilder, register: ir.Value, element: types.Type) -> ir.Value:
    floats = lanes_of(ir.FloatType(), register)
    if element == BFLOAT16:
        bits = lanes_of(I32, register)
        return b.bitcast(b.shl(b.zext(register, bits), constant(bits, 16)), floats)
    if element == FLOAT16:
        return b.fpext(b.bitcast(register, lanes_of(ir.HalfType(), register)), floats)
    if isinstance(element, types.Integer) and element.bitwidth < 64:
        return (b.sext if element.signed else b.zext)(register, lanes_of(I64, register))
    return register


def narrow(b: ir.IRBuilder, register: ir.Value, element: types.Type) -> ir.Value:
    stored = lanes_of(ir.IntType(element.bitwidth), register)
    if element == BFLOAT16:
        bits = b.bitcast(register, lanes_of(I32, register))
        sixteen = constant(bits.type, 16)
        odd = b.and_(b.lshr(bits, sixteen), constant(bits.type, 1))
        nearest_even = b.add(b.add(bits, constant(bits.type, 0x7FFF)), odd)
        is_nan = b.sext(b.fcmp_unordered("uno", register, register), bits.type)  # rounding could carry out of a NaN
        return b.trunc(b.lshr(b.or_(nearest_even, is_nan), sixteen), stored)
    if element == FLOAT16:
        return b.bitcast(b.fptrunc(register, lanes_of(ir.HalfType(), register)), stored)
    if isinstance(element, types.Integer) and element.bitwidth < 64:
        return b.trunc(register, stored)
    return register
