"""`gdperf fit`: fit a table, print the coefficients, write predictions."""

import argparse
import atexit
import gc
import math
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from gdperf.cli.progress import StatusLine
from gdperf.cli.table_options import (
    add_table_options,
    build_table_options,
    parse_line_numbers,
    parse_separator,
)
from gdperf.errors import InputError
from gdperf.study.harness.idle_threads import OPENBLAS_SPIN_SETTING
from gdperf.tables.options import TableOptions
lazy from gdperf.cli.fit_output import print_fit
lazy from gdperf.study.harness.solver_factory import make_estimator
lazy from gdperf.tables.model import TableModel, fit_cells
lazy from gdperf.tables.prediction import PredictionReport, predict_file
lazy from gdperf.tables.readers.dispatch import read_cells
lazy from gdperf.tables.solver_adapters import Solver, fit_default, fit_estimator
lazy from gdperf.tables.writing import check_output

_DEFAULT_SOLVER = "LeastSquares"
_CONNECT_TIMEOUT_SECONDS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", type=Path, metavar="FILE", help="CSV, TSV, xlsx, Parquet, or a Parquet directory"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_table_options(parser)

    add = parser.add_argument_group("the fit").add_argument
    add("--solver", default=_DEFAULT_SOLVER, metavar="NAME", help="(default: %(default)s)")
    add(
        "--alpha", type=_parse_alpha, default=0.0, help="the ridge penalty, or auto (default: none)"
    )
    add("--errors", action="store_true", help="print standard errors, p-values and 95%% intervals")
    add("--robust", action="store_true", help="as --errors, for heteroscedastic noise (HC1)")
    add("--log-target", action="store_true", help="fit the logarithm of the target")
    add("--scheduler", metavar="ADDRESS", help="fit a directory on this dask.distributed cluster")

    add = parser.add_argument_group("predictions").add_argument
    add("--predict", type=Path, metavar="TEST", help="a table to predict, or to score")
    add("--output", type=Path, metavar="FILE", help="the .csv, .tsv or .parquet file to write")
    add("--predict-sheet", metavar="NAME", help="as --sheet, for TEST")
    add_lines = partial(add, type=parse_line_numbers, action="extend", metavar="N,M")
    add_lines("--predict-skip-lines", help="as --skip-lines, for TEST")
    add("--predict-encoding", metavar="ENCODING", help="overrides --encoding for TEST")
    add("--predict-separator", type=parse_separator, metavar="SEP", help="overrides --separator")
    add("--predict-decimal", choices=(".", ","), metavar="MARK", help="overrides --decimal")
    add("--predict-date-format", metavar="FORMAT", help="overrides --date-format")


def run_command(arguments: argparse.Namespace) -> int:
    with StatusLine(f"Reading {arguments.file}") as status_line:
        model, predictions = _fit_and_predict(arguments, status_line)
    print_fit(arguments, model, predictions)
    return 0


def _fit_and_predict(
    arguments: argparse.Namespace, status_line: StatusLine
) -> tuple[TableModel, PredictionReport | None]:
    options = replace(build_table_options(arguments), id_required=not arguments.predict)
    path, is_directory = arguments.file, arguments.file.is_dir()
    with _reduce_import_overhead(), ThreadPoolExecutor(1) as pool:
        _validate_arguments(arguments)

        # The reader releases the GIL, so SciPy and the solver are imported concurrently.
        future = None if is_directory else pool.submit(read_cells, path, options)

        solver = _build_solver(arguments)
        _ = print_fit, fit_cells, predict_file  # resolves their lazy imports
    if future:
        cells = future.result()
        status_line.text = f"Fitting {len(cells):,} rows"
        model = fit_cells(solver, cells, options, arguments.log_target)
    else:
        model = _fit_directory(solver, options, arguments, status_line)
    predictions = None
    if arguments.predict:
        status_line.text = f"Predicting {arguments.predict}"
        skipped = tuple(arguments.predict_skip_lines or ())
        options = replace(
            options,
            sheet=arguments.predict_sheet,
            skip_lines=skipped,
            encoding=arguments.predict_encoding or options.encoding,
            separator=arguments.predict_separator or options.separator,
            decimal=arguments.predict_decimal or options.decimal,
            date_format=arguments.predict_date_format or options.date_format,
        )
        predictions = predict_file(model, arguments.predict, options, arguments.output)
    return model, predictions


def _fit_directory(
    solver: Solver, options: TableOptions, arguments: argparse.Namespace, status_line: StatusLine
) -> TableModel:
    """Fit on the cluster that --scheduler names, or on this machine's threads."""
    try:
        from distributed import Client

        from gdperf.cli.dask_progress import track_cluster_passes, track_local_passes
        from gdperf.tables.parquet_directory import fit_directory
    except ImportError:
        raise InputError("a directory is read with Dask: install the extra `dask`") from None
    with ExitStack() as stack:
        if address := arguments.scheduler:
            try:
                client = stack.enter_context(Client(address, timeout=_CONNECT_TIMEOUT_SECONDS))
            except (OSError, ValueError) as error:
                raise InputError(f"--scheduler {address}: {error}") from None
            stack.enter_context(track_cluster_passes(status_line, client))
        else:
            stack.enter_context(track_local_passes(status_line))
        return fit_directory(solver, arguments.file, options, arguments.log_target)


@contextmanager
def _reduce_import_overhead() -> Iterator[None]:
    """Keep garbage collection and idle BLAS threads from competing with the parser for cores.

    BLAS threads spin for 0.1 s after each library loads. Imports allocate many objects but no
    garbage, and nothing needs collecting at exit.
    """
    if "numpy" not in sys.modules:
        os.environ.setdefault(*OPENBLAS_SPIN_SETTING)
    atexit.register(gc.freeze)
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _build_solver(arguments: argparse.Namespace) -> Solver:
    if arguments.solver == _DEFAULT_SOLVER:
        errors = arguments.errors or arguments.robust
        return partial(fit_default, alpha=arguments.alpha, errors=errors, robust=arguments.robust)
    estimator = make_estimator(arguments.solver, arguments.alpha)
    return partial(fit_estimator, estimator=estimator, alpha=arguments.alpha)


def _parse_alpha(text: str) -> float | None:
    """Return None for "auto"."""
    try:
        return None if text.lower() == "auto" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a number or auto, got {text!r}") from None


def _validate_arguments(arguments: argparse.Namespace) -> None:
    alpha, errors = arguments.alpha, arguments.errors or arguments.robust
    if alpha is not None and not 0 <= alpha < math.inf:
        raise InputError(f"--alpha must be a finite number, 0 or more, not {alpha}")
    if (errors or alpha is None) and arguments.solver != _DEFAULT_SOLVER:
        raise InputError("--alpha auto and --errors need the default solver; omit --solver")
    if errors and alpha != 0:
        raise InputError(
            "--errors needs a fit without --alpha: a ridge penalty biases each coefficient toward "
            "zero by an unknown amount, which standard errors do not include"
        )
    if arguments.scheduler and not arguments.file.is_dir():
        raise InputError(f"--scheduler requires a Parquet directory, got {arguments.file}")
    if arguments.predict and not arguments.predict.is_file():
        raise InputError(f"--predict {arguments.predict}: there is no such file")
    if arguments.output:
        if not arguments.predict:
            raise InputError("--output FILE needs --predict TEST, the table to predict")

        # A directory is read through its symbolic links, so their targets are inputs too.
        links = filter(Path.is_symlink, arguments.file.rglob("*", recurse_symlinks=True))
        check_output(arguments.output, [arguments.file, arguments.predict, *links])
