"""Every name that a run saves has a `SolverSpec`, and its code is timed as it is printed."""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LinearRegression

from gdperf.study.datasets.synthetic import make_problem
from gdperf.study.goals import COEFFICIENTS
from gdperf.study.harness.benchmark_context import BenchmarkContext
from gdperf.study.harness.options import StudyOptions, add_study_options, read_explicit_options
from gdperf.study.harness.solver_factory import SolverUnavailableError, make_solver_factory
from gdperf.study.harness.timing import SINGLE_CALL_BUDGET
from gdperf.study.harness.worker_pool import WorkerPool
from gdperf.study.results.measurement import WHOLE_CASE
from gdperf.study.results.storage import open_run
from gdperf.study.solver_specs.registry import SOLVER_SPECS, SolverSpec, get_solver_spec
from gdperf.study.solver_specs.snippets import FunctionSnippet

FUNCTION_SOLVERS = [
    name for name, spec in SOLVER_SPECS.items() if isinstance(spec.code, FunctionSnippet)
]


def test_only_accepts_every_name_in_the_reference_run():
    run = open_run(None, Path(__file__).parents[3] / "results")
    names = sorted({measurement.solver for measurement in run.measurements} - {WHOLE_CASE})
    parser = argparse.ArgumentParser()
    add_study_options(parser.add_argument)
    assert read_explicit_options(parser.parse_args(["--only", ",".join(names)])) == {"only": names}


def test_only_also_selects_the_companion_solver():
    options = StudyOptions(only=["Polars"])
    study = BenchmarkContext(options, SINGLE_CALL_BUDGET, WorkerPool([], 1))
    assert [*filter(study.is_selected, SOLVER_SPECS)] == ["array", "Polars"]


def test_user_solver_has_a_spec_with_code():
    spec = get_solver_spec("sklearn.linear_model:LinearRegression")
    assert isinstance(spec.code.make_factory(COEFFICIENTS, {})(), LinearRegression)


@pytest.mark.parametrize("name", FUNCTION_SOLVERS)
def test_printed_function_gives_the_timed_solution(name):
    problem, goal = make_problem(200, 5), COEFFICIENTS
    X, y = problem.X, problem.y
    if name.startswith("dual"):
        X, y = X.T, y[:5]
    elif name == "sparse one-liner":
        X = sparse.csr_array(X)
    elif name in ("pyfixest", "tabmat"):
        X = pd.DataFrame(X).add_prefix("x").assign(level=pd.Categorical(np.arange(200) % 3))
    try:
        create_model = make_solver_factory(name, goal)
    except (SolverUnavailableError, ImportError) as error:  # an optional baseline
        pytest.skip(str(error))
    namespace = {"X": X, "y": y}
    exec(get_solver_spec(name).render_code(goal), namespace)
    np.testing.assert_allclose(namespace["coef"], create_model().fit(X, y).coef_, rtol=1e-12)


def test_lazy_imports_are_resolved_before_the_fit(tmp_path, monkeypatch):
    (tmp_path / "lazy_baseline.py").write_text(
        "lazy import lazy_dependency\n"
        "def fit(X, y):\n    coef = lazy_dependency.COEF\n    return coef, 0.0\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    code = FunctionSnippet(__import__("lazy_baseline").fit)
    monkeypatch.setitem(SOLVER_SPECS, "lazy", SolverSpec("lazy", "lazy", "", code=code))
    with pytest.raises(SolverUnavailableError, match="not installed"):
        make_solver_factory("lazy", COEFFICIENTS)

    (tmp_path / "lazy_dependency.py").write_text("COEF = 1.0\n")
    monkeypatch.syspath_prepend(tmp_path)  # invalidates the import caches
    make_solver_factory("lazy", COEFFICIENTS)
    assert "lazy_dependency" in sys.modules
