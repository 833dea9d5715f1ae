"""LeastSquares.partial_fit: any split of the rows into batches gives the fit of all the rows."""

import pickle
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hard_problems import SEEDS, compute_relative_error, make_hard_problem
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_matches_reference, solve_in_decimals
from scipy import sparse

from gdperf import InputError, LeastSquares


def fit_in_batches(X, y, split_indices, weights=None, convert=lambda X: X, **options):
    model = LeastSquares(**options)
    for rows in np.split(np.arange(len(y)), split_indices):
        model.partial_fit(convert(X[rows]), y[rows], None if weights is None else weights[rows])
    return model


def make_dataset(m=300, n=5):
    rng = np.random.default_rng(0)
    X = rng.normal(2, 1, (m, n))
    return X, X @ rng.normal(size=n) + rng.normal(size=m)


# Some problems with extreme values exceed the range of float64 and are rejected.
IN_RANGE_SEEDS = [
    seed for seed in SEEDS if not any("extreme" in t for t in make_hard_problem(seed).traits)
]


@pytest.mark.parametrize("seed", IN_RANGE_SEEDS)
def test_hard_problems_match_exact_solution(seed):
    X, Y, weights, options, traits = problem = make_hard_problem(seed)
    rng = np.random.default_rng(seed)
    model = LeastSquares(**options)
    for rows in np.split(np.arange(len(X)), np.unique(rng.integers(2, len(X), 3))):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model.partial_fit(X[rows], Y[rows], None if weights is None else weights[rows])
    if caught:  # in the last batch, QR's rounding error can exceed alpha, but must then warn
        assert "near twins" in traits or (options["alpha"] and "scales" in traits)
        return
    exact, _ = solve_in_decimals(X, Y, weights, options["alpha"], options["fit_intercept"])
    # Iterative refinement needs the rows again, so QR's error remains: κ times the rounding error.
    assert compute_relative_error(model, problem, exact) < (
        1e-3 if "near twins" in traits else 1e-7
    ), traits


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, pd.DataFrame, da.from_array])
@pytest.mark.parametrize("dependent", [False, True])
def test_partial_fit_accepts_every_container(convert, dependent):
    X, y = make_dataset(m=9000)
    X[:, 0] = 2 * X[:, 1] if dependent else X[:, 0]
    assert_matches_reference(
        fit_in_batches(X, y, [1, 3, 100], convert=convert), X, y, tolerance=1e-11
    )


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e9), (0, 5)])
def test_unrepresentative_first_batch_keeps_accuracy(scale, offset):
    X, y = make_dataset()
    X[:20, :2] = X[:20, :2] * scale + [offset, 0]
    assert_matches_reference(fit_in_batches(X, y, [20, 150]), X, y, tolerance=1e-10)


@pytest.mark.filterwarnings("ignore:LeastSquares did not converge")  # on the first few rows
def test_nearly_dependent_columns_keep_accuracy():
    x = np.linspace(1, 2, 400)
    X, y = np.vander(x, 9)[:, :-1], np.sin(9 * x)
    exact, _ = solve_in_decimals(X, y)
    assert_allclose(fit_in_batches(X, y, range(7, 400, 7)).coef_, exact[0, :-1], rtol=1e-6)


def test_later_batches_can_add_levels():
    X, y = make_dataset()
    towns, kinds = np.repeat(["b", "c", "a"], 100), np.tile(["x", "y"], 150)
    kinds[-5:] = "z"
    frame = pd.DataFrame({"town": towns, "area": X[:, 0], "kind": kinds, "age": X[:, 1]})
    types, model = {"town": "category", "kind": "category"}, LeastSquares()
    for rows in np.split(np.arange(300), [50, 150, 220]):
        model.partial_fit(frame.iloc[rows].astype(types), y[rows])
    expected = LeastSquares().fit(frame.astype(types), y)
    actual = pd.Series(model.coef_, model.terms_)
    assert_allclose(actual[expected.terms_], expected.coef_, rtol=1e-9)
    assert_allclose(model.predict(frame), expected.predict(frame), rtol=1e-9)


def test_stream_resumes_after_pickling_with_constant_size():
    X, y = make_dataset()
    model, sizes = LeastSquares(), set()
    for rows in np.split(np.arange(250), 5):
        saved = pickle.dumps(model.partial_fit(X[rows], y[rows]))
        model = pickle.loads(saved)
        sizes.add(len(saved))
    assert max(sizes) - min(sizes) < 100
    assert_matches_reference(model, X[:250], y[:250], tolerance=1e-12)


def test_options_may_change_between_batches():
    X, y = make_dataset()
    model = LeastSquares().partial_fit(X[:99], y[:99]).set_params(alpha=7.0, fit_intercept=False)
    assert_matches_reference(model.partial_fit(X[99:], y[99:]), X, y, tolerance=1e-12)


def test_rejected_batch_leaves_model_unchanged():
    X, y = make_dataset()
    model = LeastSquares().partial_fit(X[:99], y[:99])
    before = model.coef_.copy()
    for invalid_batch, message in [
        ((np.where(X > 4, np.nan, X), y), "NaN"),
        ((X, np.where(y > y.mean(), np.inf, y)), "y contains"),
        ((X[:, :3], y), "3 features"),
        ((X, np.c_[y, y]), "2 target"),
        ((pd.DataFrame(X).astype({0: "category"}), y), "holds a category"),
        ((X, y, -np.ones(len(y))), "negative"),
    ]:
        with pytest.raises(InputError, match=message):
            model.partial_fit(*invalid_batch)
    assert_array_equal(model.coef_, before)
    model.partial_fit(X, y, np.zeros(len(y)))
    assert_matches_reference(model.partial_fit(X[99:], y[99:]), X, y, tolerance=1e-12)


def test_fit_discards_stream_and_disables_partial_fit():
    X, y = make_dataset()
    model = LeastSquares().partial_fit(X, -y).fit(X, y)
    assert_matches_reference(model, X, y)
    with pytest.raises(AttributeError, match="give the first batch to partial_fit"):
        model.partial_fit(X, y)
