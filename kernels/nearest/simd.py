"""The vector operations of the CPU twin, as portable LLVM code.

Numba's own loops keep their sums in memory, and cannot turn comparisons into bit masks. These
functions keep sums in registers, on any little-endian processor. Offsets count the elements of the
flattened array.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

STRIP = 128  # rows whose sums fit in eight 256-bit registers
MASK_BITS = 64  # bits in a mask
CACHE_LINE = 64

I8, I16, I32, I64 = map(ir.IntType, (8, 16, 32, 64))
BYTES, PAIRS = ir.VectorType(I8, STRIP), ir.VectorType(I16, STRIP // 2)
EIGHTS = PAIRS([8] * PAIRS.count)
INTERLEAVE = ir.VectorType(I32, STRIP)([i // 2 + i % 2 * PAIRS.count for i in range(STRIP)])


@intrinsic
def measure_strip(
    _: Any, low: Any, high: Any, strips: Any, terms: Any, span: Any, out: Any, to: Any
) -> Any:
    """Write the distances from a query to a strip of boxes to `out[to:]`, and return the smallest.

    A row is measured as a box whose `low` and `high` are the same. `strips` holds the offset of
    this strip, and of one to prefetch. The query is the range `span` of `terms`. Each term
    describes a column with a weight: its offset in a tile, its code repeated four times, and its
    weight repeated twice.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        low, high, strips, terms, span, out, to = _unbox(context, builder, signature, arguments)
        at, ahead = cgutils.unpack_tuple(builder, strips)
        first, last = cgutils.unpack_tuple(builder, span)
        # Two neighbouring bytes are multiplied as one 16-bit lane, which saves widening them:
        # `both` sums even + 256 * odd, and the odd rows' share is taken out at the end.
        both, odd = (cgutils.alloca_once_value(builder, PAIRS(None)) for _ in range(2))
        with cgutils.for_range_slice(builder, first, last, I64(1)) as (term, _):
            offset, code, weight = _load_term(builder, terms, term)
            for line in range(0, STRIP, CACHE_LINE):
                _prefetch(builder, low, builder.add(builder.add(ahead, I64(line)), offset))
            column = builder.add(at, offset)
            under = _call(builder, "usub.sat", BYTES, _load(builder, low, column, BYTES), code)
            over = _call(builder, "usub.sat", BYTES, code, _load(builder, high, column, BYTES))
            gaps = builder.bitcast(builder.or_(under, over), PAIRS)
            for total, part in ((both, gaps), (odd, builder.lshr(gaps, EIGHTS))):
                builder.store(builder.add(builder.load(total), builder.mul(part, weight)), total)
        odd = builder.load(odd)
        even = builder.sub(builder.load(both), builder.shl(odd, EIGHTS))
        sums = builder.shuffle_vector(even, odd, INTERLEAVE)
        builder.store(sums, builder.bitcast(builder.gep(out, [to]), sums.type.as_pointer()), 1)
        least = _call(builder, "vector.reduce.umin", I16, _call(builder, "umin", PAIRS, even, odd))
        return builder.zext(least, I64)

    pair = types.UniTuple(types.int64, 2)
    return types.int64(low, high, pair, terms, pair, out, types.int64), build


@intrinsic
def mask_below(_: Any, array: Any, at: Any, limit: Any) -> Any:
    """Return a mask of which of the 64 unsigned elements from `at` on are below `limit`.

    The limit must fit in the type of the elements.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, at, limit = _unbox(context, builder, signature, arguments)
        element = ir.IntType(array.dtype.bitwidth)
        values = _load(builder, data, at, ir.VectorType(element, MASK_BITS))
        limits = _splat(builder, builder.trunc(limit, element), MASK_BITS)
        return builder.bitcast(builder.icmp_unsigned("<", values, limits), ir.IntType(MASK_BITS))

    return types.int64(array, types.int64, types.int64), build


@intrinsic
def find_lowest_bit(_: Any, mask: Any) -> Any:
    """Return the position of the lowest set bit of a mask, which must not be zero."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.int64), build


def _load_term(builder: Any, terms: Any, term: Any) -> tuple[Any, Any, Any]:
    """Return a term's offset, and vectors with its code and its weight in every lane."""
    start = builder.mul(term, I64(3))
    offset, code, weight = (
        _load(builder, terms, builder.add(start, I64(i)), I32) for i in range(3)
    )
    code, weight = (_splat(builder, word, STRIP // 4) for word in (code, weight))
    return builder.zext(offset, I64), builder.bitcast(code, BYTES), builder.bitcast(weight, PAIRS)


def _prefetch(builder: Any, data: Any, at: Any) -> None:
    """Start loading a cache line. An address outside the array does no harm."""
    line = builder.gep(data, [at])
    kind = ir.FunctionType(ir.VoidType(), [line.type, I32, I32, I32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [line, I32(0), I32(3), I32(1)])  # to read, keep close, as data


def _unbox(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Return the arguments, with each array replaced by the pointer to its data."""
    return [
        context.make_array(kind)(context, builder, value).data
        if isinstance(kind, types.Array)
        else value
        for kind, value in zip(signature.args, arguments, strict=True)
    ]


def _load(builder: Any, data: Any, at: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(data, [at]), kind.as_pointer()), align=1)


def _splat(builder: Any, value: Any, lanes: int) -> Any:
    """Return a vector with the value in every lane."""
    vector = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, I32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, lanes)(None))


def _call(builder: Any, name: str, result: Any, *vectors: Any) -> Any:
    """Call the LLVM intrinsic of this name on vectors."""
    kind = vectors[0].type
    signature = ir.FunctionType(result, [kind] * len(vectors))
    name = f"llvm.{name}.v{kind.count}i{kind.element.width}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), vectors)
