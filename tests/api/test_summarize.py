"""Standard errors against NIST's certified values and statsmodels."""

import re

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse

from gdperf import GradientDescent, InputError, LeastSquares, LeastSquaresCV, summarize

COLUMNS = ["coefficient", "standard_error", "t", "p_value", "lower", "upper"]
NIST_DATASETS = [
    "Norris",
    "Pontius",
    "NoInt1",
    "NoInt2",
    "Filip",
    "Longley",
    "Wampler3",
    "Wampler4",
    "Wampler5",
]


def summarize_with_statsmodels(X, y, weights=None, robust=False, intercept=True):
    weights = np.ones(len(y)) if weights is None else weights
    A, has_weight = sm.add_constant(X) if intercept else X, weights > 0
    model = sm.WLS(y[has_weight], A[has_weight], weights[has_weight])
    fit = model.fit("qr", cov_type="HC1" if robust else "nonrobust", use_t=True)
    return np.column_stack([fit.params, fit.bse, fit.tvalues, fit.pvalues, fit.conf_int()])


def make_data(m=200, n=4):
    rng = np.random.default_rng(0)
    X = rng.normal(2, 1, (m, n))
    return X, X[:, 0] + rng.normal(size=m) * X[:, 1], rng.integers(0, 4, m) * 1.0


def fit_and_summarize(X, y, weights=None, intercept=True, **options):
    return summarize(LeastSquares(intercept).fit(X, y, weights), X, y, weights, **options)


@pytest.mark.parametrize("name", NIST_DATASETS)
def test_standard_errors_match_nist_certified_values(name, reference_data):
    lines = (reference_data / "nist-strd" / f"{name}.dat").read_text("ascii").splitlines()
    certified = np.array([line.split()[2] for line in lines if re.match(r"\s+B\d+\s", line)], float)
    data, intercept = np.loadtxt(lines[60:]), not name.startswith("NoInt")
    X = data[:, 1:]
    if intercept and X.shape[1] == 1:
        X = np.vander(X[:, 0], len(certified), increasing=True)[:, 1:]
    actual = fit_and_summarize(X, data[:, 0], intercept=intercept).standard_error
    assert_allclose(actual, certified, rtol=1e-6 if name == "Filip" else 1e-9)


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, lambda X: da.from_array(X, 70)])
def test_summary_matches_statsmodels(convert, intercept, robust):
    X, y, weights = make_data()
    actual = fit_and_summarize(convert(X), y, weights, intercept, robust=robust)
    assert list(actual.index) == ["intercept", "x0", "x1", "x2", "x3"][not intercept :]
    assert_allclose(
        actual[COLUMNS], summarize_with_statsmodels(X, y, weights, robust, intercept), rtol=1e-9
    )


@pytest.mark.parametrize("robust", [False, True])
def test_house_prices_summary_matches_statsmodels(robust, reference_data):
    table = pd.read_csv(reference_data / "house-prices" / "train.csv")
    y, X = table.pop("SalePrice").to_numpy(float), table.select_dtypes("number").fillna(0)
    X["Neighborhood"] = table.Neighborhood.astype("category")
    actual = fit_and_summarize(X, y, robust=robust)
    collinear_columns = ["BsmtFinSF1", "BsmtFinSF2", "BsmtUnfSF", "TotalBsmtSF"]
    collinear_columns += ["1stFlrSF", "2ndFlrSF", "LowQualFinSF", "GrLivArea"]
    levels = [term for term in actual.index if "=" in term]
    assert list(actual.index[~actual.determined]) == ["intercept", *collinear_columns, *levels]
    assert actual[~actual.determined][COLUMNS[1:]].isna().all(axis=None)

    reduced = pd.get_dummies(X.drop(columns=["TotalBsmtSF", "GrLivArea"]), drop_first=True)
    expected = summarize_with_statsmodels(reduced.to_numpy(float), y, robust=robust)
    expected = pd.DataFrame(expected[1:], reduced.columns)
    determined = actual[actual.determined]
    assert_allclose(determined[COLUMNS], expected.loc[determined.index], rtol=1e-7)


@pytest.mark.parametrize("robust", [False, True])
def test_nearly_dependent_columns_are_determined(robust):
    X, y, _ = make_data()
    X[:, 3] = X[:, 2] + 1e-7 * X[:, 3]
    Q, R = np.linalg.qr(sm.add_constant(X))  # statsmodels would square the condition number
    residuals = y - Q @ (Q.T @ y)
    noise = residuals if robust else np.sqrt(np.mean(residuals**2))
    expected = np.linalg.norm(np.linalg.solve(R, Q.T) * noise, axis=1) * np.sqrt(200 / 195)
    assert_allclose(fit_and_summarize(X, y, robust=robust).standard_error, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("column", "undetermined"),
    [
        (lambda X: 0 * X[:, 0], ["x4"]),
        (lambda X: 0 * X[:, 0] + 3, ["intercept", "x4"]),
        (lambda X: X[:, 0] - 1e-6 * X[:, 2], ["x0", "x2", "x4"]),
        (lambda X: X[:, 0] + 1, ["intercept", "x0", "x4"]),
    ],
)
def test_dependent_terms_are_undetermined(column, undetermined):
    X, y, _ = make_data()
    actual = fit_and_summarize(np.column_stack([X, column(X)]), y)
    assert list(actual.index[~actual.determined]) == undetermined
    assert actual.standard_error["x1"] == pytest.approx(
        summarize_with_statsmodels(X, y)[2, 1], rel=1e-9
    )


def test_multiple_targets_with_custom_confidence():
    X, y, _ = make_data()
    Y = pd.DataFrame({"a": y, "b": 1e9 * y[::-1]})
    actual = fit_and_summarize(X, Y, robust=True, confidence=0.5)
    single_target = fit_and_summarize(X, Y.b, robust=True, confidence=0.5)
    assert_allclose(actual.loc["b"][COLUMNS], single_target[COLUMNS], rtol=1e-9)
    assert_allclose(
        (single_target.upper - single_target.coefficient) / single_target.standard_error,
        0.6757,
        rtol=1e-3,
    )


def test_zero_residual_fit_and_gradient_descent_fit_are_accepted():
    X, y, _ = make_data()
    assert fit_and_summarize(X, X[:, 0]).standard_error.max() < 1e-14
    actual = summarize(GradientDescent().fit(X, y), X, y)
    assert_allclose(actual.standard_error, summarize_with_statsmodels(X, y)[:, 1], rtol=1e-9)


def test_invalid_model_or_data_is_rejected():
    X, y, weights = make_data()
    for model, data, message in [
        (LeastSquares(alpha=2).fit(X, y), (X, y), "ridge, alpha=2.*bias"),
        (LeastSquaresCV([3]).fit(X, y), (X, y), "ridge, alpha=3"),
        (LeastSquares().fit(X, y), (X, y[::-1]), "not the least-squares fit"),
        (LeastSquares().fit(X, y, weights**4), (X, y), "not the least-squares fit"),
        (LeastSquares().fit(X, y), (X[:, :3], y), "3 features"),
        (LeastSquares().fit(X[:5], y[:5]), (X[:5], y[:5]), "more rows than"),
    ]:
        with pytest.raises(InputError, match=message):
            summarize(model, *data)


@pytest.mark.parametrize("library", ["pyarrow", "polars"])
def test_target_names_are_read_from_any_frame(library):
    X, y, _ = make_data()
    module = pytest.importorskip(library)
    Y = (module.table if library == "pyarrow" else module.DataFrame)({"a": y, "b": -y})
    actual = fit_and_summarize(X, Y)
    assert list(actual.index.unique("target")) == ["a", "b"]
    assert_allclose(actual.loc["a"][COLUMNS], summarize_with_statsmodels(X, y), rtol=1e-9)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, lambda X: da.from_array(X, 70)])
def test_robust_errors_of_many_targets(convert):
    X, y, weights = make_data()
    Y = y[:, None] + np.random.default_rng(1).normal(size=(len(y), 12)) * np.arange(12) * X[:, :1]
    actual = fit_and_summarize(convert(X), Y, weights, robust=True)
    for target in (0, 11):
        expected = summarize_with_statsmodels(X, Y[:, target], weights, robust=True)
        assert_allclose(actual.loc[target][COLUMNS], expected, rtol=1e-9)


def test_robust_error_read_count_does_not_depend_on_target_count():
    X, _, _ = make_data()
    read_counts = []

    def record_read(block):
        read_counts[-1] += 1
        return block

    for target_count in (10, 100):
        Y = np.random.default_rng(0).normal(size=(len(X), target_count))
        lazy = da.from_array(X, 100).map_blocks(record_read, meta=X[:0])
        read_counts.append(0)
        summarize(LeastSquares().fit(X, Y), lazy, Y, robust=True)
    assert read_counts[0] == read_counts[1]


@pytest.mark.parametrize("target_count", [1, 10])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, lambda X: da.from_array(X, 70)])
def test_robust_error_is_nan_if_it_depends_on_a_row_of_leverage_one(convert, target_count):
    X, y, weights = make_data()
    X = np.c_[X, np.arange(len(X)) == weights.argmax()]
    Y = np.outer(y, 1 + np.arange(target_count))
    actual = fit_and_summarize(convert(X), Y, weights, robust=True).loc[0]
    assert actual.determined.all()
    assert actual.loc["x4", COLUMNS[1:]].isna().all()
    assert_allclose(
        actual[COLUMNS][:-1], summarize_with_statsmodels(X, y, weights, True)[:-1], rtol=1e-8
    )
    assert fit_and_summarize(convert(X), Y, weights).standard_error.notna().all()


def test_singleton_level_has_no_robust_error_after_an_inexact_fit():
    X, y = pd.DataFrame({"c": pd.Categorical([*"aaaabbbbc"])}), [1, 4, 2, 5, 7, 3, 8, 6, 0.5]
    model = LeastSquares(fit_intercept=False).fit(X, y)
    model.coef_[2] += 0.5
    assert summarize(model, X, y, robust=True).p_value.isna().tolist() == [False, False, True]
