"""Real datasets with hundreds to thousands of features, built as practitioners build them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse
lazy from sklearn.datasets import load_sample_image
lazy from sklearn.feature_extraction.image import extract_patches_2d
lazy from sklearn.feature_extraction.text import TfidfVectorizer
lazy from sklearn.kernel_approximation import RBFSampler
lazy from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, scale

from gdperf.arrays import Array
from gdperf.study.datasets.house_prices import load_house_prices
from gdperf.study.datasets.real import REAL_TABLES, read_r_dataset, split_problem
from gdperf.study.datasets.synthetic import Problem

type Design = tuple[Any, Array]  # X and y

_MAX_DENSE_ROWS = 25_000  # leaves 20,000 for training, as in the synthetic crossover
_MAX_DEPTH_ERROR = 2  # in percent of the width; rounding the sizes explains at most 0.3
_FLIGHT_COUNT = 100_000
_PATCH_SIDE = 25  # pixels; odd, so that one is in the center
_INTERACTING_COLUMNS = 43


def _build_lags(package: str, item: str, column: str, n: int = 730) -> Design:
    """Predict each value of a series from the n values before it."""
    series = read_r_dataset(package, item)[column].interpolate().to_numpy()
    windows = sliding_window_view(series, n + 1)[-_MAX_DENSE_ROWS:]
    return windows[:, :-1], windows[:, -1]


def _read_diamonds() -> Design:
    """Return nine standardized columns, with each grade as its rank, and the log of the price."""
    frame = read_r_dataset("ggplot2", "diamonds")
    # A size of 0 or 58 mm is an entry error. Its fourth power would outweigh all the other rows.
    depth_error = 200 * frame["z"] / (frame["x"] + frame["y"]) - frame["depth"]
    frame = frame[depth_error.abs() < _MAX_DEPTH_ERROR].sample(_MAX_DENSE_ROWS, random_state=0)
    grades = {
        "cut": ["Fair", "Good", "Very Good", "Premium", "Ideal"],
        "color": list("JIHGFED"),
        "clarity": ["I1", "SI2", "SI1", "VS2", "VS1", "VVS2", "VVS1", "IF"],
    }
    ranks = [frame[name].map(levels.index) for name, levels in grades.items()]
    columns = np.column_stack([frame[list(REAL_TABLES["diamonds"].numeric_columns)], *ranks])
    return scale(columns), np.log(frame["price"].to_numpy(float))


def _build_polynomial() -> Design:
    columns, y = _read_diamonds()
    return PolynomialFeatures(4, include_bias=False).fit_transform(columns), y


def _build_fourier_features(n: int = 2_000) -> Design:
    columns, y = _read_diamonds()
    return RBFSampler(gamma="scale", n_components=n, random_state=0).fit_transform(columns), y


def _build_relu_activations(n: int = 1_536) -> Design:
    """Return the output of one random layer, in float32 as a neural network gives it."""
    columns, y = _read_diamonds()
    rng = np.random.default_rng(0)
    weights, biases = rng.standard_normal((columns.shape[1], n)), rng.standard_normal(n)
    return np.maximum(columns @ weights + biases, 0).astype(np.float32), y


def _build_image_patches() -> Design:
    """Predict the brightness of a patch's central pixel from the colors of the other pixels."""
    image, shape = load_sample_image("china.jpg"), (_PATCH_SIDE, _PATCH_SIDE)
    patches = extract_patches_2d(image, shape, max_patches=_MAX_DENSE_ROWS, random_state=0)
    pixels, center = patches.reshape(len(patches), -1, 3), _PATCH_SIDE**2 // 2
    X = np.delete(pixels, center, axis=1).reshape(len(pixels), -1)
    return X.astype(np.float32) / 255, pixels[:, center].mean(axis=1) / 255


def _build_interactions() -> Design:
    """Return the columns most correlated with the log of the price, and each pair's product."""
    design = load_house_prices().build_design("one-hot")
    columns, y = scale(design.X), np.log(design.y)
    strongest = np.argsort(-np.abs(y @ columns))[:_INTERACTING_COLUMNS]
    products = PolynomialFeatures(2, interaction_only=True, include_bias=False)
    return products.fit_transform(columns[:, strongest]), y


def _build_title_words(n: int = 4_000) -> Design:
    films = read_r_dataset("ggplot2movies", "movies")
    X = TfidfVectorizer(max_features=n).fit_transform(films["title"].fillna(""))
    return sparse.csr_array(X), films["rating"].to_numpy(float)


def _build_flight_categories() -> Design:
    table = REAL_TABLES["flights"]
    numeric, categorical = (
        ["dep_delay", "distance"],
        ["tailnum", "hour", *table.categorical_columns],
    )
    frame = read_r_dataset(table.package, table.item)[[table.target, *numeric, *categorical]]
    frame = frame.dropna().sample(_FLIGHT_COUNT, random_state=0)
    blocks = [scale(frame[numeric]), OneHotEncoder().fit_transform(frame[categorical])]
    return sparse.csr_array(sparse.hstack(blocks)), frame[table.target].to_numpy(float)


@dataclass(frozen=True)
class WideDataset:
    source: str
    build_design: Callable[..., Design]  # takes the feature count `n`, if that can vary


_DIAMONDS = "of the diamonds in R's ggplot2, for the log of their price"
WIDE_DATASETS = {
    "temperature lags": WideDataset(
        "daily highs in Clemson, from the days before them (NOAA, in R's stevedata)",
        partial(_build_lags, "stevedata", "clemson_temps", "tmax"),
    ),
    "electricity lags": WideDataset(
        "half-hourly demand in Victoria, from the half hours before it (R's fpp2)",
        partial(_build_lags, "fpp2", "elecdemand", "Demand", n=1_008),
    ),
    "polynomial": WideDataset(f"all terms up to degree 4 {_DIAMONDS}", _build_polynomial),
    "Fourier features": WideDataset(f"random cosines {_DIAMONDS}", _build_fourier_features),
    "ReLU activations": WideDataset(f"a random layer {_DIAMONDS}", _build_relu_activations),
    "image patches": WideDataset(
        "a pixel from its neighbors, in scikit-learn's china.jpg (by danielbuechele, CC BY 2.0)",
        _build_image_patches,
    ),
    "house interactions": WideDataset(
        "products of pairs of columns of De Cock's Ames data, for the log of the price",
        _build_interactions,
    ),
    "title words": WideDataset(
        "ratings of films, from the TF-IDF of their titles (IMDb, in R's ggplot2movies)",
        _build_title_words,
    ),
    "flight categories": WideDataset(
        f"a column for each aircraft, for the {REAL_TABLES['flights'].source}",
        _build_flight_categories,
    ),
}


def load_wide_dataset(name: str, feature_count: int | None = None, seed: int = 0) -> Problem:
    """Build one of `WIDE_DATASETS`, with 20% of the rows held out.

    Parameters
    ----------
    name : str
        A key of `WIDE_DATASETS`.
    feature_count : int, optional
        The number of lags, Fourier features, activations or words. Other datasets have one size.
    seed : int
        Selects the held-out rows.

    Returns
    -------
    Problem
        Its X is a CSR array for "title words" and "flight categories", and otherwise dense.
    """
    dataset = WIDE_DATASETS[name]
    X, y = dataset.build_design(n=feature_count) if feature_count else dataset.build_design()
    return split_problem(X, y, dataset.source, seed)
