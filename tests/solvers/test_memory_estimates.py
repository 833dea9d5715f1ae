"""Memory estimates, compared with the peak usage that tracemalloc measures."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.model_selection import KFold, ShuffleSplit

from gdperf import LeastSquares, LeastSquaresCV, NormalEquation, memory, summarize
from gdperf.backends import row_subsets
from gdperf.backends.dense import multi_output
from gdperf.errors import TooLargeError
from gdperf.fitting import robust_errors, streaming
from gdperf.solvers import cross_validation
from gdperf.solvers.direct import dual

# Fixed-size buffers are omitted from the estimates. They are shrunk to this many elements, so that
# small problems show the terms that grow.
BUFFER_ELEMENTS = 1 << 14
BUFFER_BYTES = 3e6  # allowance for those that remain


@pytest.fixture(autouse=True)
def shrink_buffers(monkeypatch):
    for module, name in [
        (dual, "_BLOCK_ELEMENTS"),
        (multi_output, "_BLOCK_ELEMENTS"),
        (streaming, "_BLOCK_ELEMENTS"),
        (row_subsets, "_COPY_BLOCK_ELEMENTS"),
        (robust_errors, "_BLOCK_ELEMENTS"),
        (cross_validation, "_MIN_BATCH_ELEMENTS"),
    ]:
        monkeypatch.setattr(module, name, BUFFER_ELEMENTS)
    monkeypatch.setattr(multi_output, "_TARGETS_PER_BATCH", 64)
    monkeypatch.setattr(memory, "_MIN_CHECKED_BYTES", 0)


def make_data(kind, m, n, target_count):
    rng = np.random.default_rng(0)
    Y = rng.normal(size=(m, target_count))
    if kind == "levels":
        return pd.DataFrame({"c": pd.Categorical(np.arange(m) % n)}), Y
    if kind == "sparse":
        return sparse.random_array((m, n), density=5 / n, rng=rng, format="csr"), Y
    X = rng.normal(size=(m, n))
    if kind == "dask":
        return pytest.importorskip("dask.array").from_array(X, (m // 8, n)), Y
    if kind == "duplicate column":
        X[:, -1] = X[:, 0]
    elif kind == "constant column":
        X[:, -1] = 1
    elif kind == "half rank":
        X[:, n // 2 :] = X[:, : n // 2]
    elif kind == "offset":
        X += 100
    elif kind == "nearly equal columns":
        X[:, -1] = X[:, 0] + 1e-6 * X[:, -1]
    return X, Y


def prepare_summary(X, Y, robust=False):
    return partial(summarize, LeastSquares().fit(X, Y), robust=robust)


def prepare_second_batch(X, Y):
    return LeastSquares(fit_intercept=False).partial_fit(X, Y).partial_fit


# Each returns the call to measure, which takes X and Y.
OPERATIONS = {
    "fit": lambda X, Y: LeastSquares().fit,
    "ridge": lambda X, Y: LeastSquares(alpha=1.0).fit,
    "formula": lambda X, Y: NormalEquation().fit,
    "formula in NumPy": lambda X, Y: NormalEquation(backend="numpy").fit,
    "cv": lambda X, Y: LeastSquaresCV(np.logspace(0, 3, 7), cv=3).fit,
    "shuffled cv": lambda X, Y: LeastSquaresCV([1.0], KFold(3, shuffle=True, random_state=0)).fit,
    "overlapping cv": lambda X, Y: LeastSquaresCV([1.0], ShuffleSplit(2, random_state=0)).fit,
    "first batch": lambda X, Y: LeastSquares().partial_fit,
    "second batch": prepare_second_batch,
    "summarize": prepare_summary,
    "robust": partial(prepare_summary, robust=True),
}
CASES = [
    *((name, "independent", 1000, 450, 1) for name in OPERATIONS),
    *((name, "duplicate column", 150, 50, 3000) for name in OPERATIONS),
    *((name, "levels", 4000, 400, 1) for name in ("formula", "cv", "second batch", "robust")),
    *((name, "levels", 1500, 20, 400) for name in ("fit", "first batch", "robust")),
    *((name, "half rank", 2000, 400, 1) for name in ("fit", "first batch", "summarize")),
    *((name, "dask", 1600, 400, 1) for name in ("fit", "shuffled cv", "first batch")),
    ("fit", "constant column", 1000, 100, 2000),
    ("summarize", "nearly equal columns", 3000, 300, 1),
    ("ridge", "sparse", 6000, 3000, 40),
    ("fit", "independent", 30, 50_000, 1),
    ("fit", "independent", 30, 5000, 40),
    ("fit", "offset", 200, 10_000, 10),
    ("formula in NumPy", "independent", 100, 20_000, 1),
    ("formula", "independent", 600, 700, 1),
    ("fit", "offset", 128, 20_000, 1),
    ("shuffled cv", "independent", 90, 20_000, 1),
]


def measure_peak(call, *arguments):
    tracemalloc.start()
    try:
        call(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("operation", "kind", "m", "n", "target_count"), CASES)
def test_limit_is_respected_and_twice_the_peak_suffices(
    operation, kind, m, n, target_count, monkeypatch
):
    X, Y = make_data(kind, m, n, target_count)
    prepare = partial(OPERATIONS[operation], X, Y)
    expected_solver = getattr(prepare()(X, Y), "solver_", None)  # this also loads the kernels
    peak = measure_peak(prepare(), X, Y)
    results = []

    def run_with_limit(call, limit):
        with monkeypatch.context() as patch:
            patch.setattr(
                memory, "get_free_bytes", lambda: limit - tracemalloc.get_traced_memory()[0]
            )
            try:
                results.append(getattr(call(X, Y), "solver_", None))
            except TooLargeError as error:
                results.append(error)

    measure_peak(run_with_limit, prepare(), 2 * peak)
    assert results == [expected_solver]
    # Below the peak, the call must raise TooLargeError or use a method that needs less memory.
    for limit in (0.5 * peak, 0.9 * peak - BUFFER_BYTES):
        assert measure_peak(run_with_limit, prepare(), limit) < limit + BUFFER_BYTES


@pytest.mark.parametrize("operation", OPERATIONS)
def test_error_reports_sizes_before_allocating(operation):
    X, Y = make_data("independent", 150, 50, 3000)
    call = OPERATIONS[operation](X, Y)

    def assert_rejected():
        message = r"50 features and 3,000 target\(s\) needs .* MB, and 1 MB is free"
        with memory.override_free_bytes(1e6), pytest.raises(TooLargeError, match=message):
            call(X, Y)

    assert measure_peak(assert_rejected) < 1e6


def test_conversions_and_predictions_respect_memory_limit():
    X, Y = make_data("independent", 10_000, 30, 30)
    model = LeastSquares().fit(X, Y)
    with memory.override_free_bytes(1e6):
        with pytest.raises(TooLargeError, match="Converting 29 columns of X to float64"):
            LeastSquares().fit(pd.DataFrame(X).astype(dict.fromkeys(range(29), "f4")), Y[:, 0])
        with pytest.raises(TooLargeError, match="A copy of y"):
            LeastSquares().fit(sparse.csr_array(X), Y)
        with pytest.raises(TooLargeError, match=r"30 target\(s\) for 10,000 rows"):
            model.predict(X)


@pytest.mark.parametrize("Estimator", [LeastSquares, NormalEquation])
def test_dual_needs_memory_for_a_copy_only_if_it_makes_one(Estimator):
    X, Y = make_data("offset", 128, 5000, 1)
    with memory.override_free_bytes(X.nbytes / 2):
        centered = Estimator().fit(X - 100, Y)
        with pytest.raises(TooLargeError, match="5,000 features"):
            Estimator().fit(X, Y)
    with memory.override_free_bytes(1.6 * X.nbytes):
        copied = Estimator().fit(X, Y)
    assert centered.solver_ == copied.solver_
    assert copied.solver_.startswith("dual")
    assert_allclose(copied.coef_, centered.coef_, atol=1e-12)


@pytest.mark.parametrize("alpha", [0.0, 1.0])
def test_partial_fit_memory_is_linear_in_targets(alpha):
    peaks = []
    for target_count in (300, 300, 3000):
        X, Y = make_data("half rank", 100, 20, target_count)
        model = LeastSquares(alpha=alpha)
        peaks.append(measure_peak(model.partial_fit, X, Y))
    assert peaks[2] < 11 * peaks[1]
    assert_allclose(model.coef_, LeastSquares(alpha=alpha).fit(X, Y).coef_, atol=1e-10)
