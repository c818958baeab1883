"""Rewrite JSON Lines so that every value is text, which Arrow's reader then keeps as written.

It begins with the instructions that Numba lacks for reading many bytes at once. None of them checks
bounds.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import uint64
from numpy.typing import NDArray

from .compiling import compiled

LANE = 64
_BYTE, _WORD = ir.IntType(8), ir.IntType(64)
_BYTES = ir.VectorType(_BYTE, LANE)
Bytes = NDArray[np.uint8]


def _get_pointer(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), kind.as_pointer())


@intrinsic
def _match_bytes(_: Any, text: Any, at: Any, byte: Any) -> Any:
    """Return a mask of which of the 64 bytes from `at` on are equal to `byte`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        loaded = builder.load(_get_pointer(context, builder, signature, arguments, _BYTES), align=1)
        first_lane = builder.insert_element(_BYTES(None), arguments[2], _WORD(0))
        repeated = builder.shuffle_vector(
            first_lane, first_lane, ir.VectorType(ir.IntType(32), LANE)(None)
        )
        return builder.bitcast(builder.icmp_unsigned("==", loaded, repeated), _WORD)

    return types.uint64(text, types.int64, types.uint8), build


@intrinsic
def _load_word(_: Any, text: Any, at: Any) -> Any:
    """Return the eight bytes from `at` on, as a little-endian number."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_pointer(context, builder, signature, arguments, _WORD), align=1)

    return types.uint64(text, types.int64), build


@intrinsic
def _store_word(_: Any, text: Any, at: Any, word: Any) -> Any:
    """Write a number to the eight bytes from `at` on."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _get_pointer(context, builder, signature, arguments, _WORD), 1)
        return context.get_dummy_value()

    return types.void(text, types.int64, types.uint64), build


@intrinsic
def _find_lowest_bit(_: Any, bits: Any) -> Any:
    """Return the position of the lowest set bit, or 64 if there is none."""
    return types.int64(types.uint64), lambda _, builder, __, arguments: builder.cttz(
        arguments[0], ir.IntType(1)(0)
    )


PADDING = 2 * LANE
_MOST_KEYS, _MOST_DEPTH = 1000, 16
_QUOTE, _BACKSLASH, _COLON, _COMMA, _OPEN, _CLOSE, _SPACE, _FEED = b'"\\:,{} \n'
_MINUS, _PLUS, _DOT, _ZERO, _E = b"-+.0e"
_TRUE, _NULL, _FALSE = (int.from_bytes(word, "little") for word in (b"true", b"null", b"false"))


def quote_values(text: Bytes, target: Bytes) -> tuple[int, int] | None:
    """Copy the text with quotes around each value, and return its size and number of objects.

    Each value gets a leading space, so that none looks like a time, and null becomes a blank. The
    result is None for lists, for deep or very varied objects, and for some invalid JSON; the reader
    finds the rest. `text` ends with `PADDING` line feeds, and `target` is twice as long.
    """
    if len(target) < 2 * len(text) or not (text[-PADDING:] == _FEED).all():
        raise ValueError("the text needs its padding, and the target twice its room")
    size, objects = _quote(text, target, np.zeros(1 << 16, np.bool_))
    return (size, objects) if size >= 0 else None


@compiled
def _quote(text: Bytes, target: Bytes, seen_keys: NDArray[np.bool_]) -> tuple[int, int]:
    """Do the work of `quote_values`. The size is -1 if the text cannot be rewritten."""
    at = size = depth = objects = keys = 0
    is_value, line_is_done, end = False, False, len(text) - PADDING
    while at < end:
        byte = text[uint64(at)]
        if byte == _QUOTE:
            stop = _find_string_end(text, at + 1, end)
            if stop >= end:
                return -1, 0
            target[uint64(size)], target[uint64(size + 1)] = _QUOTE, _SPACE
            size = _copy(text, at + 1, stop + 1, target, size + 1 + is_value)
            if not is_value:
                slot = _hash(text, at + 1, stop)
                keys, seen_keys[slot] = keys + (not seen_keys[slot]), True
            at, is_value = stop + 1, False
        elif is_value and byte != _OPEN and byte > _SPACE:
            stop = _find_bare_value_end(text, at)
            if stop < 0:
                return -1, 0
            target[uint64(size)], target[uint64(size + 1)] = _QUOTE, _SPACE
            is_null = _load_word(text, at) & uint64(0xFFFFFFFF) == _NULL
            size = _copy(text, at, at if is_null else stop, target, size + 2)
            target[uint64(size)] = _QUOTE
            at, size, is_value = stop, size + 1, False
        else:
            if byte == _OPEN:
                objects, depth, is_value = objects + (depth == 0), depth + 1, False
            elif byte == _CLOSE:
                depth, line_is_done = depth - 1, depth == 1
            elif byte == _COLON:
                is_value = True
            elif byte == _FEED:
                line_is_done = False
            elif byte > _SPACE and byte != _COMMA:
                return -1, 0
            is_misplaced = (byte == _OPEN and line_is_done) or (byte == _FEED and depth != 0)
            if is_misplaced or depth > _MOST_DEPTH or keys > _MOST_KEYS:
                return -1, 0
            target[uint64(size)] = byte
            at, size = at + 1, size + 1
        if size + LANE > len(target) - (len(text) - at):
            return -1, 0
    return size, objects


@compiled
def _find_string_end(text: Bytes, at: int, end: int) -> int:
    """Return the position of a string's closing quote, or at least `end` if it has none."""
    while at < end:
        step = _find_lowest_bit(_match_bytes(text, at, _QUOTE) | _match_bytes(text, at, _BACKSLASH))
        at += step
        if step < LANE:
            if text[uint64(at)] == _QUOTE:
                break
            at += 2
    return at


@compiled
def _copy(text: Bytes, start: int, stop: int, target: Bytes, size: int) -> int:
    """Append `text[start:stop]` to the `size` bytes of `target`, and return the new size."""
    for i in range(0, stop - start, 8):
        _store_word(target, size + i, _load_word(text, start + i))
    return size + stop - start


@compiled
def _hash(text: Bytes, start: int, stop: int) -> int:
    mixed = uint64(stop - start)
    for at in range(start, stop, 8):
        word = _load_word(text, at) << uint64(8 * max(0, at + 8 - stop))
        mixed = (mixed ^ word ^ word >> uint64(32)) * uint64(0x9E3779B97F4A7C15)
    return int(mixed >> uint64(48))


@compiled
def _find_bare_value_end(text: Bytes, at: int) -> int:
    """Return where a number, `true`, `false` or `null` ends; -1 if none begins there."""
    word = _load_word(text, at)
    if word & uint64(0xFFFFFFFF) == _TRUE or word & uint64(0xFFFFFFFF) == _NULL:
        return at + 4
    if word & uint64(0xFFFFFFFFFF) == _FALSE:
        return at + 5
    at += text[at] == _MINUS
    at = at + 1 if text[at] == _ZERO else _find_digits_end(text, at)
    if at >= 0 and text[at] == _DOT:
        at = _find_digits_end(text, at + 1)
    if at >= 0 and text[at] | _SPACE == _E:
        at = _find_digits_end(text, at + 1 + (text[at + 1] == _MINUS or text[at + 1] == _PLUS))
    return at


@compiled
def _find_digits_end(text: Bytes, start: int) -> int:
    at = start
    while _ZERO <= text[at] <= _ZERO + 9:
        at += 1
    return at if at > start else -1
