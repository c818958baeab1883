"""GPU instructions that Numba lacks, with plain Python versions for the simulator.

- `add_distance(a, b, weights, total)` adds the weighted distance between two words of four codes.
- `load_four(array, at)` reads four words at once, at an aligned offset of the flattened array.
- `load_four_if(wanted, array, at)` does so without a branch, and returns zeros unless `wanted`.
- `warp_min(word)` returns the smallest word among the `LANES` threads of a warp.
- `equal_lanes(key)` counts the threads of a warp that have the same 9-bit key. It returns the
  number of earlier ones, and the number of all.
- `nth_least(word, n)` returns the n-th smallest word among the threads of a block.
- `sync_warp()` is a barrier for a warp.
"""

from __future__ import annotations

from typing import Any

from cbr.kernels.gpu import SIMULATED, capability, cuda, device_function

if SIMULATED:
    LANES = 1  # the simulator has no warps
    _words: dict[int, int] = {}  # it runs one block at a time

    def add_distance(a: int, b: int, weights: int, total: int) -> int:
        if not weights:
            return int(total)
        codes = zip(*(int(word).to_bytes(4, "little") for word in (a, b, weights)), strict=True)
        return int(total) + sum(abs(x - y) * weight for x, y, weight in codes)

    def load_four(array: Any, at: int) -> tuple[int, ...]:
        return tuple(array.flat[at : at + 4].tolist())

    def load_four_if(wanted: int, array: Any, at: int) -> tuple[int, ...]:
        return load_four(array, at) if wanted else (0, 0, 0, 0)

    def warp_min(word: int) -> int:
        return int(word)

    def equal_lanes(key: int) -> tuple[int, int]:
        return 0, 1

    def nth_least(word: int, n: int) -> int:
        _words[cuda.threadIdx.x] = int(word)
        cuda.syncthreads()
        result = sorted(_words[thread] for thread in range(cuda.blockDim.x))[n - 1]
        cuda.syncthreads()
        return result

    def sync_warp() -> None:
        pass

else:
    from llvmlite import ir
    from numba import types
    from numba.cuda.extending import intrinsic

    LANES = 32
    WORD, ALL_LANES = ir.IntType(32), 0xFFFFFFFF

    def _pointer(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
        return builder.gep(context.make_array(kind)(context, builder, array).data, [at])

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
            pointer = _pointer(context, builder, array, *arguments)
            four = builder.bitcast(pointer, ir.VectorType(WORD, 4).as_pointer())
            vector = builder.load(four, align=16)
            words = [builder.extract_element(vector, WORD(i)) for i in range(4)]
            return context.make_tuple(builder, signature.return_type, words)

        return types.UniTuple(types.uint32, 4)(array, types.int64), build

    @intrinsic
    def _load_four_if(_: Any, wanted: Any, array: Any, at: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer = _pointer(context, builder, array, *arguments[1:])
            code = (
                "{ .reg .pred p; .reg .u64 at; setp.ne.u32 p, $4, 0; cvta.to.global.u64 at, $5;"
                " mov.u32 $0, 0; mov.u32 $1, 0; mov.u32 $2, 0; mov.u32 $3, 0;"
                " @p ld.global.nc.v4.u32 {$0, $1, $2, $3}, [at]; }"
            )
            kind = ir.FunctionType(ir.LiteralStructType([WORD] * 4), [WORD, pointer.type])
            four = builder.asm(kind, code, "=r,=r,=r,=r,r,l", [arguments[0], pointer], False)
            words = [builder.extract_value(four, i) for i in range(4)]
            return context.make_tuple(builder, signature.return_type, words)

        return types.UniTuple(types.uint32, 4)(types.uint32, array, types.int64), build

    @intrinsic
    def _warp_min(_: Any, word: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            code = f"redux.sync.min.u32 $0, $1, {ALL_LANES};"
            if capability() < (8, 0):
                steps = "".join(
                    f" shfl.sync.bfly.b32 other, $0, {1 << step}, 31, {ALL_LANES};"
                    " min.u32 $0, $0, other;"
                    for step in range(5)
                )
                code = f"{{ .reg .u32 other; mov.u32 $0, $1;{steps} }}"
            call = builder.asm(ir.FunctionType(WORD, [WORD]), code, "=r,r", arguments, True)
            call.attributes.add("convergent")  # so that no branch gets a copy of its own
            return call

        return types.uint32(types.uint32), build

    @device_function
    def _equal_lanes(key: int) -> tuple[int, int]:
        equal = types.uint32(ALL_LANES)
        for bit in range(9):
            is_set = key >> bit & 1 == 1
            voted = cuda.ballot_sync(ALL_LANES, is_set)
            equal = types.uint32(equal & (voted if is_set else ~voted))
        return cuda.popc(types.uint32(equal & cuda.lanemask_lt())), cuda.popc(equal)

    @device_function
    def _nth_least(word: int, n: int) -> int:
        result, bit = types.uint32(0), types.uint32(1 << 31)
        while bit:  # find the largest number that has fewer than n words below it
            tried = types.uint32(result | bit)
            result = tried if cuda.syncthreads_count(types.int32(word < tried)) < n else result
            bit = types.uint32(bit >> 1)
        return types.int64(result)

    @device_function
    def _sync_warp() -> None:
        cuda.syncwarp()

    add_distance, load_four, load_four_if = _add_distance, _load_four, _load_four_if
    warp_min, equal_lanes, nth_least, sync_warp = _warp_min, _equal_lanes, _nth_least, _sync_warp
