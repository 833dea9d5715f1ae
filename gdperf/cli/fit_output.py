"""The output of `gdperf fit`, as text or as JSON."""

import argparse
import math
from collections.abc import Iterator
from dataclasses import asdict

from gdperf.cli.terminal import print_json, print_lines, print_table
from gdperf.tables.ingestion_report import format_counts
from gdperf.tables.model import TableModel
from gdperf.tables.prediction import PredictionReport
from gdperf.tables.solver_adapters import FOLD_COUNT

_INTERCEPT = "(intercept)"
_ERROR_COLUMNS = {  # the title and the format of each
    "standard_error": ("std. error", ",.5g"),
    "t": ("t", ".2f"),
    "p_value": ("p", ".2g"),
    "lower": ("lower", ",.6g"),
    "upper": ("upper", ",.6g"),
}


def print_fit(
    arguments: argparse.Namespace, model: TableModel, predictions: PredictionReport | None
) -> None:
    if arguments.json:
        print_json(_build_json(arguments, model, predictions))
        return
    print_lines([*model.report.format_lines(), ""])
    _print_terms(model)
    print_lines(["", *_format_fit(arguments, model)])
    if predictions:
        print_lines(["", *_format_predictions(arguments, model, predictions)])


def _build_json(
    arguments: argparse.Namespace, model: TableModel, predictions: PredictionReport | None
) -> dict[str, object]:
    return {
        **model.report.to_json(),
        "solver": arguments.solver,
        "route": model.result.method,
        "rank": model.result.rank,
        "alpha": model.result.alpha,
        "log_target": model.log_target,
        "warnings": model.result.warnings,
        "rmse": model.rmse,
        "cv_rmse": model.result.cv_rmse,
        "intercept": model.result.intercept,
        "coefficients": model.coefficients,
        "undetermined": _find_undetermined(model),
        "errors": _get_standard_errors(model),
        "predictions": predictions and asdict(predictions),
    }


def _index_terms(model: TableModel) -> list[tuple[str, int]]:
    """Return the intercept and then each term, with its index in the result's arrays."""
    return [(_INTERCEPT, -1), *((term, i) for i, term in enumerate(model.coefficients))]


def _find_undetermined(model: TableModel) -> list[str]:
    if (determined := model.result.determined) is None:
        return []
    return [name for name, i in _index_terms(model) if not determined[i]]


def _get_standard_errors(model: TableModel) -> dict[str, dict[str, float | None]] | None:
    if (errors := model.result.inference) is None:
        return None
    columns = {field: getattr(errors, field)[0].tolist() for field in _ERROR_COLUMNS}
    return {
        name: {field: v[i] if math.isfinite(v[i]) else None for field, v in columns.items()}
        for name, i in _index_terms(model)
    }


def _print_terms(model: TableModel) -> None:
    values = [*model.coefficients.values(), model.result.intercept]
    header = ["term", "coefficient"]
    rows = [[name, f"{values[i]:,.8g}"] for name, i in _index_terms(model)]
    if errors := _get_standard_errors(model):
        for field, (title, spec) in _ERROR_COLUMNS.items():
            header.append(title)
            for row in rows:
                value = errors[row[0]][field]
                row.append("" if value is None else format(value, spec))
    numeric = header[1:]
    if undetermined := set(_find_undetermined(model)):
        header.insert(2, "")
        for row in rows:
            row.insert(2, "*" if row[0] in undetermined else "")
    print_table(header, rows, right_aligned=numeric)


def _format_fit(arguments: argparse.Namespace, model: TableModel) -> Iterator[str]:
    result, term_count = model.result, len(model.result.coefficients)
    if _find_undetermined(model):
        yield "* Not determined by the data: other values fit as well, with the same predictions"
    if result.inference:
        error_type = "robust (HC1)" if arguments.robust else "classical"
        yield f"Standard errors are {error_type}, and the intervals are of 95%"
    yield f"Solver: {arguments.solver}" + (f", by {result.method}" if result.method else "")
    if arguments.alpha is None:
        yield f"Alpha: {result.alpha:.4g}, chosen by cross-validation"
    if result.rank is not None and result.rank < term_count and not result.alpha:
        yield f"Rank {result.rank:,} of {term_count:,} columns: the coefficients are not unique"
    yield _format_rmse(model, "the training rows", model.rmse)
    if result.cv_rmse is not None:
        rows = f"unseen rows, by {min(FOLD_COUNT, model.report.rows)}-fold cross-validation"
        yield _format_rmse(model, rows, result.cv_rmse)
    yield from (f"Warning: {warning}" for warning in result.warnings)


def _format_predictions(
    arguments: argparse.Namespace, model: TableModel, predictions: PredictionReport
) -> Iterator[str]:
    if predictions.output:
        yield f"Wrote {predictions.rows:,} predictions to {predictions.output}"
    if predictions.rmse is not None:
        rows = f"{predictions.rows_scored:,} rows of {arguments.predict}"
        yield _format_rmse(model, rows, predictions.rmse)
    yield from format_counts("Rows skipped", predictions.rows_skipped)
    yield from format_counts("Missing values set to the training median", predictions.gaps_filled)
    yield from format_counts("Categories not seen in training", predictions.unseen_categories)
    yield from (f"Note: {note}" for note in predictions.notes)


def _format_rmse(model: TableModel, rows: str, rmse: float) -> str:
    target = f"log({model.report.target})" if model.log_target else model.report.target
    return f"RMSE of {target} on {rows}: {rmse:,.7g}"
