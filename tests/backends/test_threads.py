import importlib
import multiprocessing
import os
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import gdperf
from gdperf import LeastSquares, NormalEquation
from gdperf.backends import threads
from gdperf.backends.column_scaling import ColumnScaling
from gdperf.backends.dense import numba_backend
from gdperf.backends.imports import get_imported_module
from gdperf.backends.threads import get_thread_limit
from gdperf.study.datasets.synthetic import make_problem

PROBLEM = make_problem(12_000, 200)


def fit_coefficients(problem=PROBLEM):
    return LeastSquares().fit(problem.X, problem.y).coef_


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, env=os.environ | environment, text=True).strip()


def test_concurrent_fits_are_bitwise_identical():
    expected = fit_coefficients()
    with ThreadPoolExecutor(4) as pool:
        assert all(
            np.array_equal(coef, expected) for coef in pool.map(fit_coefficients, [PROBLEM] * 8)
        )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires os.fork")
def test_fit_works_in_child_forked_after_fit():
    before = fit_coefficients()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(fit_coefficients).get(60), before)


def test_fit_works_in_joblib_workers():
    models = joblib.Parallel(2)(
        joblib.delayed(LeastSquares().fit)(PROBLEM.X, PROBLEM.y) for _ in "ab"
    )
    assert all(np.allclose(model.coef_, PROBLEM.coef, rtol=1e-9) for model in models)


def test_thread_limits_are_respected_and_unchanged():
    with threadpool_limits(1):
        before = threadpool_info()
        fit_coefficients()
        assert (get_thread_limit(), threadpool_info()) == (1, before)


def test_fit_starts_no_threading_layer_and_skips_slow_imports():
    code = """
import sys, numba, numpy as np, gdperf
gdperf.LeastSquares().fit(np.random.rand(50_000, 20), np.ones(50_000))
try:
    print(numba.threading_layer())
except ValueError:
    print(sorted({"matplotlib", "pytest", "dask"} & set(sys.modules)))
"""
    assert run_python(code, NUMBA_THREADING_LAYER="workqueue") == "[]"


def test_fit_is_correct_without_avx512(tmp_path):
    code = """
from gdperf import GradientDescent, LeastSquares
from gdperf.backends.kernels.vectors import WIDE_LANES
from gdperf.study.datasets.synthetic import make_problem
p = make_problem(10_003, 301)
models = GradientDescent(precompute=False), LeastSquares()
errors = [abs(model.fit(p.X.copy(order), p.y).coef_ - p.coef) for model in models for order in "CF"]
print(WIDE_LANES, max(map(max, errors)) < 1e-7)
"""
    assert run_python(code, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path)) == "4 True"


def test_fit_works_with_jit_disabled():
    code = """
import numpy as np, pandas as pd, pytest, gdperf
from scipy import sparse
X = np.random.default_rng(0).standard_normal((9_000, 3))
y = X @ [1, 2, 3]
frame = pd.DataFrame(X).assign(level=pd.Categorical(np.arange(len(X)) % 5)).rename(columns=str)
for name in "LeastSquares", "NormalEquation", "GradientDescent", "StochasticGradientDescent":
    for data in X, sparse.csr_array(X), frame:
        model = getattr(gdperf, name)().fit(data, y)
        assert model.score(data, y) > 0.99 and "numba" not in model.solver_
with pytest.raises(gdperf.errors.InputError, match="NUMBA_DISABLE_JIT"):
    gdperf.NormalEquation(backend="numba").fit(X, y)
print("fitted")
"""
    assert run_python(code, NUMBA_DISABLE_JIT="1") == "fitted"


def test_fit_works_after_main_thread_exits():
    code = """
import threading
from gdperf import LeastSquares
from gdperf.study.datasets.synthetic import make_problem
p = make_problem(12_000, 200)
def fit_late():
    threading.main_thread().join()
    print(abs(LeastSquares().fit(p.X, p.y).coef_ - p.coef).max() < 1e-7)
threading.Thread(target=fit_late).start()
"""
    assert run_python(code) == "True"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="requires os.sched_setaffinity")
def test_thread_limit_follows_affinity_changes():
    get_thread_limit()
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert get_thread_limit() == 1
    finally:
        os.sched_setaffinity(0, cores)


def test_thread_limit_respects_cpu_quota(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)
    monkeypatch.setattr(threads, "_count_usable_cores", threads._count_usable_cores.__wrapped__)
    assert get_thread_limit() == 1


@pytest.mark.parametrize("in_main_thread", [True, False])
def test_interrupt_in_any_thread_cancels_pending_tasks(in_main_thread):
    barrier, started, finished = threading.Barrier(2, timeout=60), [], []

    def run_task(task):
        started.append(task)
        if task < 2:
            barrier.wait()
            if (threading.current_thread() is threading.main_thread()) == in_main_thread:
                raise KeyboardInterrupt
        time.sleep(0.01)
        finished.append(task)

    with pytest.raises(KeyboardInterrupt):
        threads.map_in_threads(run_task, range(1000), 2)
    assert len(finished) + 1 == len(started) < 500


@pytest.mark.parametrize("n", [3, 500, 6_000, 12_000])
def test_operations_per_kernel_call_are_bounded(monkeypatch, n):
    operations = []

    def count_operations(view, shift, scale, stripe, stripe_count, out):
        operations.append((view.stop - view.start) * n * (n + 40) // stripe_count)

    for kernel in ("add_gram", "add_panel_gram"):
        monkeypatch.setattr(numba_backend, kernel, count_operations)
    m = 40_000 if n > 500 else 10**9 // n
    X, Y = np.broadcast_to(np.zeros(n), (m, n)), np.broadcast_to(0.0, (1, m))
    backend = numba_backend.NumbaBackend(X, Y, None, 0.0)
    backend.max_threads = 1
    backend.compute_gram(ColumnScaling(np.zeros(n + 2), np.ones(n + 2)))
    assert sum(operations) == pytest.approx(m * n * (n + 40))
    assert max(operations) < 3e10  # one second on a slow core


@pytest.mark.parametrize("method", ["solve", "inverse"])
def test_a_fit_does_not_replace_the_warning_filters(method, monkeypatch):
    """`catch_warnings` swaps process-wide state, so concurrent fits would corrupt it."""
    X = np.random.default_rng(0).normal(size=(50, 4))
    X[:, 1] = X[:, 0] + 1e-8 * X[:, 1]
    NormalEquation(method).fit(X, X[:, 2])  # imports may use it
    with monkeypatch.context() as patch:
        patch.delattr(warnings.catch_warnings, "__enter__")
        model = NormalEquation(method).fit(X, X[:, 2])
    assert model.coef_[2] == pytest.approx(1)


def test_a_module_is_not_used_while_another_thread_imports_it(tmp_path, monkeypatch):
    (tmp_path / "slow_module.py").write_text("import time\ntime.sleep(0.2)\nis_complete = True\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert get_imported_module("slow_module") is None
    importer = threading.Thread(target=importlib.import_module, args=["slow_module"])
    importer.start()
    while importer.is_alive() and "slow_module" not in sys.modules:
        time.sleep(0.001)
    try:
        assert get_imported_module("slow_module").is_complete
    finally:
        importer.join()
        del sys.modules["slow_module"]


def test_no_fit_reads_sys_modules_directly():
    package = Path(gdperf.__file__).parent
    directories = ["backends", "estimators", "fitting", "inputs", "solvers"]
    paths = [path for name in directories for path in (package / name).rglob("*.py")]
    readers = [path.name for path in paths if "sys.modules" in path.read_text("utf-8")]
    assert readers == ["imports.py", "migrations.py"]  # the latter registers modules, on import
