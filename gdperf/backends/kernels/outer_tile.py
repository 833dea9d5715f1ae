"""The microkernel for many columns: a tile of outer products in registers.

Its operands are panels. A panel is PANEL_STEPS steps of two registers of words, a word for each
column. A word is one row's float64, or two rows' int16, which one instruction multiplies and adds.
Unlike the dot products of `tile.py`, outer products need no horizontal sums, and one operand stays
in the L1 cache. But a tile is wider, which wastes more of it on few columns.

The tile shape depends on the processor and the dtype, so the loop is generated as LLVM IR.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gdperf.backends.kernels import llvm_ir as emit
from gdperf.backends.kernels.vectors import REGISTER_BYTES, get_register_type, intrinsic

# A longer panel would not stay in the L1 cache, and in int16 would need a coarser quantization.
PANEL_STEPS = 128
MAX_PANEL_COLUMNS = REGISTER_BYTES // 2  # in int16; a float64 panel has half as many
# Each row takes two accumulators. Six rows, three operands and a product fill 16 registers.
TILE_ROWS = 8 if REGISTER_BYTES == 64 else 6


@intrinsic
def add_outer_products(
    _: Any, panels: Any, units: Any, corner: Any, step_count: Any, prefetch: Any, out: Any
) -> Any:
    """Add units[i] units[j] Σₖ a[k, i] a[k, j] to out[i, j], for one tile of (i, j).

    `panels` points to the words of a, as float64 or int32. `corner` is the first (i, j), where i is
    even and j starts a panel. `out` is a pointer and a row stride. To overlap memory reads with the
    arithmetic, each step prefetches one address: `prefetch` is the first address and the stride.
    """

    def generate_code(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> None:
        words, units, corner, step_count, prefetch, out = values
        register = context.get_value_type(get_register_type(panels.dtype))
        doubles = ir.VectorType(ir.DoubleType(), register.count)
        top, left = cgutils.unpack_tuple(builder, corner)
        origin, stride = cgutils.unpack_tuple(builder, out)
        rows = [builder.add(top, top.type(row)) for row in range(TILE_ROWS)]
        columns = [builder.add(left, left.type(k * register.count)) for k in (0, 1)]
        out_rows = [builder.gep(origin, [builder.mul(i, stride)]) for i in rows]
        last_column = builder.add(left, left.type(2 * register.count - 1))
        for out_row in out_rows:
            for j in (*columns, last_column):
                emit.prefetch_element(builder, out_row, j, cache_level=1)

        tile = _emit_products(builder, register, words, rows, columns, step_count, prefetch)
        for i, out_row, row_sums in zip(rows, out_rows, tile, strict=True):
            unit = emit.splat_scalar(builder, builder.load(builder.gep(units, [i])), doubles.count)
            for j, sums in zip(columns, row_sums, strict=True):
                products = sums if sums.type == doubles else builder.sitofp(sums, doubles)
                scale = builder.fmul(unit, emit.load_vector(builder, units, j, doubles))
                address = emit.get_vector_address(builder, out_row, j, doubles)
                total = emit.multiply_add(builder, products, scale, builder.load(address, align=1))
                builder.store(total, address, align=1)

    return types.none(panels, units, corner, types.intp, prefetch, out), generate_code


def _emit_products(
    builder: ir.IRBuilder,
    register: ir.VectorType,
    words: ir.Value,
    rows: list[ir.Value],
    columns: list[ir.Value],
    step_count: ir.Value,
    prefetch: ir.Value,
) -> list[list[ir.Value]]:
    """Emit the loop over a panel's steps, and return a register of sums for each row and column."""
    integer, width = step_count.type, 2 * register.count
    is_quantized = register.element == emit.INT32
    operand = ir.VectorType(ir.IntType(16), width) if is_quantized else register

    def get_column_address(column: ir.Value) -> ir.Value:
        panel, lane = builder.udiv(column, integer(width)), builder.urem(column, integer(width))
        panel_start = builder.mul(panel, integer(PANEL_STEPS * width))
        return builder.gep(words, [builder.add(panel_start, lane)])

    # An even column and the next are in one panel, so they share an address register.
    even_addresses = map(get_column_address, rows[::2])
    a = [builder.gep(address, [integer(k)]) for address in even_addresses for k in (0, 1)]
    panel = get_column_address(columns[0])
    b = [panel, builder.gep(panel, [integer(register.count)])]
    tile = [[cgutils.alloca_once_value(builder, register(None)) for _ in b] for _ in a]
    prefetched, prefetch_stride = cgutils.unpack_tuple(builder, prefetch)
    word_count = builder.mul(step_count, integer(width))
    with emit.emit_rolled_loop(builder, word_count, width) as (step, index):
        offset = builder.mul(step, prefetch_stride)
        emit.prefetch_element(builder, prefetched, offset, cache_level=2)
        right_operands = [emit.load_vector(builder, start, index, operand) for start in b]
        for start, row_sums in zip(a, tile, strict=True):
            word = builder.load(builder.gep(start, [index]))
            left = builder.bitcast(emit.splat_scalar(builder, word, register.count), operand)
            for right, sums in zip(right_operands, row_sums, strict=True):
                builder.store(emit.multiply_add(builder, left, right, builder.load(sums)), sums)
    return [[builder.load(sums) for sums in row_sums] for row_sums in tile]
