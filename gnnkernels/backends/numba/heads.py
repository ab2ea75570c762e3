"""Vectors over several attention heads at once.

A "row" vector holds every column of a group of heads, each head in registers of its own. A "head" vector is one
register with a lane for each of those heads, so that one `exp` serves them all.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_model

from gnnkernels.backends.attention import DROPOUT_BITS, HEAD_STEP, MIX
from gnnkernels.backends.interface import accumulator
from gnnkernels.backends.numba import host
from gnnkernels.backends.numba.tiles import Tile, TileModel
from gnnkernels.backends.numba.vector import I32, I64, Vector, broadcast, constant, lanes_of, pick


class Heads(Tile):
    """`count` heads of `width` columns, all known at compile time."""

    def __init__(self, lanes: int, count: int, width: int) -> None:
        self.count, self.width, self.per_head = count, width, -(-width // lanes)
        super().__init__(lanes, count * self.per_head, width % lanes != 0, True, False)
        self.name = f"heads({lanes}, {count}, {width})"

    def columns(self, b: ir.IRBuilder, tile: ir.Value) -> list[ir.Value]:
        within = [min(register * self.lanes, self.width - self.lanes) for register in range(self.per_head)]
        return [I64(head * self.width + column) for head in range(self.count) for column in within]

    # As an argument of a launch, it is its own type and has no value.
    @property
    def dtype(self) -> "Heads":
        return self

    def data_ptr(self) -> int:
        return 0


register_model(Heads)(TileModel)


@functools.cache
def tiles_for(dtype: torch.dtype, heads: int, width: int) -> tuple[Heads, Heads]:
    """The row tile and the head tile: as many heads, a power of two, as the accumulators hold."""
    native = host.REGISTER_BYTES // accumulator(dtype).itemsize
    lanes = min(native, 1 << width.bit_length() - 1)
    fitting = max(1, min(heads, native, host.ACCUMULATORS // -(-width // lanes)))
    count = 1 << fitting.bit_length() - 1
    return Heads(lanes, count, width), Heads(count, 1, count)


@intrinsic
def per_column(_: Any, of_heads: Vector, tile: Heads) -> Any:
    """A row vector with each head's number in all of its columns."""

    def generate(context: Any, b: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        register = b.extract_value(args[0], 0)
        spread = [pick(b, [head] * tile.lanes, register) for head in range(tile.count)]
        return cgutils.pack_array(b, [each for each in spread for _ in range(tile.per_head)])

    return Vector(of_heads.dtype, tile.lanes, tile.registers)(of_heads, tile), generate


@intrinsic
def sum_heads(_: Any, row: Vector, tile: Heads) -> Any:
    """A head vector with the sum of each head's columns."""

    def generate(context: Any, b: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        registers, lanes = cgutils.unpack_tuple(b, args[0], tile.registers), tile.lanes
        repeats, zeros = -tile.width % lanes, constant(registers[0].type, 0)
        sums = []
        for head in range(tile.count):
            *others, last = registers[head * tile.per_head :][: tile.per_head]
            last = pick(b, [lane + lanes * (lane < repeats) for lane in range(lanes)], last, zeros)
            sums.append(functools.reduce(b.fadd, others, last))
        # Add neighbouring lanes, two registers at a time, until each head has one lane left.
        for _ in range(lanes.bit_length() - 1):
            pairs = list(zip(sums[::2], sums[1::2], strict=True)) if len(sums) > 1 else [sums]
            size = sum(each.type.count for each in pairs[0])
            sums = [b.fadd(*(pick(b, range(start, size, 2), *pair) for start in (0, 1))) for pair in pairs]
        while len(sums) > 1:
            sums = [pick(b, range(2 * x.type.count), x, y) for x, y in zip(sums[::2], sums[1::2], strict=True)]
        return cgutils.pack_array(b, sums)

    return Vector(row.dtype, tile.count, 1)(row, tile), generate


@intrinsic
def any_above(_: Any, x: Vector, limit: Vector) -> Any:
    """Expected to be false, so that LLVM spills registers on the other path."""

    def generate(context: Any, b: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        above = b.bitcast(b.fcmp_ordered(">", *(b.extract_value(each, 0) for each in args)), ir.IntType(x.lanes))
        found = b.icmp_unsigned("!=", above, above.type(0))
        expect = cgutils.get_or_insert_function(
            b.module, ir.FunctionType(found.type, [found.type] * 2), "llvm.expect.i1"
        )
        return b.call(expect, [found, found.type(0)])

    return types.boolean(x, limit), generate


@intrinsic
def after_dropout(_: Any, of_heads: Vector, edge: Any, first_head: Any, seed: Any, drop_below: Any) -> Any:
    """Zero the lanes that `attention.dropout_mask` drops."""

    def generate(context: Any, b: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        def mix(bits: ir.Value) -> ir.Value:
            for shift, multiplier in ((16, MIX[0]), (15, MIX[1]), (16, 1)):
                bits = b.mul(b.xor(bits, b.lshr(bits, constant(bits.type, shift))), constant(bits.type, multiplier))
            return bits

        register = b.extract_value(args[0], 0)
        words = lanes_of(I32, register)
        seeds = [b.load(b.gep(args[3], [I64(word)])) for word in range(2)]
        edge, head, first, second, limit = (
            broadcast(b, b.trunc(each, I32), words.count) for each in (args[1], args[2], *seeds, args[4])
        )
        head = b.add(head, ir.Constant(words, list(range(words.count))))
        bits = mix(b.add(b.add(mix(b.xor(edge, first)), b.mul(head, constant(words, HEAD_STEP))), second))
        kept = b.icmp_signed(">=", b.lshr(bits, constant(words, 32 - DROPOUT_BITS)), limit)
        return cgutils.pack_array(b, [b.fmul(register, b.uitofp(kept, register.type))])

    return of_heads(of_heads, types.int64, types.int64, seed, types.int64), generate
