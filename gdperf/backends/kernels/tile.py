"""The microkernel of narrow Gram matrices and of Cholesky: a tile of dot products in registers.

The tile shape depends on the processor, so the loop is generated as LLVM IR.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gdperf.backends.kernels import llvm_ir as emit
from gdperf.backends.kernels import vectors as simd
from gdperf.backends.kernels.vectors import DOUBLES, LANES, REGISTER_BYTES, intrinsic

TILE_COLUMNS = LANES
# The most that fit in 32 or 16 registers: four accumulators and an operand each, and one shared.
TILE_ROWS = 6 if REGISTER_BYTES == 64 else 3

# The buffer lines that stay in the L2 cache while the others are streamed. Processors with AVX-512
# have at least 512 kB of L2 cache, and others may have only 256 kB.
PANEL_LINES = 96 if REGISTER_BYTES == 64 else 48


@intrinsic
def compute_tile(
    _: Any, a: Any, b: Any, stride: Any, depth: Any, prefetched: Any, prefetch_stride: Any
) -> Any:
    """Return one vector per tile row: the dot products of a line of `a` with four lines of `b`.

    Lines are `stride` elements apart, and are read to `depth`, rounded up to full registers. To
    overlap memory reads with the arithmetic, each iteration advances the pointers in the tuple
    `prefetched` by `prefetch_stride` elements and prefetches them.
    """
    rows, register = TILE_ROWS, simd.get_register_type(a.dtype)
    return_type = types.UniTuple(DOUBLES, rows)

    def generate_code(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
        a, b, stride, depth, prefetched, prefetch_stride = values
        operand = context.get_value_type(register)
        zero = ir.Constant(operand, None)
        tile = [
            [cgutils.alloca_once_value(builder, zero) for _ in range(TILE_COLUMNS)]
            for _ in range(rows)
        ]

        def load_operand(start: ir.Value, line: int, index: ir.Value) -> ir.Value:
            offset = builder.add(builder.mul(stride, stride.type(line)), index)
            return emit.load_vector(builder, start, offset, operand)

        # Unrolling would spill registers and double the run time.
        with emit.emit_rolled_loop(builder, depth, register.lanes) as (step, index):
            for address in cgutils.unpack_tuple(builder, prefetched):
                offset = builder.mul(step, prefetch_stride)
                emit.prefetch_element(builder, address, offset, cache_level=2)
            left_operands = [load_operand(a, row, index) for row in range(rows)]
            for column in range(TILE_COLUMNS):
                right = load_operand(b, column, index)
                for left, sums in zip(left_operands, tile, strict=True):
                    updated = emit.multiply_add(builder, left, right, builder.load(sums[column]))
                    builder.store(updated, sums[column])
        totals = [emit.sum_lanes(builder, [builder.load(slot) for slot in sums]) for sums in tile]
        return context.make_tuple(builder, return_type, totals)

    return return_type(a, b, types.intp, types.intp, prefetched, types.intp), generate_code
