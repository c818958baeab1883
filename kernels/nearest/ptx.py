"""The GPU instructions that Numba lacks, with plain twins for the simulator.

`add_distance(a, b, weights, total)` adds the weighted distance between two words of four codes.
`load_four(array, at)` reads four words at once, at an aligned offset of the flattened array.
`warp_min(value)` is the least value among the `LANES` threads of a warp.
"""

from __future__ import annotations

from typing import Any

from cbr.kernels.gpu import SIMULATED, cuda

if SIMULATED:
    LANES = 1  # the simulator has no warps

    def add_distance(a: int, b: int, weights: int, total: int) -> int:
        codes = zip(*(int(word).to_bytes(4, "little") for word in (a, b, weights)), strict=True)
        return int(total) + sum(abs(x - y) * weight for x, y, weight in codes)

    def load_four(array: Any, at: int) -> tuple[int, ...]:
        return tuple(array.flat[at : at + 4].tolist())

    def warp_min(value: int) -> int:
        return value

else:
    from llvmlite import ir
    from numba import types
    from numba.cuda.extending import intrinsic

    LANES = 32
    WORD = ir.IntType(32)

    @intrinsic
    def _add_distance(_: Any, a: Any, b: Any, weights: Any, total: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            code = (
                "{ .reg .u32 gaps; vabsdiff4.u32.u32.u32 gaps, $1, $2, $5;"
                " dp4a.u32.u32 $0, gaps, $3, $4; }"
            )
            kind = ir.FunctionType(WORD, [WORD] * 5)
            return builder.asm(kind, code, "=r,r,r,r,r,r", [*arguments, WORD(0)], False)

        return types.uint32(*[types.uint32] * 4), build

    @intrinsic
    def _load_four(_: Any, array: Any, at: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            data = context.make_array(array)(context, builder, arguments[0]).data
            pointer = builder.gep(data, [arguments[1]])
            four = builder.bitcast(pointer, ir.VectorType(WORD, 4).as_pointer())
            vector = builder.load(four, align=16)
            words = [builder.extract_element(vector, WORD(i)) for i in range(4)]
            return context.make_tuple(builder, signature.return_type, words)

        return types.UniTuple(types.uint32, 4)(array, types.int64), build

    @cuda.jit(device=True)
    def _warp_min(value: int) -> int:
        least = types.int32(value)
        for step in range(5):
            least = min(least, cuda.shfl_xor_sync(0xFFFFFFFF, least, 1 << step))
        return least

    add_distance, load_four, warp_min = _add_distance, _load_four, _warp_min
