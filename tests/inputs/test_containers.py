"""Every container gives the same fit, or the same error, for the same values."""

import subprocess
import sys
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from gdperf import GradientDescent, InputError, LeastSquares, NormalEquation
from gdperf.backends.dense.columns import ChunkedColumns
from gdperf.backends.sparse.split_matrix import SplitMatrix
from gdperf.inputs.in_memory_input import read_features


def to_arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


def to_chunked_arrow(frame):
    """Give each column different chunk boundaries and a nonzero buffer offset."""
    table = to_arrow(pd.concat([frame.iloc[:3], frame])).slice(3)
    boundaries = [len(frame) * (1 + index % 3) // 5 for index in range(table.num_columns)]
    columns = [
        pa.chunked_array([*column[:boundary].chunks, *column[:0].chunks, *column[boundary:].chunks])
        for column, boundary in zip(table.columns, boundaries, strict=True)
    ]
    return pa.table(columns, table.column_names)


def to_polars(frame):
    return pytest.importorskip("polars").from_arrow(to_arrow(frame))


def to_chunked_polars(frame):
    return pytest.importorskip("polars").from_arrow(to_chunked_arrow(frame), rechunk=False)


def to_chunked_pandas(frame):
    return to_chunked_arrow(frame).to_pandas(types_mapper=pd.ArrowDtype)


def to_dask_frame(frame):
    return pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=3, sort=False)


def to_dask_array(frame):
    return pytest.importorskip("dask.array").from_array(frame.to_numpy(), (70, 2))


def to_xarray(frame):
    labels = {"column": frame.columns.tolist()}
    return pytest.importorskip("xarray").DataArray(frame.to_numpy(), labels, ("row", "column"))


def to_dask_xarray(frame):
    pytest.importorskip("dask.array")
    return to_xarray(frame).chunk(row=70)


def to_masked_array(frame):
    values = frame.to_numpy()
    return np.ma.array(np.nan_to_num(values, nan=-9999), mask=np.isnan(values))


def make_sparse_converter(fill):
    return lambda frame: frame.astype({n: pd.SparseDtype(t, fill) for n, t in frame.dtypes.items()})


FRAMES = {
    "pandas": lambda frame: frame,
    "pandas on Arrow": to_chunked_pandas,
    "Arrow": to_arrow,
    "Arrow batch": lambda frame: to_arrow(frame).to_batches()[0],
    "Arrow in chunks": to_chunked_arrow,
    "Polars": to_polars,
    "Polars in chunks": to_chunked_polars,
    "Dask frame": to_dask_frame,
}
LABELED_CONTAINERS = FRAMES | {
    "pandas nullable": lambda frame: frame.astype(str(frame.dtypes.iloc[0]).title()),
    "pandas sparse": make_sparse_converter(0),
    "pandas sparse, filled with 1": make_sparse_converter(1),
    "pandas sparse, filled with NaN": make_sparse_converter(np.nan),
    "xarray": to_xarray,
    "xarray on Dask": to_dask_xarray,
}
CONTAINERS = LABELED_CONTAINERS | {
    "array": lambda frame: frame.to_numpy(),
    "big-endian": lambda frame: frame.to_numpy().astype(frame.dtypes.iloc[0].newbyteorder()),
    "masked": to_masked_array,
    "Dask array": to_dask_array,
    "CSR": lambda frame: sparse.csr_array(frame.to_numpy()),
    "CSC": lambda frame: sparse.csc_matrix(frame.to_numpy()),
    "COO": lambda frame: sparse.coo_array(frame.to_numpy()),
    "LIL": lambda frame: sparse.lil_array(frame.to_numpy()),
}


def parametrize_containers(containers):
    return pytest.mark.parametrize("convert", containers.values(), ids=containers)


def compute_reference_fit(A, y):
    """Return the minimum-norm coefficients in standardized columns, and the intercept."""
    A = np.asarray(A, np.float64)
    scale = np.where(A.std(0) > 0, A.std(0), 1)
    coef = np.linalg.lstsq((A - A.mean(0)) / scale, y - y.mean(), rcond=1e-10)[0] / scale
    return coef, y.mean() - A.mean(0) @ coef


rng = np.random.default_rng(0)
NUMERIC_FRAME = pd.DataFrame(rng.normal(size=(200, 3)).round(1), columns=["a", "b", "c"])
y = NUMERIC_FRAME.to_numpy() @ [1, 2, 3] + 4 + 0.1 * rng.normal(size=200)
MIXED_FRAME = NUMERIC_FRAME.assign(b=pd.Categorical(rng.choice(["Ames", "Boone", "Colo"], 200)))
MIXED_FRAME["d"] = pd.Categorical(rng.choice(["p", "q", None], 200))
ONE_HOT = pd.concat(
    [pd.get_dummies(MIXED_FRAME[[name]], prefix_sep="=") for name in MIXED_FRAME], axis=1
)


@parametrize_containers(CONTAINERS)
def test_fit_does_not_depend_on_container(convert):
    coef, intercept = compute_reference_fit(NUMERIC_FRAME, y)
    X = convert(NUMERIC_FRAME)
    model = LeastSquares().fit(X, y)
    assert_allclose([*model.coef_, model.intercept_], [*coef, intercept], rtol=1e-10)
    assert_allclose(np.asarray(model.predict(X)), NUMERIC_FRAME @ coef + intercept, rtol=1e-9)
    assert model.score(X, y) == pytest.approx(1 - np.var(NUMERIC_FRAME @ coef - y) / np.var(y))
    has_names = convert in LABELED_CONTAINERS.values()
    assert list(model.terms_) == (["a", "b", "c"] if has_names else ["x0", "x1", "x2"])
    assert hasattr(model, "feature_names_in_") == has_names


@parametrize_containers(CONTAINERS)
def test_float32_precision_determines_rank(convert):
    float32_frame = NUMERIC_FRAME.astype("f4").assign(b=lambda frame: frame.a + 2)
    model = LeastSquares().fit(convert(float32_frame), y - 2 * NUMERIC_FRAME.b)
    assert model.rank_ == 2
    assert_allclose(model.coef_, [0.5, 0.5, 3], rtol=0.05)


@parametrize_containers(CONTAINERS)
def test_missing_value_error_names_column(convert):
    with_nan = convert(NUMERIC_FRAME.assign(b=NUMERIC_FRAME.b.where(NUMERIC_FRAME.index != 198)))
    message = "column 'b'.*NaN" if convert in LABELED_CONTAINERS.values() else "column 1.*NaN"
    with pytest.raises(InputError, match=message):
        LeastSquares().fit(with_nan, y)
    model = LeastSquares().fit(convert(NUMERIC_FRAME), y)
    with pytest.raises(InputError, match=message):
        np.asarray(model.predict(with_nan))


@parametrize_containers(FRAMES)
@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["7"] * 200, "text"),
        (pd.date_range("2024", periods=200), "dates"),
        (pd.date_range("2024", periods=200, tz="UTC"), "dates"),
        (pd.to_timedelta(np.arange(200), unit="s"), "durations"),
        (pd.array([1] * 199 + [None], "Int64"), "NaN"),
        (pd.array([True] * 199 + [None], "boolean"), "NaN"),
    ],
)
def test_non_numeric_value_error_names_column(convert, column, message):
    with pytest.raises(InputError, match=f"column 'b'.*{message}"):
        LeastSquares().fit(convert(NUMERIC_FRAME.assign(b=column)), y)


@parametrize_containers(LABELED_CONTAINERS)
def test_predict_rejects_reordered_columns(convert):
    with pytest.raises(InputError, match="same order"):
        LeastSquares().fit(NUMERIC_FRAME, y).predict(convert(NUMERIC_FRAME[["b", "a", "c"]]))


@parametrize_containers(CONTAINERS)
def test_targets_accept_any_container(convert):
    model = LeastSquares().fit(NUMERIC_FRAME, convert(2 * NUMERIC_FRAME))
    assert_allclose(model.coef_, 2 * np.eye(3), atol=1e-12)
    with pytest.raises(InputError, match=r"^y contains NaN"):
        LeastSquares().fit(NUMERIC_FRAME, convert(NUMERIC_FRAME.where(NUMERIC_FRAME < 2)))


def test_rows_are_matched_by_position():
    model = LeastSquares().fit(NUMERIC_FRAME, pd.Series(y, index=NUMERIC_FRAME.index[::-1]))
    assert_allclose(model.coef_, compute_reference_fit(NUMERIC_FRAME, y)[0])


@parametrize_containers(FRAMES)
@pytest.mark.parametrize("Estimator", [LeastSquares, NormalEquation, GradientDescent])
def test_categorical_fit_matches_one_hot_fit(convert, Estimator):
    coef, intercept = compute_reference_fit(ONE_HOT, y)
    model = Estimator().fit(convert(MIXED_FRAME), y)
    assert list(model.terms_) == list(ONE_HOT)
    assert (model.n_features_in_, list(model.feature_names_in_)) == (4, list(MIXED_FRAME))
    assert_allclose([*model.coef_, model.intercept_], [*coef, intercept], rtol=1e-6)


@parametrize_containers(FRAMES)
@pytest.mark.parametrize("kind", ["category", str])
def test_levels_match_by_value_and_unseen_level_gets_mean_effect(convert, kind):
    model = LeastSquares().fit(MIXED_FRAME, y)
    new = pd.DataFrame({"a": 0.0, "b": ["Colo", "Adel", "Boone"], "c": 0.0, "d": "new"})
    effects = dict(zip(model.terms_, model.coef_, strict=True))
    mean_effects = ONE_HOT.mean() * model.coef_
    mean_b, mean_d = (mean_effects.filter(like=prefix).sum() for prefix in ("b=", "d="))
    expected = np.array([effects["b=Colo"], mean_b, effects["b=Boone"]]) + mean_d + model.intercept_
    assert_allclose(
        np.asarray(model.predict(convert(new.astype({"b": kind, "d": kind})))), expected
    )


def test_integer_categories_are_levels_and_unused_level_gets_zero():
    X = pd.DataFrame({"rooms": pd.Categorical([1, 2, 3] * 2, categories=[3, 1, 2, 9])})
    model = LeastSquares().fit(X, [5, 9, 1] * 2)
    assert list(model.terms_) == ["rooms=3", "rooms=1", "rooms=2", "rooms=9"]
    assert_allclose(model.coef_, [-4, 0, 4, 0], atol=1e-12)
    assert_allclose(model.predict(pd.DataFrame({"rooms": [2, 7]})), [9, 5])


def test_sparse_dummies_with_numeric_columns_stay_sparse():
    X = pd.get_dummies(MIXED_FRAME, sparse=True)
    assert sparse.issparse(read_features(X)[0])
    assert_allclose(LeastSquares().fit(X, y).coef_, compute_reference_fit(X, y)[0])


def test_predict_rejects_changed_column_type():
    with pytest.raises(InputError, match="column 'b', is a category"):
        LeastSquares().fit(NUMERIC_FRAME, y).predict(MIXED_FRAME[["a", "b", "c"]])
    with pytest.raises(InputError, match=r"column 'b', has levels such as 7.*'Ames'"):
        LeastSquares().fit(MIXED_FRAME, y).predict(MIXED_FRAME.assign(b=7))
    with pytest.raises(InputError, match="same order"):
        LeastSquares().fit(MIXED_FRAME, y).predict(MIXED_FRAME[["b", "a", "c", "d"]])
    with pytest.raises(InputError, match="must be a data frame"):
        LeastSquares().fit(MIXED_FRAME, y).predict(np.ones((2, 4)))


def test_missing_value_error_names_column_in_mixed_frame():
    with pytest.raises(InputError, match=r"column 'c'.*NaN"):
        LeastSquares().fit(MIXED_FRAME.assign(c=np.nan), y)


def test_out_of_range_arrow_dictionary_code_is_rejected():
    column = pa.DictionaryArray.from_arrays([0, 1, 5], ["u", "v"], safe=False)
    with pytest.raises(InputError, match="column 'k', has a code outside"):
        LeastSquares().fit(pa.table({"k": column}), [1, 2, 3])


def test_polars_int128_is_supported():
    pl = pytest.importorskip("polars")
    X = pl.DataFrame({"a": pl.Series([1, 2, 4], dtype=pl.Int128)})
    assert_allclose(LeastSquares().fit(X, [2, 4, 8]).coef_, 2)


def test_arrow_chunks_may_have_different_dictionaries():
    chunks = [pa.array(part).dictionary_encode() for part in (["u", "v", "u"], ["w", "v", None])]
    X = pa.table({"k": pa.chunked_array(chunks)})
    model = LeastSquares(fit_intercept=False).fit(X, [1, 2, 1, 3, 2, 0])
    assert list(model.terms_) == ["k=u", "k=v", "k=w"]
    assert_allclose(model.coef_, [1, 2, 3])


@parametrize_containers(
    {name: FRAMES[name] for name in ("pandas", "Arrow in chunks", "Polars in chunks")}
)
@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("kind", ["f4", "f8", "mixed", "dummies"])
def test_large_frames_are_read_in_chunks(convert, backend, kind):
    rng, m = np.random.default_rng(1), 20_000
    frame = pd.DataFrame(rng.normal(size=(m, 30))).add_prefix("x")
    if kind == "dummies":
        labels = pd.DataFrame(rng.integers(0, 40, (m, 2)), columns=["p", "q"]).astype("category")
        frame = pd.get_dummies(frame.join(labels), drop_first=True).astype({"q_2": "u1"})
        frame = frame.copy().assign(count=np.where(np.arange(m) == 77, 2, frame.p_1 & frame.q_3))
    elif kind == "mixed":
        frame = frame.assign(x1=frame.x1 > 0, x2=(9 * frame.x2).astype("i2")).astype({"x3": "f4"})
    else:
        frame = frame.astype(kind)
    A = frame.to_numpy(np.float64)
    target = A @ rng.normal(size=A.shape[1]) + rng.normal(size=m)
    coef, intercept = compute_reference_fit(A, target)
    X = convert(frame)
    model = NormalEquation(backend=backend).fit(X, target)
    assert_allclose(model.coef_, coef, rtol=1e-8)
    assert_allclose(model.predict(X), A @ coef + intercept, atol=1e-8)
    if kind == "dummies" or convert in (to_chunked_arrow, to_chunked_polars):
        assert isinstance(read_features(X)[0], SplitMatrix if kind == "dummies" else ChunkedColumns)


@pytest.mark.parametrize("sparse_format", ["csr", "csc", "coo", "bsr"])
@pytest.mark.parametrize("index", [-1, 5, 2**31 - 1])
def test_out_of_range_sparse_index_is_rejected(sparse_format, index):
    model = LeastSquares().fit(np.eye(5), np.arange(5))
    X = sparse.csr_array(np.eye(5)).asformat(sparse_format)
    (X.col if sparse_format == "coo" else X.indices)[2] = index
    for operation in (lambda: LeastSquares().fit(X, np.arange(5)), lambda: model.predict(X)):
        with pytest.raises(InputError, match=f"index {index}"):
            operation()


@pytest.mark.parametrize("indptr", [[0, 9, 2, 3], [0, 1, 2, 9], [-1, 1, 2, 3], [0, 1, 3]])
def test_invalid_indptr_is_rejected(indptr):
    X = sparse.csr_array(np.eye(3))
    X.indptr = np.array(indptr, np.int32)
    with pytest.raises(InputError, match="indptr"):
        LeastSquares().fit(X, np.arange(3))


@pytest.mark.parametrize("sparse_format", ["coo", "csr"])
def test_duplicate_sparse_entries_follow_scipy_semantics(sparse_format):
    X = sparse.csr_array((np.ones(3, bool), [0, 0, 0], [0, 2, 3, 3, 3]), (4, 1)).asformat(
        sparse_format
    )
    assert_allclose(LeastSquares().fit(X, [5, 5, 1, 1]).predict(X), [5, 5, 1, 1])
    assert X.nnz == 3


@pytest.mark.parametrize(
    ("program", "forbidden_modules"),
    [
        (
            "import numpy as np, pyarrow as pa\n"
            "from gdperf.fitting.fit import fit_model\n"
            "from gdperf.solvers.method_sequence import solve_least_squares\n"
            "x = np.arange(50_000.0)\n"
            "column = pa.Array.from_buffers(pa.float64(), len(x), [None, pa.py_buffer(x)])\n"
            "table = pa.Table.from_arrays([column], ['x'])\n"
            "fit_model(table, x, solve=solve_least_squares, backend='numpy').predict(table)",
            {"numba", "pandas", "sklearn"},
        ),
        (
            "import gdperf\n"
            "for Estimator in gdperf.LeastSquares, gdperf.NormalEquation, gdperf.GradientDescent:\n"
            "    Estimator().fit([[1, 0], [2, 1], [3, 0], [4, 1]], [3, 6, 7, 10])",
            {"numba"},
        ),
    ],
    ids=["an Arrow table on NumPy", "a tiny problem"],
)
def test_slow_modules_are_not_imported(program, forbidden_modules):
    command = [sys.executable, "-c", f"{program}\nimport sys; print(*sys.modules)"]
    assert not forbidden_modules & set(subprocess.check_output(command, encoding="utf-8").split())


def test_misaligned_chunks_are_copied():
    x = np.arange(300_000.0)
    shifted = pa.py_buffer(b"?" + x.tobytes())[1:]
    column = pa.Array.from_buffers(pa.float64(), len(x), [None, shifted])
    matrix, _ = read_features(pa.table([pa.chunked_array([column[:999], column[999:]])], ["x"]))
    assert matrix.columns[0].flags.aligned
    assert np.array_equal(matrix[:][:, 0], x)


def test_chunk_longer_than_its_buffer_is_rejected():
    m = 200_000
    buffer = pa.allocate_buffer(8 * m, resizable=True)
    chunk = pa.Array.from_buffers(pa.float64(), m, [None, buffer])
    table = pa.table([pa.chunked_array([chunk, chunk])], ["x"])
    buffer.resize(8 * (m - 1))
    with pytest.raises(InputError, match="corrupt Arrow table"):
        read_features(table)


def test_short_chunks_are_concatenated():
    x = np.arange(300_000.0)
    matrix, _ = read_features(pa.table([pa.chunked_array(np.split(x, 3000))], ["x"]))
    assert np.array_equal(matrix.columns[0], x)


def test_null_in_one_chunk_of_large_table_is_detected():
    x = np.arange(200_000.0)
    with_null = pa.chunked_array([x[:999], pa.array(x[999:], mask=x[999:] == 5000)])
    with pytest.raises(InputError, match="column 'b', contains NaN"):
        LeastSquares().fit(pa.table({"a": pa.chunked_array([x[:77], x[77:]]), "b": with_null}), x)


@pytest.mark.parametrize("chunking", ["copies", "slices", "Polars", "pandas"])
def test_chunk_indexing_matches_concatenated_array(chunking, monkeypatch):
    monkeypatch.setattr("gdperf.inputs.arrow.FULL_COPY_THRESHOLD_ELEMENTS", 0)
    monkeypatch.setattr("gdperf.inputs.arrow._MIN_MEAN_CHUNK_ROWS", 1)
    rng, expected = np.random.default_rng(0), np.arange(150.0).reshape(50, 3)
    frame = pd.DataFrame(expected, columns=["a", "b", "c"]).astype({"b": "i2"})
    bounds = pairwise([0, 1, 9, 9, 10, 31, 50])
    parts = [
        to_arrow(frame[a:b].copy()) if chunking == "copies" else to_arrow(frame)[a:b]
        for a, b in bounds
    ]
    X = pa.concat_tables(parts)
    if chunking == "Polars":
        X = pytest.importorskip("polars").from_arrow(X, rechunk=False)
    if chunking == "pandas":
        X = X.to_pandas(types_mapper=pd.ArrowDtype)
    chunks, _ = read_features(X)
    del X, parts, frame  # the chunks must keep their own memory alive
    assert isinstance(chunks, ChunkedColumns)
    for start, stop, step in rng.integers([0, 0, 1], [55, 55, 4], (200, 3)):
        assert np.array_equal(chunks[start:stop:step], expected[start:stop:step])
        if start < stop <= 50:
            assert np.array_equal(
                chunks.get_row_view(start, stop)[::step], expected[start:stop:step]
            )
    for invalid_index in (-1, 50):
        with pytest.raises(IndexError):
            chunks[np.array([invalid_index])]
    rows = rng.permutation(50)
    assert np.array_equal(chunks[rows], expected[rows])
