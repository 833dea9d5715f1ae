"""The process in which an isolated solver runs. `isolation.py` is its client."""

import os
import pickle
import signal
import warnings
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gdperf.arrays import Array
from gdperf.backends.compilation.deferral import require_compiled_kernels
from gdperf.errors import InputError, TooLargeError
from gdperf.solvers.solution import MethodHistory
from gdperf.study.goals import Goal
from gdperf.study.harness import timing
from gdperf.study.harness.cutoff import FitClock, FitInterrupt
from gdperf.study.harness.idle_threads import wait_for_idle_threads
from gdperf.study.harness.solver_factory import (
    make_solver_factory,
    make_user_factory,
    prepare_timed_fit,
)
from gdperf.study.harness.user_functions import FunctionModelFactory, validate_solver_type
from gdperf.study.harness.warmup import StorageKind, compile_kernels
from gdperf.study.solver_specs import snippets
from gdperf.study.solver_specs.snippets import Model, ModelFactory, SnippetSettings

# The attributes that validators read. They are converted, so that no user code is unpickled.
_ATTRIBUTE_CONVERTERS: dict[str, Callable[[Any], object]] = {
    "coef_": partial(np.array, dtype=float),
    "intercept_": partial(np.array, dtype=float),
    "solver_": str,
    "_method_history": lambda history: MethodHistory(str(history.method)),
    "n_iter_": int,
    "converged_": bool,
}


class RequestHandler:
    """Holds one problem and one solver at a time. Each method handles one type of request."""

    create_model: ModelFactory
    model: Model
    data: tuple[Any, Any] = (None, None)

    def __init__(self, clock: FitClock) -> None:
        self._clock = clock

    def warm_up_kernels(self, storage: StorageKind | None) -> int:
        """Compile the kernels for `storage`, and return this process's PID."""
        require_compiled_kernels()  # a user's solver may call gdperf too
        if storage:
            compile_kernels(storage)
        return os.getpid()

    def get_load_error(self, name: str) -> str:
        try:
            validate_solver_type(name, snippets.load_user_solver(name))
        except InputError as error:
            return str(error)
        return ""

    def set_data(self, X: Any, y: Array | None) -> None:
        self.data, self.model = (X, y), None

    def set_solver(self, solver: str | bytes, goal: Goal, overrides: SnippetSettings) -> None:
        """Select the solver by its name, or from the pickle of a user's object."""
        if isinstance(solver, str):
            self.create_model = make_solver_factory(solver, goal, overrides)
        else:
            self.create_model = make_user_factory(pickle.loads(solver), goal, overrides)

    def compile_solver(self) -> None:
        """Compile the solver for the current data, if it is a Numba function."""
        if isinstance(self.create_model, FunctionModelFactory):
            self.create_model().compile_function(*self.data)

    def run_round(
        self, budget: timing.TimingBudget, is_first: bool, has_cutoff: bool
    ) -> timing.RoundResult | None:
        """Time a round. Return None if the client stopped it at its cutoff."""

        def prepare_call() -> timing.TimedCall:  # a solver may overwrite its input
            return prepare_timed_fit(self.create_model, *deepcopy(self.data))

        self.model = None
        clock = self._clock if has_cutoff else None
        try:
            result = timing.time_round(prepare_call, budget, is_first, clock)
        except FitInterrupt:
            return None
        self.model = result.output
        attributes = {}
        for name, convert in _ATTRIBUTE_CONVERTERS.items():
            with suppress(AttributeError, TypeError, ValueError):
                attributes[name] = convert(getattr(self.model, name))
        return result._replace(output=attributes)

    def predict_targets(self, X: Any | None) -> Array:
        """Predict for X, or for the training rows if X is None."""
        return np.array(self.model.predict(deepcopy(self.data[0]) if X is None else X), float)

    def apply_function(self, function: bytes) -> object:
        return pickle.loads(function)(self.create_model(), *deepcopy(self.data))


def serve_requests() -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    os.dup2(null_descriptor, 0)
    if hasattr(os, "register_at_fork"):  # a solver's children must not keep the pipes open
        for pipe in (requests, replies):
            os.register_at_fork(after_in_child=partial(os.dup2, null_descriptor, pipe.fileno()))
    os.dup2(2, 1)  # a solver's prints must not corrupt the replies or the JSON output
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the run handles Ctrl-C
    warnings.simplefilter("ignore")
    with suppress(OSError):  # make Linux's OOM killer select this process, not the run
        Path("/proc/self/oom_score_adj").write_bytes(b"1000")

    def send_message(message: object) -> None:
        pickle.dump(message, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()

    handler = RequestHandler(FitClock(send_message))
    with suppress(EOFError):
        while True:
            method, arguments = pickle.load(requests)
            result = failure = None
            try:
                result = getattr(handler, method)(*arguments)
            except BaseException as error:  # SystemExit among them
                failure = timing.classify_exception(error)
                if isinstance(error, MemoryError) and not isinstance(error, TooLargeError):
                    failure = ("failed", "it ran out of memory")
            if method in ("run_round", "predict_targets", "apply_function"):
                wait_for_idle_threads()
            del arguments
            send_message((result, failure))


if __name__ == "__main__":
    serve_requests()
