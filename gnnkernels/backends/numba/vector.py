"""A small vocabulary of SIMD values for Numba kernels.

A `Vector` is a few machine registers that behave as one value: `+ - * /` work on it, with scalars broadcast. LLVM
lowers it for the host, so nothing here names an instruction set. No fast-math flag is set, so NaN and infinity
behave as in IEEE 754 and nothing is reordered.
"""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

I32, I64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, dtype: types.Type, lanes: int, registers: int) -> None:
        self.dtype, self.lanes, self.registers = dtype, lanes, registers
        super().__init__(f"vector({dtype}, {lanes}, {registers})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        register = ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes)
        super().__init__(manager, vector, ir.ArrayType(register, vector.registers))


def constant(kind: ir.VectorType, value: float) -> ir.Constant:
    return ir.Constant(kind, [value] * kind.count)


def lanes_of(element: ir.Type, like: ir.Value) -> ir.VectorType:
    return ir.VectorType(element, like.type.count)


def broadcast(b: ir.IRBuilder, scalar: ir.Value, lanes: int) -> ir.Value:
    first = b.insert_element(ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined), scalar, I32(0))
    return b.shuffle_vector(first, first, constant(ir.VectorType(I32, lanes), 0))


def pick(b: ir.IRBuilder, lanes: Iterable[int], first: ir.Value, second: ir.Value | None = None) -> ir.Value:
    picks = list(lanes)
    return b.shuffle_vector(first, second or first, ir.Constant(ir.VectorType(I32, len(picks)), picks))


def _call(b: ir.IRBuilder, name: str, *args: ir.Value) -> ir.Value:
    kind = args[0].type
    signature = ir.FunctionType(kind, [kind] * len(args))
    name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    return b.call(cgutils.get_or_insert_function(b.module, signature, name), args)


def _is_integer(register: ir.Value) -> bool:
    return isinstance(register.type.element, ir.IntType)


def _result_type(operands: Sequence[types.Type]) -> Vector | None:
    return next((each for each in operands if isinstance(each, Vector)), None)


def _per_register(emit: Callable[..., ir.Value]) -> Callable[..., ir.Value]:
    """Code generator that applies `emit(builder, *registers)` to each register of its operands."""

    def generate(context: Any, b: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        vector = signature.return_type
        operands = [
            cgutils.unpack_tuple(b, arg, vector.registers)
            if isinstance(kind, Vector)
            else [broadcast(b, context.cast(b, arg, kind, vector.dtype), vector.lanes)] * vector.registers
            for kind, arg in zip(signature.args, args, strict=True)
        ]
        return cgutils.pack_array(b, [emit(b, *registers) for registers in zip(*operands, strict=True)])

    return generate


def lanewise(emit: Callable[..., ir.Value], function: Callable[..., Any] | None = None) -> Any:
    """Let kernels call `function` (by default `emit` itself) on vectors and scalars, without `emit`'s builder."""
    target = function or emit
    arity = emit.__code__.co_argcount - 1
    typers = [
        lambda a: _result_type([a]),
        lambda a, b: _result_type([a, b]),
        lambda a, b, c: _result_type([a, b, c]),
    ]
    type_callable(target)(lambda _: typers[arity - 1])
    for position in range(arity):
        operands = [types.Number] * position + [Vector] + [types.Any] * (arity - position - 1)
        lower_builtin(target, *operands)(_per_register(emit))
    return target


def _divide(b: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    if not _is_integer(x):
        return b.fdiv(x, y)
    below = b.icmp_signed("<", b.srem(x, y), constant(x.type, 0))  # divisors are counts; round down as torch does
    return b.add(b.sdiv(x, y), b.sext(below, x.type))


lanewise(lambda b, x, y: (b.add if _is_integer(x) else b.fadd)(x, y), operator.add)
lanewise(lambda b, x, y: (b.sub if _is_integer(x) else b.fsub)(x, y), operator.sub)
lanewise(lambda b, x, y: (b.mul if _is_integer(x) else b.fmul)(x, y), operator.mul)
lanewise(_divide, operator.truediv)


@lanewise
def multiply_add(b: ir.IRBuilder, x: ir.Value, y: ir.Value, z: ir.Value) -> ir.Value:
    """`x * y + z`, fused where the host can."""
    return _call(b, "fmuladd", x, y, z)


def _extreme(b: ir.IRBuilder, beats: str, best: ir.Value, x: ir.Value) -> ir.Value:
    if _is_integer(x):
        return b.select(b.icmp_signed(beats, x, best), x, best)
    # The select is one instruction and keeps a NaN in `best`. One in `x` is added as a mask: all ones is a NaN too.
    bits = lanes_of(I32 if x.type.element == ir.FloatType() else I64, x)
    best = b.bitcast(b.select(b.fcmp_ordered(beats, x, best), x, best), bits)
    return b.bitcast(b.or_(best, b.sext(b.fcmp_unordered("uno", x, x), bits)), x.type)


@lanewise
def maximum(b: ir.IRBuilder, best: ir.Value, x: ir.Value) -> ir.Value:
    return _extreme(b, ">", best, x)


@lanewise
def minimum(b: ir.IRBuilder, best: ir.Value, x: ir.Value) -> ir.Value:
    return _extreme(b, "<", best, x)


@lanewise
def where_tied(b: ir.IRBuilder, x: ir.Value, y: ir.Value, value: ir.Value) -> ir.Value:
    """`value` where `x == y` or either is NaN, else 0."""
    return b.select(b.fcmp_unordered("==", x, y), value, constant(x.type, 0))


@lanewise
def leaky(b: ir.IRBuilder, gate: ir.Value, x: ir.Value, slope: ir.Value) -> ir.Value:
    """`x` where `gate > 0`, else `x * slope`: LeakyReLU if `x` is `gate`, and its derivative if it is a gradient."""
    return b.select(b.fcmp_ordered(">", gate, constant(x.type, 0)), x, b.fmul(x, slope))


@lanewise
def is_zero(b: ir.IRBuilder, x: ir.Value) -> ir.Value:
    return b.uitofp(b.fcmp_ordered("==", x, constant(x.type, 0)), x.type)


@lanewise
def with_nans_of(b: ir.IRBuilder, x: ir.Value, other: ir.Value) -> ir.Value:
    return b.select(b.fcmp_unordered("uno", other, other), other, x)


@lanewise
def exp(b: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """For float32, 2^n times a polynomial in the remainder: within two units in the last place, and 0 below 1e-38.

    An attention kernel waits for it on every edge, so the chain of dependent steps is kept short.
    """
    if x.type.element != ir.FloatType():
        return _call(b, "exp", x)

    def number(value: float) -> ir.Constant:
        return constant(x.type, value)

    rounder = number(1.5 * 2**23 + 127)  # adding it leaves the nearest integer, as a biased exponent, in the low bits
    shifted = _call(b, "fmuladd", x, number(1 / math.log(2)), rounder)
    n = b.fsub(shifted, rounder)
    log2_high = 355 / 512  # short enough for its product with n to be exact
    power = _call(b, "fmuladd", n, number(log2_high - math.log(2)), _call(b, "fmuladd", n, number(-log2_high), x))
    terms = [number(1 / math.factorial(degree)) for degree in range(8)]
    while len(terms) > 1:  # Estrin's scheme
        terms = [_call(b, "fmuladd", high, power, low) for low, high in zip(terms[::2], terms[1::2], strict=True)]
        power = b.fmul(power, power)
    bits = b.bitcast(shifted, lanes_of(I32, x))
    result = b.fmul(terms[0], b.bitcast(b.shl(bits, constant(bits.type, 23)), x.type))
    # Beyond these, 2^n is not a normal float32. A NaN fails both tests and passes through.
    result = b.select(b.fcmp_ordered(">", x, number(88.3)), number(math.inf), result)
    return b.select(b.fcmp_ordered("<", x, number(-87.5)), number(0), result)


@intrinsic
def sum_lanes(_: Any, vector: Vector) -> Any:
    """The sum of all lanes, by halving, so that the additions overlap."""

    def generate(context: Any, b: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        registers = cgutils.unpack_tuple(b, args[0], vector.registers)
        while len(registers) > 1:
            registers = [*registers[2:], b.fadd(registers[0], registers[1])]
        total = registers[0]
        while half := total.type.count // 2:
            picks = (ir.Constant(ir.VectorType(I32, half), list(range(start, start + half))) for start in (0, half))
            total = b.fadd(*(b.shuffle_vector(total, total, pick) for pick in picks))
        return b.extract_element(total, I32(0))

    return vector.dtype(vector), generate
