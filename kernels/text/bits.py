"""The instructions that Numba lacks for looking at 64 bytes at once. None checks bounds."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LANE = 64
_BYTE, _WORD = ir.IntType(8), ir.IntType(64)
_BYTES = ir.VectorType(_BYTE, LANE)


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), kind.as_pointer())


@intrinsic
def equal_bits(_: Any, text: Any, at: Any, byte: Any) -> Any:
    """Return a mask of which of the 64 bytes from `at` on are equal to `byte`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        loaded = builder.load(_pointer(context, builder, signature, arguments, _BYTES), align=1)
        first_lane = builder.insert_element(_BYTES(None), arguments[2], _WORD(0))
        repeated = builder.shuffle_vector(
            first_lane, first_lane, ir.VectorType(ir.IntType(32), LANE)(None)
        )
        return builder.bitcast(builder.icmp_unsigned("==", loaded, repeated), _WORD)

    return types.uint64(text, types.int64, types.uint8), build


@intrinsic
def word_at(_: Any, text: Any, at: Any) -> Any:
    """Return the eight bytes from `at` on, as a little-endian number."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments, _WORD), align=1)

    return types.uint64(text, types.int64), build


@intrinsic
def put_word(_: Any, text: Any, at: Any, word: Any) -> Any:
    """Write a number to the eight bytes from `at` on."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments, _WORD), 1)
        return context.get_dummy_value()

    return types.void(text, types.int64, types.uint64), build


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """Return the position of the lowest set bit, or 64 if there is none."""
    return types.int64(types.uint64), lambda _, builder, __, arguments: builder.cttz(
        arguments[0], ir.IntType(1)(0)
    )
