"""64-bit integer columns are fitted exactly, however large their offset."""

import pickle
from fractions import Fraction

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gdperf import (
    GradientDescent,
    InputError,
    LeastSquares,
    LeastSquaresCV,
    NormalEquation,
    StochasticGradientDescent,
    summarize,
)

pytestmark = pytest.mark.filterwarnings("error")

EPOCH_NANOSECONDS = 1_700_000_000_000_000_123
NAMES = ["sent", "received"]


def to_pandas(X):
    return pd.DataFrame(X, columns=NAMES)


CONTAINERS = {
    "array": np.asarray,
    "list": np.ndarray.tolist,
    "uint64": lambda X: X.astype(np.uint64) + np.uint64(2**63),
    "negative": lambda X: X - 2 * EPOCH_NANOSECONDS,
    "xarray": lambda X: xr.DataArray(X, coords={"column": NAMES}, dims=["row", "column"]),
    "sparse": sparse.csr_array,
    "pandas": to_pandas,
    "pandas nullable": lambda X: to_pandas(X).astype("Int64"),
    "pandas arrow": lambda X: to_pandas(X).astype("int64[pyarrow]"),
    "pandas mixed": lambda X: to_pandas(X).astype({"sent": "uint64"}),
    "polars": lambda X: pl.from_pandas(to_pandas(X)),
    "arrow": lambda X: pa.concat_tables([pa.table(to_pandas(x)) for x in np.array_split(X, 3)]),
    "arrow batch": lambda X: pa.record_batch(to_pandas(X)),
    "dask array": lambda X: da.from_array(X, chunks=(170, 1)),
    "dask frame": lambda X: dd.from_pandas(to_pandas(X), npartitions=3),
}


def make_timestamps(row_count=400):
    """Return small timestamps, the same plus an epoch offset, and a target: their difference."""
    rng = np.random.default_rng(0)
    sent = np.sort(rng.integers(10**9, size=row_count))
    latency = rng.exponential(300, row_count).astype(np.int64)
    small = np.c_[sent, sent + latency]
    return small, small + EPOCH_NANOSECONDS, latency + rng.normal(size=row_count)


@pytest.mark.parametrize("container", CONTAINERS)
def test_fit_predict_and_score_do_not_depend_on_the_origin(container):
    small, large, y = make_timestamps()
    X = CONTAINERS[container](large)
    model, expected = LeastSquares().fit(X, y), LeastSquares().fit(small, y)
    assert_allclose(model.coef_, expected.coef_, rtol=1e-9)
    assert_allclose(np.asarray(model.predict(X)), expected.predict(small), atol=1e-5)
    assert model.score(X, y) == pytest.approx(expected.score(small, y), abs=1e-9)


@pytest.mark.parametrize("container", CONTAINERS)
def test_partial_fit_does_not_depend_on_the_origin(container):
    small, large, y = make_timestamps()
    model, convert = LeastSquares(), CONTAINERS[container]
    for rows in np.array_split(np.arange(len(y)), 4):
        model = pickle.loads(pickle.dumps(model.partial_fit(convert(large[rows]), y[rows])))
    expected = LeastSquares().fit(small, y)
    assert_allclose(model.coef_, expected.coef_, rtol=1e-7)
    assert_allclose(np.asarray(model.predict(convert(large))), expected.predict(small), atol=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_random_origins_change_only_the_intercept(seed):
    rng = np.random.default_rng(seed)
    small = rng.integers(10 ** rng.integers(1, 8), size=(30, 3))
    small_targets = small @ rng.integers(-3, 4, (3, 2)) + rng.integers(5, size=(30, 2))
    origins = rng.choice([-1, 0, 1], 5) * rng.integers(2**46, 2**63 - 2**40, 5)
    weights, alpha = rng.integers(3, size=30), rng.choice([0, 2.0])
    X, Y = small + origins[:3], small_targets + origins[3:]
    X[weights == 0] = np.iinfo(np.int64).min
    estimator_type = [LeastSquares, NormalEquation][seed % 2]
    model = estimator_type(alpha=alpha).fit(X, Y, weights)
    expected = estimator_type(alpha=alpha).fit(small, small_targets, weights)
    assert_allclose(model.coef_, expected.coef_, atol=1e-12)
    mean = np.average(small, axis=0, weights=weights)
    for target, coefficients in enumerate(model.coef_):
        shifted_intercept = expected.predict([mean])[0, target] - mean @ coefficients
        offset = sum(Fraction(w) * int(x) for w, x in zip(coefficients, origins[:3], strict=True))
        intercept = float(Fraction(shifted_intercept) + int(origins[3 + target]) - offset)
        assert model.intercept_[target] == pytest.approx(intercept, rel=1e-14, abs=1e-6)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, dd.from_pandas])
def test_timestamps_with_categorical_and_float_columns(convert):
    small, large, y = make_timestamps()

    def make_frame(X):
        frame = to_pandas(X).assign(load=np.sin(y))
        frame.insert(0, "host", pd.Categorical(np.resize(["a", "b", "c"], len(y))))
        return frame

    frame = make_frame(large)
    model, expected = (
        LeastSquares().fit(convert(frame), y),
        LeastSquares().fit(make_frame(small), y),
    )
    assert_allclose(model.coef_, expected.coef_, rtol=1e-8)
    assert_allclose(model.predict(frame), expected.predict(make_frame(small)), atol=1e-5)
    pd.testing.assert_frame_equal(frame, make_frame(large))


def test_a_dask_block_without_weight_does_not_choose_the_origin():
    small, large, y = make_timestamps()
    large[:100], weights = 0, np.arange(400) >= 100
    model = LeastSquares().fit(da.from_array(large, chunks=100), y, weights)
    assert_allclose(model.coef_, LeastSquares().fit(small, y, weights).coef_, rtol=1e-9)


def test_floats_are_accepted_after_a_fit_to_integers():
    small, _, y = make_timestamps()
    X = small * 1024 + 2**60
    model = LeastSquares().fit(X, y)
    assert_array_equal(model.predict(X.astype(float)), model.predict(X))


def test_float_columns_keep_their_dtype_precision():
    rng = np.random.default_rng(0)
    first = 2.0**60 + 1e9 * rng.random(200)
    assert LeastSquares().fit(np.c_[first, first * 1.1], rng.normal(size=200)).rank_ == 1


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_without_an_intercept_the_origin_is_zero(method):
    X = np.random.default_rng(0).integers(2**60, 2**61, (50, 2))
    model = getattr(LeastSquares(fit_intercept=False), method)(X, X @ [2.0, -1.0])
    assert model.intercept_ == 0
    assert_allclose(model.coef_, [2, -1])
    assert_allclose(model.predict(X), X @ [2.0, -1.0], atol=1e6)


def test_a_refit_discards_the_origins():
    small, large, y = make_timestamps()
    model = LeastSquares().fit(large, y).fit(small, y)
    assert_array_equal(model.predict(small), LeastSquares().fit(small, y).predict(small))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pd.DataFrame({"sent": [1]}), "received"),
        (pd.DataFrame({"sent": [1], "received": ["late"]}), "holds text"),
        (pd.DataFrame({"sent": [1], "received": pd.Categorical([1])}), "is a category"),
        (pl.DataFrame({"sent": [1, 2], "received": [1, None]}), "'received', contains NaN"),
        (np.array([1, 2]), "must be 2D"),
    ],
)
def test_predict_error_identifies_invalid_input(X, message):
    _, large, y = make_timestamps()
    with pytest.raises(InputError, match=message):
        LeastSquares().fit(to_pandas(large), y).predict(X)


def test_gradient_descent_does_not_depend_on_the_origin():
    small = np.random.default_rng(0).integers(1000, size=(200, 2))
    model = GradientDescent().fit(small + EPOCH_NANOSECONDS, small @ [2.0, -1.0])
    assert_allclose(model.coef_, [2, -1], rtol=1e-6)


def test_stochastic_descent_keeps_its_origins_in_partial_fit():
    small = np.random.default_rng(0).integers(1000, size=(2000, 2))
    X, y = small + EPOCH_NANOSECONDS, small @ [2.0, -1.0]
    model = StochasticGradientDescent(random_state=0).fit(X, y).partial_fit(X[500:], y[500:])
    assert_allclose(model.predict(X), y, atol=10)


@pytest.mark.parametrize("container", ["array", "polars", "dask frame"])
def test_cross_validation_does_not_depend_on_the_origin(container):
    small, large, y = make_timestamps()
    model = LeastSquaresCV([0, 1e6]).fit(CONTAINERS[container](large), y)
    expected = LeastSquaresCV([0, 1e6]).fit(small, y)
    assert_allclose(model.cv_rmse_, expected.cv_rmse_, rtol=1e-6)
    assert_allclose(model.coef_, expected.coef_, rtol=1e-9)


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("container", ["array", "pandas", "dask array"])
def test_summarize_reports_the_intercept_of_the_unshifted_data(container, robust):
    small, large, y = make_timestamps()
    X = CONTAINERS[container](large)
    model = LeastSquares().fit(X, y)
    table = summarize(model, X, y, robust=robust)
    expected = summarize(LeastSquares().fit(small, y), small, y, robust=robust)
    assert_allclose(table["standard_error"][1:], expected["standard_error"][1:], rtol=1e-6)
    assert table["coefficient"].iloc[0] == model.intercept_
    # In terms of the send time and the latency, only the first has a large origin.
    rotated = small @ [[1, -1], [0, 1]]
    slopes = summarize(LeastSquares().fit(rotated, y), rotated, y, robust=robust)
    intercept_error = EPOCH_NANOSECONDS * slopes["standard_error"].iloc[1]
    assert table["standard_error"].iloc[0] == pytest.approx(intercept_error, rel=1e-5)
