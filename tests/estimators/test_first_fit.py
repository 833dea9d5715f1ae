"""A fit whose kernels are not cached runs in NumPy, while another process compiles them."""

import importlib
import os
import subprocess
import sys
import time
from pathlib import Path

import filelock
import numpy as np
import pandas as pd
import psutil
import pytest
from scipy import sparse
from sklearn.model_selection import KFold

from gdperf import GradientDescent, LeastSquares, LeastSquaresCV, StochasticGradientDescent
from gdperf.backends.compilation import deferral, directory, jobs
from gdperf.backends.compilation.jobs import CompilationJob, JobFiles, submit_job
from gdperf.backends.dense.numba_backend import NumbaBackend
from gdperf.backends.kernels import kernel

FIRST_FIT_SCRIPT = """
import os, sys
import numpy as np, psutil
from gdperf import LeastSquares
X = np.random.default_rng(0).random((10_000, 3))
models = [LeastSquares().fit(X, 2 * X[:, 0] + 1) for _ in range(3)]
assert all(np.allclose(model.coef_, [2, 0, 0], rtol=0, atol=1e-9) for model in models)
assert {model.solver_ for model in models} == {"cholesky (numpy)"}
assert "numba" not in sys.modules
print(*(child.pid for child in psutil.Process().children()))
"""
KERNEL_MODULE = """
from gdperf.backends.kernels import kernel
@kernel
def read_start(view):
    return view.start
"""
JOB = CompilationJob("example", "builtins:print", None)


def double(x):
    return 2 * x


def wait_until(condition, timeout=300):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {timeout} s"
        time.sleep(0.05)


def make_data(m=8_000, n=4):
    rng = np.random.default_rng(0)
    X = rng.normal(5, 2, (m, n))
    return X, X @ np.arange(1, n + 1) + rng.normal(size=m)


@pytest.fixture(autouse=True)
def state_directory(tmp_path, monkeypatch):
    """Allow deferral, as in a new installation."""
    monkeypatch.delenv(deferral.WAIT_VARIABLE)
    monkeypatch.setattr(deferral, "_fallback_seconds", 0.0)
    monkeypatch.setattr(jobs, "find_state_directory", lambda: tmp_path)
    return tmp_path


@pytest.fixture
def launched_jobs(monkeypatch):
    """Record the jobs instead of starting their processes."""
    launched = []
    monkeypatch.setattr(jobs, "_start_process", lambda job, _: launched.append(job))
    return launched


@pytest.fixture
def late_cache_miss(state_directory, launched_jobs, monkeypatch):
    """Report the usual kernels as compiled, and the Gram kernel as missing."""
    JobFiles.from_name(state_directory, "float64").done.touch()
    compute_gram = NumbaBackend.compute_gram

    def compute_uncached_gram(*arguments):
        deferral.report_cache_miss(lambda: JOB)
        return compute_gram(*arguments)

    monkeypatch.setattr(NumbaBackend, "compute_gram", compute_uncached_gram)


def test_new_process_exits_silently_before_its_one_compiler_ends(tmp_path):
    command = [sys.executable, "-X", "dev", "-c", FIRST_FIT_SCRIPT]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    compilers = [psutil.Process(int(pid)) for pid in result.stdout.split()]
    statuses = [compiler.status() for compiler in compilers]
    for compiler in compilers:
        compiler.kill()
    assert (result.returncode, result.stderr) == (0, "")
    assert len(compilers) == 1
    assert psutil.STATUS_ZOMBIE not in statuses


def test_fit_uses_kernels_once_the_compiler_has_ended(state_directory):
    X, y = make_data()
    earlier_children = set(psutil.Process().children())
    first = LeastSquares().fit(X, y)
    wait_until(lambda: set(psutil.Process().children()) <= earlier_children)  # includes zombies
    later = LeastSquares().fit(X, y)
    assert (first.solver_, later.solver_) == ("cholesky (numpy)", "cholesky (numba)")
    np.testing.assert_allclose(first.coef_, later.coef_, rtol=1e-9)


def test_missing_signature_is_compiled_by_another_process(tmp_path, monkeypatch):
    (tmp_path / "example_kernel.py").write_text(KERNEL_MODULE, encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    read_start = importlib.import_module("example_kernel").read_start
    monkeypatch.setitem(sys.modules, "example_kernel", sys.modules.pop("example_kernel"))
    X, y = make_data()
    view = NumbaBackend(X, y[None], None, 0.0)._views.full_view._replace(start=7)

    def fit():
        return "numpy" if deferral.is_deferred("float64") else read_start(view)

    JobFiles.from_name(tmp_path, "float64").done.touch()
    assert deferral.run_without_waiting(fit) == "numpy"
    wait_until(lambda: any(tmp_path.glob("read_start.*.done")))
    assert deferral.run_without_waiting(fit) == 7
    assert read_start.stats.cache_hits


@pytest.mark.parametrize(
    ("data_format", "convert"),
    [
        ("float64", np.asfortranarray),
        ("float32", lambda X: X.astype(np.float32)),
        ("sparse", lambda X: sparse.csr_array(X * (X > 7))),
        ("categories", lambda X: pd.DataFrame(X).assign(c=pd.Categorical(np.arange(len(X)) % 5))),
    ],
)
@pytest.mark.parametrize("model", [LeastSquares(), StochasticGradientDescent(random_state=0)])
def test_numpy_gives_the_compiled_answer(model, data_format, convert, launched_jobs, monkeypatch):
    X, y = make_data()
    coef = model.fit(convert(X), y).coef_
    assert "numba" not in model.solver_
    assert [job.name for job in launched_jobs] == [data_format]
    monkeypatch.setenv(deferral.WAIT_VARIABLE, "1")
    assert "numba" in model.fit(convert(X), y).solver_
    np.testing.assert_allclose(coef, model.coef_, rtol=0, atol=1e-9 * np.linalg.norm(coef))


def test_named_backend_never_defers(late_cache_miss, launched_jobs):
    assert "numba" in GradientDescent(backend="numba").fit(*make_data()).solver_
    assert not launched_jobs


def test_repeated_fit_reports_each_epoch_once_and_draws_one_seed(late_cache_miss, launched_jobs):
    def fit_with(backend):
        epochs, random_state = [], np.random.RandomState(0)
        model = StochasticGradientDescent(
            backend=backend, random_state=random_state, callback=lambda e, *_: epochs.append(e)
        ).fit(*make_data())
        return model.solver_, epochs, model.loss_curve_.tolist(), random_state.randint(10**9)

    assert fit_with("auto") == fit_with("numpy")
    assert launched_jobs == [JOB]


def test_repeated_fit_reads_an_iterator_of_folds_once(late_cache_miss):
    X, y = make_data()
    model = LeastSquaresCV(cv=KFold(3).split(X)).fit(X, y)
    assert "numpy" in model.solver_
    np.testing.assert_allclose(model.cv_rmse_, LeastSquaresCV(cv=3).fit(X, y).cv_rmse_)


def test_repeated_batch_is_added_once(late_cache_miss):
    X, y = make_data(m=16_000)
    model = LeastSquares().partial_fit(X[:8_000], y[:8_000]).partial_fit(X[8_000:], y[8_000:])
    assert "numpy" in model.solver_
    np.testing.assert_allclose(model.coef_, LeastSquares().fit(X, y).coef_, rtol=1e-9)


def test_job_is_not_launched_while_it_starts_or_runs(state_directory, launched_jobs):
    files = JobFiles.from_name(state_directory, JOB.name)
    assert submit_job(JOB)
    assert submit_job(JOB)
    os.utime(files.launches, (0, 0))
    with filelock.FileLock(files.lock):
        assert submit_job(JOB)
    assert launched_jobs == [JOB]


def test_killed_job_is_launched_three_times(state_directory, launched_jobs):
    results = []
    for _ in range(4):
        results.append(submit_job(JOB))
        os.utime(JobFiles.from_name(state_directory, JOB.name).launches, (0, 0))
    assert results == [True, True, True, False]
    assert len(launched_jobs) == 3


@pytest.mark.parametrize(
    ("name", "value"),
    [("frozen", True), ("executable", ""), ("executable", "/usr/bin/uwsgi"), ("executable", None)],
)
def test_application_executable_is_never_launched(name, value, launched_jobs, monkeypatch):
    monkeypatch.setattr(sys, name, value, raising=False)
    assert not submit_job(JOB)
    assert not launched_jobs


def test_missing_executable_is_not_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    assert not submit_job(JOB)


def test_process_without_cache_compiles_only_after_long_fallback(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    monkeypatch.setattr(jobs, "find_state_directory", lambda: None)
    compiled = kernel(double)

    def fit():
        return "numpy" if deferral.is_deferred("float64") else compiled(3)

    assert deferral.run_without_waiting(fit) == "numpy"
    assert deferral._fallback_seconds > 0
    monkeypatch.setattr(deferral, "_fallback_seconds", deferral._MAX_FALLBACK_SECONDS)
    assert deferral.run_without_waiting(fit) == 6


def test_state_directory_skips_unwritable_candidates(tmp_path, monkeypatch):
    regular_file = tmp_path / "file"  # not even root can create a directory in it
    regular_file.touch()
    directory.hash_kernel_sources()  # cached, before the kernels' path is replaced
    monkeypatch.setattr(directory, "_KERNEL_DIRECTORY", regular_file)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(regular_file))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert Path(directory.find_state_directory()).parent == tmp_path
    monkeypatch.setenv("XDG_CACHE_HOME", str(regular_file))
    assert directory.find_state_directory() is None
