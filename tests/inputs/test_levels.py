"""Unseen levels, missing values, and levels of another type than in training."""

import datetime
import pickle
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracle import solve_minimum_norm
from sklearn.model_selection import KFold, ShuffleSplit

from gdperf import (
    GradientDescent,
    InputError,
    LeastSquares,
    LeastSquaresCV,
    NormalEquation,
    StochasticGradientDescent,
)
from gdperf.fitting import fit as fitting
from gdperf.solvers.method_sequence import solve_least_squares

ROW_COUNT = 120
SGD = partial(StochasticGradientDescent, random_state=0)


def make_table(seed=0, target_shape=()):
    """Return data whose `town` has an unused and a zero-weight level, and `kind` missing values."""
    rng = np.random.default_rng(seed)
    towns = rng.choice(["a", "b", "c", "weightless"], ROW_COUNT, p=[0.7, 0.15, 0.1, 0.05])
    X = pd.DataFrame(
        {
            "town": pd.Categorical(towns, ["c", "unused", "a", "weightless", "b"]),
            "area": rng.normal(size=ROW_COUNT),
            "kind": pd.Categorical(rng.choice(["p", "q", None], ROW_COUNT, p=[0.6, 0.1, 0.3])),
        }
    )
    one_hot = pd.get_dummies(X).to_numpy(float)
    y = one_hot @ rng.normal(5, 5, (one_hot.shape[1], *target_shape))
    weights = rng.uniform(0.5, 3, ROW_COUNT) * (towns != "weightless")
    return X, y + rng.normal(size=y.shape), weights


def assert_mean_effect(predict, X, weights):
    """Replacing a column by an unseen value must preserve the weighted mean prediction."""
    expected = np.average(predict(X), axis=0, weights=weights)
    cases = [{"town": "new"}, {"town": "unused"}, {"town": "weightless"}, {"town": None}]
    for replacement in [*cases, {"kind": "new"}, {"town": "new", "kind": "new"}]:
        actual = np.average(predict(X.assign(**replacement)), axis=0, weights=weights)
        assert_allclose(actual, expected, rtol=1e-9, err_msg=str(replacement))


def make_column(levels):
    return pd.DataFrame({"c": pd.Categorical(levels)})


@pytest.mark.parametrize("Estimator", [LeastSquares, NormalEquation, GradientDescent, SGD])
@pytest.mark.parametrize("options", [{}, {"alpha": 9.0}, {"fit_intercept": False}], ids=str)
@pytest.mark.parametrize("target_shape", [(), (2,)])
def test_unseen_level_predicts_the_mean_effect(Estimator, options, target_shape):
    X, y, weights = make_table(target_shape=target_shape)
    model = Estimator(**options).fit(X[:50], y[:50]).fit(X, y, weights)
    assert_mean_effect(model.predict, X, weights)
    one_hot = pd.get_dummies(X, prefix_sep="=")[model.terms_].to_numpy(float)
    expected = one_hot @ model.coef_.T + model.intercept_
    assert_allclose(model.predict(X)[weights > 0], expected[weights > 0], rtol=1e-9)


def test_unseen_level_of_the_only_column_predicts_the_mean_target():
    X, y = make_column(["a"] * 19 + ["b"]), [100.0] * 19 + [200.0]
    fit = fitting.fit_model(X, y, solve=solve_least_squares)
    for predict in (fit.predict, LeastSquaresCV([0]).fit(X, y).predict):
        assert_allclose(predict(make_column(["z", None, "b"])), [105, 105, 200])


@pytest.mark.parametrize("Estimator", [LeastSquares, SGD])
def test_partial_fit_averages_over_all_batches(Estimator):
    X, y, weights = make_table()
    model = Estimator()
    for rows in np.array_split(np.argsort(X.kind.cat.codes.to_numpy()), 4):
        model = pickle.loads(pickle.dumps(model.partial_fit(X.iloc[rows], y[rows], weights[rows])))
    assert_mean_effect(model.predict, X, weights)


def test_partial_fit_counts_levels_that_appear_in_later_batches():
    model = LeastSquares().partial_fit(make_column([None, None]).assign(x=0), [1, 1])
    model.partial_fit(make_column(["b"]).assign(x=0), [4])
    model.partial_fit(make_column(["a", "b"]).assign(x=0), [10, 4])
    assert_allclose(model.predict(make_column(["z", None, "a"]).assign(x=0)), [4, 1, 10])


@pytest.mark.parametrize("method", ["fit", "partial_fit", "cv"])
def test_dask_counts_levels_without_another_read(method):
    dd = pytest.importorskip("dask.dataframe")
    X, y, weights = make_table()
    read_counts = []

    def record_read(partition):
        read_counts[-1] += 1
        return partition

    def fit(frame):
        read_counts.append(0)
        lazy = dd.from_pandas(frame, npartitions=3).map_partitions(record_read, meta=frame[:0])
        model = LeastSquaresCV([1.0]) if method == "cv" else LeastSquares(alpha=1.0)
        return getattr(model, "fit" if method == "cv" else method)(lazy, y, weights)

    model = fit(X)
    assert_mean_effect(lambda new: model.predict(dd.from_pandas(new, 2)).compute(), X, weights)
    unseen = X.assign(town="new")
    assert model.score(dd.from_pandas(unseen, 2), y) == pytest.approx(model.score(unseen, y))
    fit(pd.get_dummies(X, dtype=float))
    assert read_counts[0] <= read_counts[1]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("level_count", [40, 400])
def test_cross_validation_matches_refitting_with_rare_levels(seed, level_count):
    rng = np.random.default_rng(seed)
    X, y, weights = make_table(seed, target_shape=(2,))
    X["rare"] = pd.Categorical(rng.geometric(0.2, ROW_COUNT), range(level_count))
    X.loc[weights.argmax(), "town"] = None
    cv = KFold(3) if seed % 2 else ShuffleSplit(2, test_size=0.3, random_state=0)
    alphas, fit_intercept = [0, 0.1, 1, 3, 10, 100], seed < 4
    squares, total_weight = np.zeros(len(alphas)), 0
    for train, test in cv.split(X):
        total_weight += 2 * weights[test].sum()
        for index, alpha in enumerate(alphas):
            model = LeastSquares(fit_intercept, alpha).fit(X.iloc[train], y[train], weights[train])
            squares[index] += (weights[test] @ (model.predict(X.iloc[test]) - y[test]) ** 2).sum()
    search = LeastSquaresCV(alphas, cv, fit_intercept).fit(X, y, weights)
    assert_allclose(search.cv_rmse_, np.sqrt(squares / total_weight), rtol=1e-7)


DAYS = pd.to_datetime(["2020-01-01", "2020-01-02"])
MISMATCHED_LEVELS = {
    "int and str": ([1, 2], ["1", "2"]),
    "str and mixed": (["a", "b"], ["a", 2]),
    "str and bytes": (["a", "b"], [b"a", b"b"]),
    "bool and str": ([False, True], ["False", "True"]),
    "interval and int": (pd.cut([10, 50], [0, 30, 90]), [10, 50]),
    "timestamp and date": (DAYS, [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)]),
    "naive and aware": (DAYS, DAYS.tz_localize("UTC")),
    "period and timestamp": (DAYS.to_period("D"), DAYS),
    "float and decimal": ([0.1, 0.2], [Decimal("0.1"), Decimal("0.2")]),
    "float64 and float32": ([0.1, 0.2], np.float32([0.1, 0.2])),
    "float32 and float64": (np.float32([0.1, 0.2]), [0.1, 0.2]),
}


@pytest.mark.parametrize(("fitted", "given"), MISMATCHED_LEVELS.values(), ids=MISMATCHED_LEVELS)
def test_levels_of_another_type_are_rejected(fitted, given):
    model = LeastSquares().partial_fit(make_column(fitted), [1, 9])
    with pytest.raises(InputError, match=r"column 'c', has .* but was fitted with"):
        model.predict(pd.DataFrame({"c": given}))
    with pytest.raises(InputError, match=r"column 'c', has .* but was fitted with"):
        model.partial_fit(make_column(given), [1, 9])
    assert_allclose(model.predict(make_column(fitted)), [1, 9])


@pytest.mark.parametrize(
    ("fitted", "given"),
    [
        ([1, 2], [1.0, 2.0, 3.0]),
        ([False, True], [0, 1, 2]),
        ([2.0**24, 0.5], [2.0**24, 0.5, 2.0**24 + 1]),
        (DAYS, [*DAYS.to_pydatetime(), datetime.datetime(2021, 1, 1)]),
    ],
)
def test_equal_levels_of_another_type_are_matched(fitted, given):
    model = LeastSquares().fit(make_column(fitted), [1, 9])
    assert_allclose(model.predict(pd.DataFrame({"c": given})), [1, 9, 5])


@pytest.mark.parametrize("alpha", [0.0, 2.0])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_wide_frame_uses_dual_method(alpha, fit_intercept):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(4, size=(40, 100))).add_prefix("c").astype("category")
    X.insert(0, "year", rng.normal(2000, 5, 40))
    y, weights = rng.normal(size=40), rng.integers(0, 4, 40)
    one_hot = pd.get_dummies(X).to_numpy(float)
    expected = solve_minimum_norm(one_hot, y, weights, alpha, fit_intercept)
    for model in (LeastSquares(fit_intercept, alpha), LeastSquaresCV([alpha], 3, fit_intercept)):
        assert model.fit(X, y, weights).solver_.startswith("dual")
        assert_allclose([*model.coef_, model.intercept_], np.append(*expected), atol=1e-8)
        means = [np.average(model.predict(new), weights=weights) for new in (X, X.assign(c0=9))]
        assert means[1] == pytest.approx(means[0])


def test_large_frame_with_one_level_per_row_stays_sparse():
    X = make_column(range(5000)).assign(group=pd.Categorical(np.arange(5000) % 7))
    assert "sparse" in LeastSquares(alpha=1.0).fit(X, np.arange(5000)).solver_
