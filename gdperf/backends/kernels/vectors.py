"""SIMD vectors as a Numba type, so that a kernel controls which values stay in registers.

These are LLVM's portable vectors, compiled to AVX2, AVX-512 or NEON depending on the processor.

An intrinsic receives the Numba types of its arguments. It returns its signature, and a function
that receives their values and generates its code.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import extending, types
from numba.core.registry import cpu_target
from numba.extending import models, overload, register_model

from gdperf.backends.kernels import llvm_ir as emit

intrinsic: Any = extending.intrinsic  # its stub counts the typing context as an argument

# These exist only in compiled code, and so have no Python class.
type Pointer = Any
type Vector = Any

LANES = 4
REGISTER_BYTES = 64 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 32
WIDE_LANES = REGISTER_BYTES // 8  # lanes of float64 in a register
CACHE_LINE_BYTES = 64


class VectorType(types.Type):
    def __init__(self, dtype: types.Type, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"vector({dtype} x {lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


DOUBLES, _WIDE_DOUBLES = VectorType(types.float64, LANES), VectorType(types.float64, WIDE_LANES)


def get_register_type(dtype: Any) -> VectorType:
    return VectorType(dtype, 8 * REGISTER_BYTES // dtype.bitwidth)


def _make_codegen(
    generate: Callable[..., Any], *leading: object, **options: object
) -> Callable[..., Any]:
    """Adapt a function of the builder and the values to Numba's codegen signature."""
    return lambda _, builder, __, values: generate(builder, *leading, *values, **options)


@intrinsic
def get_pointer(_: Any, array: Any, offset: Any) -> Any:
    """Return the address `offset` elements into an array, or past another pointer.

    It holds no reference: the array must be an argument of the kernel, or be used again later.
    """

    def generate_code(context: Any, builder: IRBuilder, _: Any, values: Any) -> Value:
        start, offset = values
        if isinstance(array, types.Array):
            start = context.make_array(array)(context, builder, start).data
        return builder.gep(start, [offset])

    return types.CPointer(array.dtype)(array, types.intp), generate_code


@intrinsic
def keep_alive(_: Any, arrays: Any) -> Any:
    """Use `arrays`, so that Numba does not free them before this point while pointers read them."""
    return types.none(arrays), lambda *_: None


@intrinsic
def prefetch_l1(_: Any, start: Any, index: Any) -> Any:
    """Prefetch start[index] into the L1 cache. Any address is safe."""
    return types.none(start, types.intp), _make_codegen(emit.prefetch_element, cache_level=1)


@intrinsic
def prefetch_l2(_: Any, start: Any, index: Any) -> Any:
    """Prefetch start[index] into the L2 cache, for later use."""
    return types.none(start, types.intp), _make_codegen(emit.prefetch_element, cache_level=2)


def _make_masked_loader(doubles: VectorType) -> Any:
    def resolve_types(_: Any, start: Any, index: Any, end: Any) -> Any:
        def generate_code(context: Any, builder: IRBuilder, _: Any, values: Any) -> Value:
            base, index, end = values
            stored = ir.VectorType(context.get_value_type(start.dtype), doubles.lanes)
            address = emit.get_vector_address(builder, base, index, stored)
            return emit.load_masked(builder, [address], stored, builder.sub(end, index))[0]

        return doubles(start, types.intp, types.intp), generate_code

    return intrinsic(resolve_types)


# Load from start[index] as float64. Lanes at or past `end` are zero and not read.
load_narrow, load_wide = _make_masked_loader(DOUBLES), _make_masked_loader(_WIDE_DOUBLES)


def _make_loader(get_vector_type: Callable[[types.Type], VectorType]) -> Any:
    def resolve_types(_: Any, start: Any, index: Any) -> Any:
        vector = get_vector_type(start.dtype)

        def generate_code(context: Any, builder: IRBuilder, _: Any, values: Any) -> Value:
            stored = context.get_value_type(vector)
            return emit.load_vector(builder, values[0], values[1], stored)

        return vector(start, types.intp), generate_code

    return intrinsic(resolve_types)


# Unmasked loads for padded internal buffers: four lanes, or a full register.
load_padded = _make_loader(lambda dtype: VectorType(dtype, LANES))
load_register = _make_loader(get_register_type)


@intrinsic
def load_transposed(_: Any, start: Any, stride: Any, height: Any, width: Any) -> Any:
    """Load the columns of the WIDE_LANES-square tile at `start`, whose rows are `stride` apart.

    If `stride` is a pointer, it gives each row's offset from `start` instead.
    Only `height` rows and `width` columns are read: the last row is repeated, and zeros follow the
    last column.
    """
    tile_type = types.UniTuple(_WIDE_DOUBLES, WIDE_LANES)
    has_offsets = isinstance(stride, types.CPointer)

    def generate_code(context: Any, builder: IRBuilder, _: Any, values: Any) -> Value:
        base, stride, height, width = values
        stored = ir.VectorType(context.get_value_type(start.dtype), WIDE_LANES)
        last = builder.sub(height, height.type(1))
        addresses = []
        for row in map(last.type, range(WIDE_LANES)):
            clamped_row = builder.select(builder.icmp_signed("<", row, last), row, last)
            if has_offsets:
                offset = builder.load(builder.gep(stride, [clamped_row]))
            else:
                offset = builder.mul(clamped_row, stride)
            addresses.append(emit.get_vector_address(builder, base, offset, stored))
        rows = emit.load_masked(builder, addresses, stored, width)
        return context.make_tuple(builder, tile_type, emit.transpose_tile(builder, rows))

    stride_type = stride if has_offsets else types.intp
    return tile_type(start, stride_type, types.intp, types.intp), generate_code


@intrinsic
def store_vector(_: Any, start: Any, index: Any, value: Any) -> Any:
    """Store `value` at start[index], rounded to the element type of `start`."""

    def generate_code(context: Any, builder: IRBuilder, _: Any, values: Any) -> None:
        stored = ir.VectorType(context.get_value_type(start.dtype), value.lanes)
        address = emit.get_vector_address(builder, values[0], values[1], stored)
        builder.store(builder.fptrunc(values[2], stored), address, align=1)

    return types.none(start, types.intp, value), generate_code


@intrinsic
def store_quantized(_: Any, start: Any, index: Any, a: Any, b: Any, scale: Any) -> Any:
    """Round two float32 vectors, times `scale`, to int16, and store their lanes interleaved."""

    def generate_code(context: Any, builder: IRBuilder, _: Any, values: Any) -> None:
        base, index, a, b, scale = values
        pairs = emit.quantize_pairs(builder, a, b, scale)
        builder.store(pairs, emit.get_vector_address(builder, base, index, pairs.type), align=1)

    return types.none(start, types.intp, a, b, scale), generate_code


@intrinsic
def make_vector(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    def generate_code(context: Any, builder: IRBuilder, _: Any, numbers: Any) -> Value:
        lanes = ir.Constant(context.get_value_type(DOUBLES), None)
        for index, number in enumerate(numbers):
            lanes = builder.insert_element(lanes, number, emit.INT32(index))
        return lanes

    return DOUBLES(*[types.float64] * LANES), generate_code


@intrinsic
def splat(_: Any, number: Any) -> Any:
    return DOUBLES(types.float64), _make_codegen(emit.splat_scalar, lanes=LANES)


@intrinsic
def splat_wide(_: Any, number: Any) -> Any:
    return _WIDE_DOUBLES(types.float64), _make_codegen(emit.splat_scalar, lanes=WIDE_LANES)


@intrinsic
def get_register_lanes(_: Any, like: Any) -> Any:
    """Return the lanes per register for the element type of the pointer `like`."""
    lanes = get_register_type(like.dtype).lanes
    return types.intp(like), lambda context, *_: context.get_constant(types.intp, lanes)


@intrinsic
def make_accumulator(_: Any, like: Any) -> Any:
    """Return a zeroed accumulator for products of the element type of the pointer `like`."""
    sums = get_register_type(like.dtype)
    return sums(like), lambda context, *_: ir.Constant(context.get_value_type(sums), None)


@intrinsic
def get_lane(_: Any, vector: Any, index: Any) -> Any:
    return vector.dtype(vector, types.intp), _make_codegen(IRBuilder.extract_element)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a b + c, fused if the processor supports it."""
    return c(a, b, c), _make_codegen(emit.multiply_add)


@intrinsic
def fused_multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a b + c with a single rounding, on any processor."""
    return a(a, b, c), _make_codegen(emit.call_elementwise, "fma")


@intrinsic
def clear_sign(_: Any, a: Any) -> Any:
    return a(a), _make_codegen(emit.call_elementwise, "fabs")


@intrinsic
def sum_lanes(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Return the horizontal sums of four vectors, as one float64 vector."""
    return DOUBLES(a, b, c, d), lambda _, builder, __, vectors: emit.sum_lanes(builder, vectors)


def _overload_operators(instruction: Callable[..., Value], *operations: Callable[..., Any]) -> None:
    """Overload `operations` with `instruction` for two vectors of the same type."""

    @intrinsic
    def apply_instruction(_: Any, a: Any, b: Any) -> Any:
        return a(a, b), _make_codegen(instruction)

    def select_implementation(a: Any, b: Any) -> Any:
        def apply_operator(a: Any, b: Any) -> Any:
            return apply_instruction(a, b)

        return apply_operator if isinstance(a, VectorType) and a == b else None

    for operation in operations:
        overload(operation, jit_options={"forceinline": True})(select_implementation)


_overload_operators(IRBuilder.fadd, operator.add, operator.iadd)
_overload_operators(IRBuilder.fsub, operator.sub)
_overload_operators(IRBuilder.fmul, operator.mul)
