"""The textbook solvers, against SciPy's SVD solver and against constructed solutions."""

import ast
import inspect
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
from scipy.optimize import approx_fprime

from gdperf import sweep, textbook
from gdperf.study.datasets.synthetic import make_problem

DESCENTS = [textbook.run_gradient_descent, textbook.run_gradient_descent_numba]
SOLVERS = [
    textbook.solve_by_inverse,
    textbook.solve_by_inverse_numba,
    textbook.solve_by_cholesky,
    textbook.solve_by_cholesky_numba,
    *DESCENTS,
]


def make_data(m=60, n=4):
    rng = np.random.default_rng(0)
    return rng.standard_normal((m, n)) + 0.5, rng.standard_normal(m)


@pytest.mark.parametrize("solve", SOLVERS)
@pytest.mark.parametrize(("n", "scale"), [(1, 1), (7, 1), (7, 1e-9), (7, 1e9)])
def test_solver_matches_svd_and_preserves_its_input(solve, n, scale):
    X, y = make_data(n=n)
    X *= scale
    original_X, original_y = X.copy(), y.copy()
    np.testing.assert_allclose(solve(X, y), scipy.linalg.lstsq(X, y)[0], rtol=1e-6)
    np.testing.assert_array_equal(X, original_X)
    np.testing.assert_array_equal(y, original_y)


@pytest.mark.parametrize("solve", SOLVERS)
def test_solver_reaches_six_digits_at_the_documented_condition_number(solve):
    problem = make_problem(200, 10, condition=20)
    error = np.linalg.norm(solve(problem.X, problem.y) - problem.coef)
    assert error < 1e-6 * np.linalg.norm(problem.coef)


@pytest.mark.parametrize("solve", SOLVERS)
def test_zero_target_gives_zero_coefficients(solve):
    X, y = make_data()
    np.testing.assert_array_equal(solve(X, 0 * y), 0)


@pytest.mark.parametrize("solve", SOLVERS)
def test_mismatched_lengths_are_rejected(solve):
    X, y = make_data()
    with pytest.raises(ValueError, match=r"shape|size"):
        solve(X, y[:-1])


def test_descent_rejects_a_column_vector_target():
    X, y = make_data()
    with pytest.raises(ValueError, match=r"y must have shape \(m,\)"):
        textbook.run_gradient_descent(X, y[:, None])


@pytest.mark.parametrize("compute", [textbook.compute_gradient, textbook.compute_gradient_numba])
def test_gradient_matches_finite_differences(compute):
    (X, y), w = make_data(), np.arange(4.0)
    expected = approx_fprime(w, lambda w: np.mean((X @ w - y) ** 2))
    np.testing.assert_allclose(compute(X, y, w), expected, rtol=1e-5)
    with pytest.raises(ValueError, match=r"w must|size"):
        compute(X, y, w[:-1])


@pytest.mark.parametrize("correlation", [-0.95, 0, 0.95])
def test_learning_rate_is_near_the_inverse_of_the_largest_eigenvalue(correlation):
    X = np.linalg.cholesky([[1, correlation], [correlation, 1]]).T  # so that H = XᵀX
    rate = textbook.estimate_learning_rate(X, textbook.compute_gradient)
    assert rate == pytest.approx(1 / (1 + abs(correlation)), rel=0.01)


@pytest.mark.parametrize("descend", DESCENTS)
def test_descent_follows_the_closed_form_and_warns_at_max_epochs(descend):
    X, y = make_data()
    with pytest.warns(RuntimeWarning, match="rate=0.01 and max_epochs=5"):
        w = descend(X, y, rate=0.01, max_epochs=5)
    contraction = np.linalg.matrix_power(np.eye(4) - 0.01 * 2 / len(y) * X.T @ X, 5)
    np.testing.assert_allclose(w, (np.eye(4) - contraction) @ scipy.linalg.lstsq(X, y)[0])


@pytest.mark.filterwarnings("ignore:overflow", "ignore:invalid value")
@pytest.mark.parametrize("descend", DESCENTS)
def test_diverging_descent_warns(descend):
    with pytest.warns(RuntimeWarning, match="did not converge with rate=100"):
        descend(*make_data(), rate=100.0, max_epochs=500)


def test_module_imports_nothing_from_gdperf():
    nodes = ast.walk(ast.parse(inspect.getsource(textbook)))
    imports = [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    assert imports
    assert not [line for line in imports if "gdperf" in line or line.startswith("from .")]


def test_edited_copy_is_benchmarked_by_its_module_and_name(tmp_path, monkeypatch):
    source = inspect.getsource(textbook).replace("TOLERANCE = 1e-10", "TOLERANCE = 1e-3")
    monkeypatch.chdir(tmp_path)
    Path("my_textbook.py").write_text(source, encoding="utf-8")
    solvers = ["my_textbook:run_gradient_descent", textbook.run_gradient_descent]
    edited, original = sweep(solvers, features=3, rows=100, condition=2).measurements
    assert (edited.status, original.status) == ("wrong", "right")
    assert 2 < edited.digits < 4
