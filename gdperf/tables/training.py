from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gdperf.arrays import Array
from gdperf.errors import InputError
from gdperf.tables.column_types.durations import DurationType
from gdperf.tables.column_types.inference import Feature, UnusableColumnError, read_feature
from gdperf.tables.column_types.non_data_rows import drop_non_data_rows, is_last_value_sum
from gdperf.tables.column_types.numbers import NumberType, infer_decimal_mark
from gdperf.tables.encoding import Encoder, to_one_hot
from gdperf.tables.ingestion_report import IngestionReport
from gdperf.tables.name_matching import NameIndex
from gdperf.tables.options import TableOptions
from gdperf.tables.readers.cells import Cells, Column, to_floats
from gdperf.tables.readers.dispatch import read_cells
from gdperf.tables.split import split_row_indices

_MIN_ROWS_FOR_SUM = 4  # in fewer rows, the last is often the sum of the others by chance


class DesignData(NamedTuple):
    X: np.ndarray
    y: np.ndarray


class DataSplit(NamedTuple):
    """Matrices, or data frames in which a level absent from the training rows is null."""

    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray


@dataclass(frozen=True)
class TrainingTable:
    features: Sequence[Feature]
    y: np.ndarray
    report: IngestionReport
    decimal: str | None  # the mark that was given or inferred

    def to_matrix(self) -> DesignData:
        return DesignData(to_one_hot(Encoder(self.features).encode_features(self.features)), self.y)

    def split_frames(self, seed: int = 0) -> DataSplit:
        return self.split_rows(*self._split_indices(seed), convert=lambda table: table.to_pandas())

    def split_matrices(self, seed: int = 0) -> DataSplit:
        return self.split_rows(*self._split_indices(seed))

    def split_rows(
        self, training_rows: np.ndarray, test_rows: np.ndarray, convert: Callable = to_one_hot
    ) -> DataSplit:
        """Encode both row sets with the medians and levels of `training_rows` only."""
        training = [feature.take_rows(training_rows) for feature in self.features]
        test = [feature.take_rows(test_rows) for feature in self.features]
        X, X_test = map(convert, map(Encoder(training).encode_features, (training, test)))
        return DataSplit(X, self.y[training_rows], X_test, self.y[test_rows])

    def select_features(self, names: Collection[str]) -> TrainingTable:
        return replace(self, features=[f for f in self.features if f.name in names])

    def _split_indices(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        if len(self.y) < 2:
            raise InputError(f"a train/test split needs at least 2 rows, got {len(self.y)}")
        return split_row_indices(len(self.y), seed)


def read_training_table(path: Path, options: TableOptions) -> TrainingTable:
    return build_table(read_cells(path, options), options)


def build_table(cells: Cells, options: TableOptions, log_target: bool = False) -> TrainingTable:
    """Infer the column types. Drop non-data rows and rows without a target from `cells`."""
    indices, excluded = select_columns(cells.header, cells.names, options)
    labels = set(map(cells.names.get_index, options.categories))
    options = infer_decimal_mark(cells, options)
    drop_non_data_rows(cells, options)
    target = cells.find_column(options.target)
    y, is_missing = read_target(target, options, log_target)
    cells.drop_rows(is_missing, "no target")
    if len(y) > _MIN_ROWS_FOR_SUM and is_last_value_sum(np.asarray(y, float)):
        hint = options.format_skip_hint(cells.locations[-1])
        cells.notes.append(f"the last target is the sum of the others; if it is a total, {hint}")

    with ThreadPoolExecutor(pa.cpu_count()) as pool:  # Arrow releases the GIL
        columns = {i: cells.get_column(i) for i in indices}
        futures = {i: pool.submit(read_feature, columns[i], options, i in labels) for i in indices}
    features = []
    for index, future in futures.items():
        try:
            features.append(future.result())
        except UnusableColumnError as reason:
            excluded[cells.header[index]] = str(reason)
    if not features:
        raise build_no_features_error(cells.source, excluded)
    for index, name in enumerate(cells.header):
        if not name and cells.get_column(index).get_text([""]).null_count < len(cells):
            excluded[f"column {index + 1}"] = "no name"

    report = IngestionReport(
        target=target.name,
        rows=len(cells),
        rows_without_target=cells.skipped.pop("no target", 0),
        columns_used={feature.name: str(feature.type) for feature in features},
        columns_left_out=excluded,
        gaps_filled=count_missing(features),
        notes=sorted(set(cells.notes)),  # the threads append in any order
        rows_skipped=dict(cells.skipped),
    )
    return TrainingTable(features, y, report, options.decimal)


def count_missing(features: Sequence[Feature]) -> dict[str, int]:
    return {f.name: f.values.null_count for f in features if f.values.null_count}


def read_target(column: Column, options: TableOptions, log_target: bool) -> tuple[Array, Array]:
    """Return the values that are present, and the mask of the missing ones."""
    problem = f"{column.source}: the target {column.name!r} must be numbers; found"
    try:
        target = read_feature(column, options)
    except UnusableColumnError as reason:
        raise InputError(f"{problem} {reason}") from None
    if not isinstance(target.type, NumberType | DurationType):
        raise InputError(f"{problem} {target.type}")
    y = to_floats(target.values)
    if log_target and (y <= 0).any():
        raise column.make_error(int((y <= 0).argmax()), "has no logarithm; omit --log-target")
    present = to_floats(target.values.drop_null())  # without NaN, integers keep their type
    return np.log(present) if log_target else present, np.isnan(y)


def select_columns(
    header: Sequence[str], names: NameIndex, options: TableOptions
) -> tuple[list[int], dict[str, str]]:
    """Return the indices of the candidate features, and why each other column is excluded."""
    target = names.get_index(options.target)
    reasons = {names.get_index(name): "named in --exclude" for name in options.exclude}
    if options.id and (options.id_required or options.id in names):
        reasons[names.get_index(options.id)] = "the id"
    if target in reasons:
        raise InputError(f"{header[target]!r} cannot be both the target and {reasons[target]}")

    others = [i for i, name in enumerate(header) if name and i != target and i not in reasons]
    requested = options.features or [header[i] for i in others]
    indices = dict.fromkeys(map(names.get_index, requested))
    if target in indices:
        raise InputError(f"{header[target]!r} cannot be both the target and one of the --features")
    reasons |= {i: "not in --features" for i in others if i not in indices}
    excluded = {header[i]: reasons[i] for i in sorted(reasons)}
    return [i for i in indices if i not in reasons], excluded


def build_no_features_error(source: str, excluded: dict[str, str]) -> InputError:
    reasons = "".join(f"; {name!r}: {reason}" for name, reason in list(excluded.items())[:5])
    return InputError(f"{source} has no column to use as a feature{reasons}")
