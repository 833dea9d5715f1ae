"""Products with a sparse block, implemented once for CSR rows and for categorical codes.

Indices are unsigned, which avoids Numba's negative-index check. Per-row arrays are indexed relative
to `S.start`, and are empty if all their values are 1 (or all 0, for R).
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from gdperf.arrays import Array
from gdperf.backends.kernels import inlined, kernel, njit
from gdperf.backends.kernels import vectors as simd
from gdperf.backends.kernels.vectors import LANES, Pointer, Vector, get_pointer

uintp: Any = np.uintp  # its stub does not mix with int as Numba's type does

MAX_CACHED_COEFFICIENTS = 200_000  # above this, cache misses make prefetching faster
_TILE_ROWS = 256  # their entries fit in the L1 cache, and their indices in a byte
_LONG_ROW_ENTRIES = 32  # from this length, one branch misprediction per row is negligible
_CACHE_LINE_ELEMENTS = 8  # float64 values
_PREFETCH_ROWS = 16  # about the number processed during one memory access
_PREFETCH_ENTRIES = 1500  # more than a tile of short rows, within which the row order is permuted
_L1_PREFETCH_ENTRIES = 48  # about the number processed during a few accesses to the L3 cache
_MIN_L1_PREFETCH_ELEMENTS = 1 << 15  # a smaller array stays in the L2 cache
_MAX_UNROLLED_ENTRIES = 12  # a longer row's columns and values would not fit in the registers

# With Numba's runtime (NRT), a function that branches increments and decrements the reference count
# of each array argument, even once it is inlined. That takes longer than a short row's arithmetic.
_PER_ROW_OPTIONS: Any = {"forceinline": True, "_nrt": False}
# "contract" only fuses a product with a sum. It does not reorder them, or assume finite values.
_inlined_per_row = njit(
    no_cpython_wrapper=True, no_cfunc_wrapper=True, fastmath={"contract"}, **_PER_ROW_OPTIONS
)


class CsrRows(NamedTuple):
    values: Array
    columns: Array
    indptr: Array
    order: Array  # from `sort_rows_by_length`
    start: int
    stop: int


class CodeRows(NamedTuple):
    codes: Array
    starts: Array
    start: int
    stop: int


type SparseRows = CsrRows | CodeRows


@kernel
def sort_rows_by_length(indptr: Array) -> Array:
    """Return, for each complete tile, its rows' indices within the tile, sorted by row length.

    In this order most rows are as long as the previous one. Otherwise the loop exit is
    mispredicted for nearly every row, which costs more than a short row's arithmetic. A tile
    of long rows keeps its order, since sequential access gains more there.
    """
    order = np.empty((len(indptr) - 1) // _TILE_ROWS * _TILE_ROWS, np.uint8)
    next_position = np.empty(_LONG_ROW_ENTRIES + 2, np.uintp)
    lengths = np.empty(_TILE_ROWS, np.uint8)
    for top in range(0, len(order), _TILE_ROWS):
        tile, tile_order = indptr[top:], order[top:]
        if tile[_TILE_ROWS] - tile[0] > _TILE_ROWS * _MAX_UNROLLED_ENTRIES:
            for i in range(_TILE_ROWS):
                tile_order[i] = i
            continue
        next_position[:] = 0
        for i in range(_TILE_ROWS):
            lengths[i] = min(tile[i + 1] - tile[i], _LONG_ROW_ENTRIES)
        for length in lengths:
            next_position[length + 1] += 1
        for bucket in range(_LONG_ROW_ENTRIES):
            next_position[bucket + 1] += next_position[bucket]
        for i in range(_TILE_ROWS):
            tile_order[next_position[lengths[i]]] = i
            next_position[lengths[i]] += 1
    return order


def _overload_by_format(for_csr: Any, for_codes: Any) -> Any:
    """Return a function that compiles to the implementation for its first argument's class."""

    def dispatch_call(S: SparseRows, *arguments: int) -> Any:
        raise NotImplementedError("only in compiled code")

    @overload(dispatch_call, jit_options=_PER_ROW_OPTIONS, strict=False)
    def select_implementation(S: Any, *_: Any) -> Any:
        return for_csr if S.instance_class is CsrRows else for_codes

    return dispatch_call


def _get_csr_row_index(S: CsrRows, iteration: int) -> int:
    top = iteration & -_TILE_ROWS
    if top < S.start or top + _TILE_ROWS > S.stop:
        return iteration
    # Hardware prefetching needs sequential access. These cache lines cover up to 24 entries.
    prefetch_index = S.indptr[uintp(min(iteration + _TILE_ROWS, S.stop))]
    for line in range(3):
        simd.prefetch_l1(get_pointer(S.values, line * _CACHE_LINE_ELEMENTS), prefetch_index)
    for line in range(2):
        simd.prefetch_l1(get_pointer(S.columns, line * 2 * _CACHE_LINE_ELEMENTS), prefetch_index)
    return top + S.order[uintp(iteration)]


def _get_csr_tile_row_index(S: CsrRows, top: int, iteration: int) -> int:
    """Return the same as `_get_csr_row_index`, for a complete tile of rows of up to 16 entries."""
    prefetch_index = S.indptr[uintp(iteration)] + _PREFETCH_ENTRIES
    simd.prefetch_l2(get_pointer(S.values, 0), prefetch_index)
    simd.prefetch_l2(get_pointer(S.values, _CACHE_LINE_ELEMENTS), prefetch_index)
    simd.prefetch_l2(get_pointer(S.columns, 0), prefetch_index)
    return top + S.order[uintp(iteration)]


def _get_csr_prefetch_column(S: CsrRows, i: int, position: int, distance: int) -> int:
    return uintp(S.columns[min(position + uintp(distance), uintp(len(S.columns) - 1))])


def _get_code_entry(S: CodeRows, i: int, position: int) -> tuple[int, float]:
    code = S.codes[position, uintp(i)]
    return uintp(S.starts[position] + max(code, 0)), np.float64(code >= 0)  # 0.0 for no level


# The row to process at `iteration`, which also ranges from `S.start` to `S.stop`.
_get_row_index = _overload_by_format(_get_csr_row_index, lambda S, iteration: iteration)
_get_tile_row_index = _overload_by_format(
    _get_csr_tile_row_index, lambda S, top, iteration: iteration
)
# The start and stop positions of row i's entries.
_get_entry_range = _overload_by_format(
    lambda S, i: (uintp(S.indptr[uintp(i)]), uintp(S.indptr[uintp(i + 1)])),
    lambda S, i: (uintp(0), uintp(len(S.starts))),
)
# The column and value of an entry of row i. Columns increase with `position`.
_get_entry = _overload_by_format(
    lambda S, i, position: (uintp(S.columns[position]), S.values[position]), _get_code_entry
)
# The column of a later entry, to prefetch. In CSR rows it is `distance` entries ahead.
_get_prefetch_column = _overload_by_format(
    _get_csr_prefetch_column,
    lambda S, i, position, _: _get_entry(S, min(i + _PREFETCH_ROWS, S.stop - 1), position)[0],
)


@inlined
def _add_multiple(sums: Pointer, i: int, x: float, r: Vector) -> None:
    simd.store_vector(sums, i, simd.multiply_add(simd.splat(x), r, simd.load_padded(sums, i)))


@kernel
def add_gradient(S: SparseRows, root_weights: Array, v: Array, r: Array, out: Array) -> None:
    """With Z = diag(root_weights) S, add Z v to r and then Zᵀ r to `out`, in one pass over S.

    If `out` is empty, only r is updated. An empty v is 0.
    """
    exceeds_cache = max(len(v), len(out)) > MAX_CACHED_COEFFICIENTS
    for iteration in range(S.start, S.stop):
        i = _get_row_index(S, iteration)
        first, end = _get_entry_range(S, i)
        row, product = uintp(i - S.start), 0.0
        for position in range(first, end if exceeds_cache else first):
            prefetch_index = _get_prefetch_column(S, i, position, _PREFETCH_ENTRIES)
            simd.prefetch_l1(get_pointer(v, 0), prefetch_index)
            simd.prefetch_l1(get_pointer(out, 0), prefetch_index)
        for position in range(first, end if len(v) else first):
            j, x = _get_entry(S, i, position)
            product += x * v[j]
        root_weight = root_weights[row] if len(root_weights) else 1.0
        residual = root_weight * product
        if len(r):
            residual += r[row]
            r[row] = residual
        residual *= root_weight
        for position in range(first, end if len(out) else first):
            j, x = _get_entry(S, i, position)
            out[j] += x * residual


@_inlined_per_row
def _get_coefficient(pairs: Array, j: int) -> float:
    return pairs[uintp(2) * j]


@_inlined_per_row
def _add_to_sum(pairs: Array, j: int, summand: float) -> None:
    pairs[uintp(2) * j + uintp(1)] += summand


def _build_unrolled_row_product(max_count: int) -> Any:
    """Return a function that adds x (xᵀv) to the sums, for a row x of constant length `count`.

    Each of the `max_count` levels of the recursion holds one entry, so the entries stay in
    registers until xᵀv is known. Two loops would load every entry twice.
    """
    if not max_count:
        return _inlined_per_row(lambda S, i, position, count, product, pairs: product)
    add_later_entries = _build_unrolled_row_product(max_count - 1)

    @_inlined_per_row
    def add_entries(
        S: SparseRows, i: int, position: int, count: int, product: float, pairs: Array
    ) -> float:
        if count:
            j, x = _get_entry(S, i, position)
            product += x * _get_coefficient(pairs, j)
            product = add_later_entries(S, i, position + uintp(1), count - 1, product, pairs)
            _add_to_sum(pairs, j, x * product)
        return product

    return add_entries


_add_unrolled_row_product = _build_unrolled_row_product(_MAX_UNROLLED_ENTRIES)


@_inlined_per_row
def _add_run(S: SparseRows, top: int, iteration: int, length: int, pairs: Array) -> int:
    """Process the tile at `top` while its rows have `length` entries. Return the next iteration."""
    while iteration < top + _TILE_ROWS:
        i = _get_tile_row_index(S, top, iteration)
        first, end = _get_entry_range(S, i)
        if end - first != uintp(length):
            break
        _add_unrolled_row_product(S, i, first, length, 0.0, pairs)
        iteration += 1
    return iteration


@_inlined_per_row
def _add_short_rows(S: SparseRows, top: int, pairs: Array) -> int:
    """Process a complete tile's rows of up to `_MAX_UNROLLED_ENTRIES`. Return the next iteration.

    Each length is a literal, so that it compiles to a loop of its own with no branch per entry.
    """
    iteration = _add_run(S, top, top, 0, pairs)
    iteration = _add_run(S, top, iteration, 1, pairs)
    iteration = _add_run(S, top, iteration, 2, pairs)
    iteration = _add_run(S, top, iteration, 3, pairs)
    iteration = _add_run(S, top, iteration, 4, pairs)
    iteration = _add_run(S, top, iteration, 5, pairs)
    iteration = _add_run(S, top, iteration, 6, pairs)
    iteration = _add_run(S, top, iteration, 7, pairs)
    iteration = _add_run(S, top, iteration, 8, pairs)
    iteration = _add_run(S, top, iteration, 9, pairs)
    iteration = _add_run(S, top, iteration, 10, pairs)
    iteration = _add_run(S, top, iteration, 11, pairs)
    return _add_run(S, top, iteration, _MAX_UNROLLED_ENTRIES, pairs)


@kernel
def add_gram_product(S: SparseRows, pairs: Array) -> None:
    """Add SᵀS v to pairs[1::2], for v = pairs[::2].

    Each sum shares a cache line with its coefficient, which halves the misses of `add_gradient`.
    """
    exceeds_cache = len(pairs) >= _MIN_L1_PREFETCH_ELEMENTS
    for top in range(S.start & -_TILE_ROWS, S.stop, _TILE_ROWS):
        start, stop = max(top, S.start), min(top + _TILE_ROWS, S.stop)
        if stop - start == _TILE_ROWS:
            start = _add_short_rows(S, top, pairs)
        for iteration in range(start, stop):
            i = _get_row_index(S, iteration)
            first, end = _get_entry_range(S, i)
            product = 0.0
            for position in range(first, end):
                j, x = _get_entry(S, i, position)
                product += x * _get_coefficient(pairs, j)
                if exceeds_cache:
                    prefetch_index = _get_prefetch_column(S, i, position, _L1_PREFETCH_ENTRIES)
                    simd.prefetch_l1(get_pointer(pairs, 0), uintp(2) * prefetch_index)
            for position in range(first, end):
                j, x = _get_entry(S, i, position)
                _add_to_sum(pairs, j, x * product)


@kernel
def add_gradients(S: SparseRows, root_weights: Array, V: Array, R: Array, out: Array) -> None:
    """Apply `add_gradient` to each column of V. The column count is a multiple of LANES."""
    width, exceeds_cache = uintp(V.shape[1]), V.size > MAX_CACHED_COEFFICIENTS
    for iteration in range(S.start, S.stop):
        i = _get_row_index(S, iteration)
        first, end = _get_entry_range(S, i)
        row = uintp(i - S.start)
        for position in range(first, end if exceeds_cache else first):
            prefetch_index = _get_prefetch_column(S, i, position, _PREFETCH_ENTRIES) * width
            for lane in range(0, V.shape[1] + _CACHE_LINE_ELEMENTS - 1, _CACHE_LINE_ELEMENTS):
                simd.prefetch_l1(get_pointer(V, lane), prefetch_index)
                simd.prefetch_l1(get_pointer(out, lane), prefetch_index)
        root_weight = simd.splat(root_weights[row] if len(root_weights) else 1.0)
        for lane in range(0, V.shape[1], LANES):
            coefficients, sums = get_pointer(V, lane), get_pointer(out, lane)
            product = simd.splat(0.0)
            for position in range(first, end):
                j, x = _get_entry(S, i, position)
                v = simd.load_padded(coefficients, j * width)
                product = simd.multiply_add(simd.splat(x), v, product)
            residual = root_weight * product
            if len(R):
                residual = residual + simd.load_padded(get_pointer(R, lane), row * width)
                simd.store_vector(get_pointer(R, lane), row * width, residual)
            residual = root_weight * residual
            for position in range(first, end if len(out) else first):
                j, x = _get_entry(S, i, position)
                _add_multiple(sums, j * width, x, residual)


@kernel
def add_transposed_product(S: SparseRows, R: Array, out: Array) -> None:
    """Add Sᵀ R to `out`, which is padded to a multiple of LANES columns. R may have any strides."""
    width, last = uintp(out.shape[1]), R.shape[1] - 1
    exceeds_cache = out.size > MAX_CACHED_COEFFICIENTS
    for lane in range(0, R.shape[1], LANES):
        sums = get_pointer(out, lane)
        a, b = R[:, lane], R[:, min(lane + 1, last)]
        c, d = R[:, min(lane + 2, last)], R[:, min(lane + 3, last)]
        for iteration in range(S.start, S.stop):
            i = _get_row_index(S, iteration)
            row = uintp(i - S.start)
            r = simd.make_vector(a[row], b[row], c[row], d[row])
            first, end = _get_entry_range(S, i)
            for position in range(first, end):
                if exceeds_cache:
                    prefetch_index = _get_prefetch_column(S, i, position, _PREFETCH_ENTRIES)
                    simd.prefetch_l2(sums, prefetch_index * width)
                j, x = _get_entry(S, i, position)
                _add_multiple(sums, j * width, x, r)


@kernel
def add_column_sums(S: SparseRows, weights: Array, out: Array) -> None:
    """Add weight (1, x, |x|, x²) to its column's row of `out`, for each entry x."""
    sums, exceeds_cache = get_pointer(out, 0), out.size > MAX_CACHED_COEFFICIENTS
    for iteration in range(S.start, S.stop):
        i = _get_row_index(S, iteration)
        weight = weights[uintp(i - S.start)] if len(weights) else 1.0
        first, end = _get_entry_range(S, i)
        for position in range(first, end):
            if exceeds_cache:
                prefetch_index = _get_prefetch_column(S, i, position, _PREFETCH_ENTRIES)
                simd.prefetch_l2(sums, prefetch_index * uintp(LANES))
            j, x = _get_entry(S, i, position)
            weighted, offset = weight * x, j * uintp(LANES)
            summands = simd.make_vector(weight * (x != 0), weighted, abs(weighted), weighted * x)
            simd.store_vector(sums, offset, simd.load_padded(sums, offset) + summands)


@kernel
def add_gram(S: SparseRows, weights: Array, out: Array) -> None:
    """Add Sᵀ diag(weights) S to the upper triangle of `out`."""
    for iteration in range(S.start, S.stop):
        i = _get_row_index(S, iteration)
        weight = weights[uintp(i - S.start)] if len(weights) else 1.0
        first, end = _get_entry_range(S, i)
        for position in range(first, end):
            j, x = _get_entry(S, i, position)
            weighted = weight * x
            for other_position in range(position, end):
                k, y = _get_entry(S, i, other_position)
                out[j, k] += weighted * y


@kernel
def add_gram_columns(S: SparseRows, weights: Array, destinations: Array, out: Array) -> None:
    """Add column k of Sᵀ diag(weights) S to column destinations[k] of `out`, unless that is -1.

    In the rows of those selected columns, only the upper triangle is added.
    """
    for iteration in range(S.start, S.stop):
        i = _get_row_index(S, iteration)
        weight = weights[uintp(i - S.start)] if len(weights) else 1.0
        first, end = _get_entry_range(S, i)
        for position in range(first, end):
            j, x = _get_entry(S, i, position)
            weighted = weight * x
            for other_position in range(position if destinations[j] >= 0 else first, end):
                k, y = _get_entry(S, i, other_position)
                if destinations[k] >= 0:
                    out[j, uintp(destinations[k])] += weighted * y
