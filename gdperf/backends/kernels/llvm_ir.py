"""LLVM IR builders for the intrinsics in `vectors.py` and the two microkernels."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba.core import cgutils

INT32 = ir.IntType(32)


def call_function(builder: IRBuilder, name: str, return_type: ir.Type, *values: Value) -> Value:
    signature = ir.FunctionType(return_type, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def call_elementwise(builder: IRBuilder, name: str, *values: Value) -> Value:
    """Apply the LLVM floating-point intrinsic `name` to each lane."""
    vector = values[0].type
    return call_function(builder, f"llvm.{name}.{_format_type_suffix(vector)}", vector, *values)


def _format_type_suffix(vector: ir.VectorType) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


@contextmanager
def emit_rolled_loop(builder: IRBuilder, stop: Value, stride: int) -> Iterator[tuple[Value, Value]]:
    """Emit `for step, index in enumerate(range(0, stop, stride))`, with unrolling disabled."""
    steps = builder.sdiv(builder.add(stop, stop.type(stride - 1)), stop.type(stride))
    with cgutils.for_range(builder, steps) as loop:
        yield loop.index, builder.mul(loop.index, stop.type(stride))
        last_block = builder.block
    module = builder.module
    hints = ir.MDValue(module, [], name=str(len(module.metadata)))
    # LLVM requires the first operand of loop metadata to be a self-reference.
    hints.operands = (hints, module.add_metadata(["llvm.loop.unroll.disable"]))
    last_block.terminator.set_metadata("llvm.loop", hints)


def get_vector_address(
    builder: IRBuilder, start: Value, index: Value, vector: ir.VectorType
) -> Value:
    """Return the address of start[index], cast to a vector pointer."""
    return builder.bitcast(builder.gep(start, [index]), vector.as_pointer())


def load_vector(builder: IRBuilder, start: Value, index: Value, vector: ir.VectorType) -> Value:
    return builder.load(get_vector_address(builder, start, index, vector), align=1)


def prefetch_element(builder: IRBuilder, start: Value, index: Value, cache_level: int) -> None:
    address = builder.bitcast(builder.gep(start, [index]), cgutils.voidptr_t)
    read, locality, data = INT32(0), INT32(4 - cache_level), INT32(1)
    call_function(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, locality, data)


def load_masked(
    builder: IRBuilder, addresses: Sequence[Value], stored: ir.VectorType, count: Value
) -> list[Value]:
    """Load the first `count` lanes at each address as float64. The rest are zero and not read."""
    slots = [cgutils.alloca_once(builder, stored) for _ in addresses]
    is_full = builder.icmp_signed(">=", count, count.type(stored.count))
    with builder.if_else(is_full, likely=True) as (all_lanes, some_lanes):
        with all_lanes:
            for address, slot in zip(addresses, slots, strict=True):
                builder.store(builder.load(address, align=1), slot)
        with some_lanes:
            lane_indices = ir.VectorType(count.type, stored.count)(list(range(stored.count)))
            counts = splat_scalar(builder, count, stored.count)
            mask = builder.icmp_signed("<", lane_indices, counts)
            name, zeros = f"llvm.masked.load.{_format_type_suffix(stored)}.p0", stored(None)
            for address, slot in zip(addresses, slots, strict=True):
                loaded = call_function(builder, name, stored, address, INT32(1), mask, zeros)
                builder.store(loaded, slot)
    doubles = ir.VectorType(ir.DoubleType(), stored.count)
    return [builder.fpext(builder.load(slot), doubles) for slot in slots]


def shuffle_lanes(builder: IRBuilder, a: Value, b: Value, lanes: Sequence[int]) -> Value:
    """Select `lanes` from the concatenation of a and b."""
    return builder.shuffle_vector(a, b, ir.VectorType(INT32, len(lanes))(list(lanes)))


def splat_scalar(builder: IRBuilder, number: Value, lanes: int) -> Value:
    single_lane = builder.insert_element(ir.VectorType(number.type, 1)(None), number, INT32(0))
    return shuffle_lanes(builder, single_lane, single_lane, [0] * lanes)


def _split_halves(builder: IRBuilder, a: Value) -> tuple[Value, Value]:
    lanes = range(a.type.count)
    half = len(lanes) // 2
    return shuffle_lanes(builder, a, a, lanes[:half]), shuffle_lanes(builder, a, a, lanes[half:])


def _interleave_lanes(builder: IRBuilder, a: Value, b: Value, width: int) -> tuple[Value, Value]:
    """Return the even groups of `width` lanes of a and b, interleaved, and likewise the odd groups.

    With width=1, (a0 a1 a2 a3) and (b0 b1 b2 b3) give (a0 b0 a2 b2) and (a1 b1 a3 b3).
    """
    lanes = a.type.count
    evens = [k if k // width % 2 == 0 else lanes + k - width for k in range(lanes)]
    odds = [k + width for k in evens]
    return shuffle_lanes(builder, a, b, evens), shuffle_lanes(builder, a, b, odds)


def transpose_tile(builder: IRBuilder, rows: Sequence[Value]) -> list[Value]:
    """Return the columns of a square matrix, by transposing 2 x 2 blocks of doubling size."""
    lines, width = list(rows), 1
    while width < len(lines):
        for i in range(len(lines)):
            if i // width % 2 == 0:
                j = i + width
                lines[i], lines[j] = _interleave_lanes(builder, lines[i], lines[j], width)
        width *= 2
    return lines


def sum_lanes(builder: IRBuilder, vectors: Sequence[Value]) -> Value:
    """Return the horizontal sums of four vectors, as one float64 vector."""
    a, b, c, d = vectors
    first = builder.fadd(*_interleave_lanes(builder, a, b, 1))
    second = builder.fadd(*_interleave_lanes(builder, c, d, 1))
    sums = builder.fadd(*_interleave_lanes(builder, first, second, 2))
    while sums.type.count > len(vectors):
        sums = builder.fadd(*_split_halves(builder, sums))
    return builder.fpext(sums, ir.VectorType(ir.DoubleType(), len(vectors)))


def multiply_add(builder: IRBuilder, a: Value, b: Value, c: Value) -> Value:
    """Return a b + c, fused if supported. int16 products are added in pairs to int32 lanes."""
    if a.type == c.type:
        return call_elementwise(builder, "fmuladd", a, b, c)
    # LLVM recognizes this pattern: it is one instruction with VNNI, and two with AVX2.
    lanes = a.type.count
    words = ir.VectorType(INT32, lanes)
    products = builder.mul(builder.sext(a, words), builder.sext(b, words))
    evens, odds = (shuffle_lanes(builder, products, products, range(k, lanes, 2)) for k in (0, 1))
    return builder.add(c, builder.add(evens, odds))


def quantize_pairs(builder: IRBuilder, a: Value, b: Value, scales: Value) -> Value:
    """Round float32 lanes times `scales` to int16. Each int32 lane packs one of a and one of b."""
    lanes = a.type.count
    words = ir.VectorType(INT32, lanes)
    # The float32 spacing at 1.5 × 2²³ is 1, so adding it leaves the integer in the low bits.
    offset = a.type([1.5 * 2**23] * lanes)
    low, high = (builder.bitcast(multiply_add(builder, x, scales, offset), words) for x in (a, b))
    low = builder.and_(low, words([0xFFFF] * lanes))
    return builder.or_(low, builder.shl(high, words([16] * lanes)))
