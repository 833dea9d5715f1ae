"""Peak memory of each stage of a fit, in bytes, beyond what is allocated when the stage starts.

Each formula counts the float64 arrays that grow with the problem, for m rows, n terms and k
targets. Buffers of a fixed size, at most about 50 MB in all, are omitted. The counts were measured
with tracemalloc, and `tests/solvers/test_memory_estimates.py` compares them with the real peaks.
"""

from gdperf.backends.shape import ProblemShape
from gdperf.memory import estimate_gram_peak_bytes, require_memory

DUAL_COPY_BLOCK_COUNT = 8  # the dual copies X in this many blocks, of which one is held twice

_FLOAT_BYTES = 8.0
_QR_ROWS_PER_COLUMN = 8  # in the blocks that QR and the folds copy
_BLOCK_ROWS, _MAX_BLOCK_ELEMENTS = 1024, 1 << 24  # in the passes of `NumpyBackend`


def estimate_gram_bytes(shape: ProblemShape) -> float:
    """Estimate a solve through XᵀX, with XᵀY, the models and their corrections."""
    model_bytes = _FLOAT_BYTES * 5 * shape.n * shape.target_count
    return estimate_gram_peak_bytes(shape.n) + model_bytes + _estimate_pass_bytes(shape)


def estimate_iteration_bytes(shape: ProblemShape) -> float:
    """Estimate matrix-free CG: vectors for each target and probe, and dense blocks."""
    vector_bytes = _FLOAT_BYTES * shape.n * (9 * shape.target_count + 32)
    if shape.storage == "sparse":
        return vector_bytes + _estimate_pass_bytes(shape)
    return vector_bytes + _FLOAT_BYTES * 3 * _count_block_elements(shape)


def estimate_dual_bytes(shape: ProblemShape, copies_X: bool = False) -> float:
    """Estimate a solve through XXᵀ. X is copied unless float64, contiguous and nearly centered."""
    m, n, k, storage, *_ = shape
    # Half as many again are temporaries.
    block_elements = 1.5 * _count_resident_elements(shape) if storage == "blocks" else 0
    copy_elements = (1 + 1 / DUAL_COPY_BLOCK_COUNT) * m * n if copies_X else 0
    elements = max(block_elements, copy_elements) + n * (8 * k + 24) + 2 * m * k
    return estimate_gram_peak_bytes(m) + _FLOAT_BYTES * elements


def estimate_svd_bytes(shape: ProblemShape) -> float:
    """Estimate the SVD of wide data: Z, V, their copies if alpha > 0, and the models."""
    return _FLOAT_BYTES * shape.n * 8 * (shape.m + shape.target_count)


def require_memory_for_qr(shape: ProblemShape, direction_count: int) -> None:
    """Raise `TooLargeError` unless the QR and SVD of X times this many directions fit."""
    m, n, _, storage, *_ = shape
    d = direction_count
    block_rows = 0 if storage == "remote" else min(m, _QR_ROWS_PER_COLUMN * d)
    block_width = 2 * d if storage == "sparse" else n + 2 * d
    require_memory(
        _FLOAT_BYTES * (3 * d * n + max(6 * d * d, block_rows * block_width)),
        f"X is numerically rank deficient, and the QR factorization of {d:,} of its columns",
        "Remove collinear columns, or fit with a larger alpha.",
    )


def estimate_stream_bytes(shape: ProblemShape) -> float:
    """Estimate a `partial_fit` batch: two sets of statistics, R, and the solve on a copy of R."""
    return 8 * estimate_statistics_bytes(shape) + _estimate_pass_bytes(shape)


def estimate_stream_qr_bytes(shape: ProblemShape) -> float:
    """Estimate a batch that needs QR: a dense block of rows, and its copy stacked under R."""
    m, n, k, *_ = shape
    block_bytes = _FLOAT_BYTES * min(m, _QR_ROWS_PER_COLUMN * n) * (n + k)
    return 2 * block_bytes + 5 * estimate_statistics_bytes(shape)


def estimate_search_bytes(
    shape: ProblemShape, stored_fold_count: int, alphas_per_batch: int, copied_rows: int
) -> float:
    """Estimate cross-validation from sufficient statistics, with three sets per stored fold.

    `copied_rows` is the size of the largest subset that is not read in place.
    """
    _, n, k, storage, *_ = shape
    statistics_bytes = (3 * stored_fold_count + 4) * estimate_statistics_bytes(shape)
    path_bytes = _FLOAT_BYTES * 7 * alphas_per_batch * n * (k + 4)  # with the four probes
    copied_width = k if storage == "sparse" else n + k
    copy_bytes = _FLOAT_BYTES * min(copied_rows, _QR_ROWS_PER_COLUMN * n) * copied_width
    return statistics_bytes + path_bytes + copy_bytes + _estimate_pass_bytes(shape)


def estimate_fold_copy_bytes(shape: ProblemShape) -> float:
    """Estimate cross-validation by refitting: the rows of one split and of the previous one."""
    m, n, k, storage, entries, _ = shape
    if storage == "remote":
        return 0.0
    return 2 * _FLOAT_BYTES * ((entries if storage == "sparse" else m * n) + m * k)


def estimate_inference_bytes(shape: ProblemShape, robust: bool) -> float:
    """Estimate `summarize`: the covariance's root and loadings, and a table row per coefficient."""
    _, n, k, *_ = shape
    return _FLOAT_BYTES * n * ((8 if robust else 6) * n + 20 * k) + _estimate_pass_bytes(shape)


def _count_block_elements(shape: ProblemShape) -> int:
    return min(min(shape.m, _BLOCK_ROWS) * shape.n, _MAX_BLOCK_ELEMENTS)


def _count_resident_elements(shape: ProblemShape) -> int:
    """Count the elements that a pass holds: a block is freed only after the next is read."""
    return min(shape.m * shape.n, 2 * _count_block_elements(shape))


def estimate_statistics_bytes(shape: ProblemShape) -> float:
    """Estimate one `SufficientStatistics`: XᵀX and XᵀY."""
    return _FLOAT_BYTES * (shape.n + 1) * (shape.n + 1 + shape.target_count)


def _estimate_pass_bytes(shape: ProblemShape) -> float:
    """Estimate a pass's temporary arrays: blocks of X in NumPy, or of all the targets if sparse."""
    if shape.storage == "sparse":
        return _FLOAT_BYTES * 3 * min(shape.m, _BLOCK_ROWS) * shape.target_count
    return _FLOAT_BYTES * _count_resident_elements(shape) if shape.storage == "blocks" else 0.0
