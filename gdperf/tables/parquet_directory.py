"""Out-of-core fitting of a directory of Parquet files, through Dask."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow.fs import LocalFileSystem
from pyarrow.parquet import FileMetaData

from gdperf.errors import InputError
from gdperf.linalg import compute_scaled_norm
from gdperf.tables.column_types.durations import DurationType
from gdperf.tables.column_types.inference import Feature, UnusableColumnError, read_feature
from gdperf.tables.column_types.labels import LabelType
from gdperf.tables.column_types.numbers import NumberType
from gdperf.tables.encoding import Encoder
from gdperf.tables.ingestion_report import IngestionReport, format_names
from gdperf.tables.model import TableModel
from gdperf.tables.name_matching import NameIndex
from gdperf.tables.options import TableOptions
from gdperf.tables.parquet_parts import FilePart, read_labeled_rows
from gdperf.tables.readers.cells import Column, has_large_values, is_duration, to_float_type
from gdperf.tables.readers.dispatch import PARQUET_SUFFIXES
from gdperf.tables.readers.parquet import get_header, is_numeric, open_parquet
from gdperf.tables.solver_adapters import Solver
from gdperf.tables.training import build_no_features_error, select_columns

_PART_BYTES = 128 << 20  # the approximate size of the row groups that one task reads

# These formats keep obsolete data files, and only their metadata lists the current ones.
_TABLE_FORMATS = {"Delta": "_delta_log", "Iceberg": "metadata/*.metadata.json", "Hudi": ".hoodie"}


def fit_directory(solve: Solver, path: Path, options: TableOptions, log_target: bool) -> TableModel:
    path = path.resolve()  # absolute, for workers with another working directory
    files, notes = _discover_files(path)
    footers = {file: _read_footer(file) for file in files}
    first = footers[files[0]].schema.to_arrow_schema()
    partitions = _read_partition_values(path, files)
    keys = [key for key in partitions.column_names if key not in first.names]
    header = get_header(first) + keys
    names = NameIndex(header, str(path))
    indices, excluded = select_columns(header, names, options)
    if not indices:
        raise build_no_features_error(str(path), excluded)
    if (target := names.get_index(options.target)) >= len(first):
        raise InputError(f"--target {header[target]!r} is a partition column of {path}")
    categories = set(map(names.get_index, options.categories))
    if options.missing or options.skip_lines or any(index < len(first) for index in categories):
        raise InputError("--missing, --skip-lines and --categories do not apply to a directory")

    stored = [index for index in indices if index < len(first)]
    schema = _unify_schemas(footers, [first.field(index) for index in (*stored, target)])
    features = [
        Feature(header[i], _get_type(first.types[i]), pa.chunked_array([], dtype))
        for i, dtype in zip(stored, schema.types[:-1], strict=True)
    ]
    file_names = np.array([str(file.relative_to(path)) for file in files])
    for index in sorted(set(indices) - set(stored)):
        cells = partitions[header[index]].fill_null("")
        column = Column(header[index], cells, str(path), file_names, "file", notes)
        features.append(_read_partition_column(column, options, index in categories))
    partition_features = features[len(stored) :]
    encoded = Encoder(partition_features).encode_features(partition_features).to_pandas()
    parts = [
        FilePart(file, row_groups, encoded.iloc[index : index + 1])
        for index, file in enumerate(files)
        for row_groups in _split_row_groups(footers[file])
    ]
    read = partial(read_labeled_rows, schema=schema, log_target=log_target)
    frame = dd.from_map(read, parts, meta=read(replace(parts[0], row_groups=range(0))))
    X, y = frame.drop(columns=schema.names[-1]), frame[schema.names[-1]]

    result = solve(X, y)
    row_count, rmse = result.row_count, result.rmse
    if row_count is None or rmse is None:
        errors = (result.predict(X) - y.to_dask_array()).to_delayed()
        tasks = map(dask.delayed(lambda block: (len(block), compute_scaled_norm(block))), errors)
        counts, error_norms = zip(*dask.compute(*tasks), strict=True)
        row_count, rmse = sum(counts), math.hypot(*error_norms) / math.sqrt(sum(counts))
    without_target = sum(footer.num_rows for footer in footers.values()) - row_count
    used = {feature.name: str(feature.type) for feature in features}
    report = IngestionReport(header[target], row_count, without_target, used, excluded, notes=notes)
    return TableModel(result, Encoder(features), report, rmse, log_target, len(header))


def _read_partition_column(column: Column, options: TableOptions, as_categories: bool) -> Feature:
    try:
        feature = read_feature(column, options, as_categories)
    except UnusableColumnError:  # a partition's label may occur in one file only, or in all
        labels = LabelType.from_column(column, options, verbatim=True)
        return Feature(column.name, labels, labels.parse_cells(column, options))
    if feature.values.null_count:
        row = int(np.argmax(feature.values.is_null()))
        raise column.make_error(row, "is missing", options)
    return feature


def _read_footer(file: Path) -> FileMetaData:
    with open_parquet(file) as parquet:
        return parquet.metadata


def _split_row_groups(footer: FileMetaData) -> list[range]:
    groups = range(footer.num_row_groups)
    largest = max((footer.row_group(group).total_byte_size for group in groups), default=0)
    step = 1 + _PART_BYTES // (1 + largest)
    return [groups[start : start + step] for start in groups[::step] or [0]]


def _get_type(dtype: pa.DataType) -> DurationType | NumberType:
    return DurationType() if is_duration(dtype) else NumberType()


def _unify_schemas(footers: Mapping[Path, FileMetaData], used: Sequence[pa.Field]) -> pa.Schema:
    """Return `used` as floats of the widest type that any file declares. The target is last.

    A column of large integers keeps its type, if every file declares the same.
    """
    schemas, integers = [], _find_large_integers(footers, used)
    for file, footer in footers.items():
        types = {field.name: field.type for field in footer.schema.to_arrow_schema()}
        for field in used:
            if (dtype := types.get(field.name)) is None:
                raise InputError(f"{file} has no column {field.name!r}, which the first file has")
            is_number = is_numeric(dtype) or is_duration(dtype) or dtype == pa.bool_()
            expected = _get_type(field.type)
            if dtype != pa.null() and not (is_number and _get_type(dtype) == expected):
                hint = f", not {expected}" + ("" if field is used[-1] else "; name it in --exclude")
                raise InputError(f"{file}: column {field.name!r} holds {dtype}{hint}")
        integers = {name: dtype for name, dtype in integers.items() if types[name] == dtype}
        schemas.append(pa.schema((f.name, to_float_type(types[f.name])) for f in used[:-1]))
    features = pa.unify_schemas(schemas, promote_options="permissive")
    floats = features.append(pa.field(used[-1].name, pa.float64()))
    return pa.schema((field.name, integers.get(field.name, field.type)) for field in floats)


def _find_large_integers(
    footers: Mapping[Path, FileMetaData], used: Sequence[pa.Field]
) -> dict[str, pa.DataType]:
    """Return the type of each integer column that has a large value in the leading rows."""
    types = {field.name: field.type for field in used if pa.types.is_integer(field.type)}
    if not (types and (file := next((f for f in footers if footers[f].num_rows), None))):
        return {}
    with open_parquet(file) as parquet:
        head = next(parquet.iter_batches(columns=list(types)))
    present = (field for field in head.schema if field.type == types[field.name])
    return {field.name: field.type for field in present if has_large_values(head[field.name])}


def _discover_files(directory: Path) -> tuple[list[Path], list[str]]:
    """Return the Parquet files, deduplicated by real path, and notes on the skipped files."""
    listing = ds.dataset(directory, pa.schema([]), filesystem=LocalFileSystem()).files
    paths = sorted(map(Path, listing), key=lambda path: (path != path.resolve(), path))
    unique = {path.resolve(): path for path in reversed(paths)}  # prefers a path with no link
    files = {real: path for real, path in unique.items() if path.suffix.lower() in PARQUET_SUFFIXES}
    for parent in {directory}.union(*(path.parents for path in files)):
        for name, pattern in _TABLE_FORMATS.items():
            if any(parent.glob(pattern)):
                problem = f"is a table in {name} format, whose files may hold deleted rows"
                raise InputError(f"{parent} {problem}; export its current version as plain Parquet")
    if broken := next((path for path in directory.rglob("[!._]*") if not path.exists()), None):
        raise InputError(f"{broken} is a broken symbolic link; repair or remove it")
    if not files:
        raise InputError(f"{directory} is a directory with no Parquet files; pass a file")
    others = sorted(str(unique[real].relative_to(directory)) for real in unique.keys() - files)
    notes = [f"skipped files with no Parquet suffix: {format_names(others)}"] if others else []
    return sorted(files.values()), notes


def _read_partition_values(directory: Path, files: list[Path]) -> pa.Table:
    """Return a row for each of `files`, and a text column for each `key=value` in their paths."""
    options = ds.FileSystemFactoryOptions(directory.as_posix(), ds.HivePartitioning.discover())
    paths = [file.as_posix() for file in files]
    factory = ds.FileSystemDatasetFactory(LocalFileSystem(), paths, ds.ParquetFileFormat(), options)
    schema = pa.schema((name, pa.string()) for name in factory.inspect(fragments=0).names)
    fragments = factory.finish(schema).get_fragments()
    keys = [ds.get_partition_keys(fragment.partition_expression) for fragment in fragments]
    return pa.Table.from_pylist(keys, schema)
