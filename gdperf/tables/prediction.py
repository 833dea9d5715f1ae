from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from gdperf.errors import InputError
from gdperf.tables.column_types.dates import DateType
from gdperf.tables.column_types.durations import DurationType
from gdperf.tables.column_types.inference import ColumnType, Feature
from gdperf.tables.column_types.labels import LabelType
from gdperf.tables.column_types.non_data_rows import drop_non_data_rows
from gdperf.tables.column_types.numbers import infer_decimal_mark
from gdperf.tables.ingestion_report import check_row_count
from gdperf.tables.model import TableModel, compute_rms
from gdperf.tables.options import TableOptions
from gdperf.tables.readers.cells import Column, is_duration
from gdperf.tables.readers.dispatch import read_cells
from gdperf.tables.training import count_missing, read_target
from gdperf.tables.writing import write_table


@dataclass(frozen=True)
class PredictionReport:
    output: str | None
    rows: int
    rows_skipped: dict[str, int]  # reason: row count
    gaps_filled: dict[str, int]
    unseen_categories: dict[str, int]
    notes: list[str]
    rows_scored: int  # rows that have a target
    rmse: float | None


def predict_file(
    model: TableModel, path: Path, options: TableOptions, output: Path | None
) -> PredictionReport:
    """Write the id and prediction of each row of `path`. Without `output`, only score them."""
    types, target = model.encoder.types, model.report.target
    id_names = [options.id] if options.id and output else []
    as_text = [name for name, kind in types.items() if isinstance(kind, DateType | LabelType)]
    options = replace(options, to_predict=True, training_width=model.column_count)
    required, text_columns = (*types, *id_names), (*as_text, *id_names)
    cells = read_cells(path, replace(options, required_columns=required, text_columns=text_columns))
    options = infer_decimal_mark(cells, replace(options, decimal=options.decimal or model.decimal))
    drop_non_data_rows(cells, options)
    features = [_to_feature(types[name], name, cells.find_column(name), options) for name in types]
    X = model.encoder.encode_features(features)
    with np.errstate(over="ignore"):
        fitted = model.result.predict(X)
        predicted = np.exp(fitted) if model.log_target else fitted
    check_row_count(path, len(predicted), len(cells))
    if not (finite := np.isfinite(predicted)).all():
        location = f"{path}, {cells.location_type} {cells.locations[finite.argmin()]}"
        raise InputError(f"{location}: the prediction overflows; check the row for an outlier")

    errors = np.empty(0)
    # Names match case-insensitively, so the feature `Price` must not match the target `price`.
    header, names = cells.header, cells.names
    if target in header or (target in names and cells.find_column(target).name not in types):
        try:
            y, is_missing = read_target(cells.find_column(target), options, model.log_target)
            errors = fitted[~is_missing] - y
        except InputError as reason:
            if not output:
                raise
            # A placeholder in the target column must not prevent the predictions.
            cells.notes.append(f"not scored: {reason}")
    elif not output:
        raise InputError(f"{path} has no target column {target!r} to score; pass --output FILE")
    if output:
        ids = {column.name: column.get_text() for column in map(cells.find_column, id_names)}
        write_table(output, {**ids, target: pa.chunked_array([predicted])})
    return PredictionReport(
        output=str(output) if output else None,
        rows=len(cells),
        rows_skipped=dict(cells.skipped),
        gaps_filled=count_missing(features),
        unseen_categories={name: count for name in types if (count := X[name].null_count)},
        notes=cells.notes,
        rows_scored=len(errors),
        rmse=compute_rms(errors) if len(errors) else None,
    )


def _to_feature(kind: ColumnType, name: str, column: Column, options: TableOptions) -> Feature:
    column.require_stored_values()
    if not column.is_usable or (is_duration(column.cells.type) and kind != DurationType()):
        raise InputError(f"{column.source}: column {name!r} holds {column.cells.type}, not {kind}")
    return Feature(name, kind, kind.parse_cells(column, options))
