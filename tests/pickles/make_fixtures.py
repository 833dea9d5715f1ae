"""Pickle fitted estimators with their predictions, using whichever gdperf is on the path.

    PYTHONPATH=CHECKOUT python tests/pickles/make_fixtures.py OUTPUT.pickle [DATASET ...]

Each committed file is named after the commit or the state version that wrote it. Add a file for a
new state version, and never regenerate an existing one.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import gdperf

ESTIMATOR_NAMES = (
    "LeastSquares",
    "LeastSquaresCV",
    "NormalEquation",
    "GradientDescent",
    "StochasticGradientDescent",
)
FITTED_ROWS, REMAINING_ROWS = slice(200), slice(200, None)


def load_datasets():
    """Return (X, y, sample_weight) by name. Together they fill every part of the state."""
    table = pd.read_csv(Path(__file__).parent / "b3093f2" / "data.csv")
    frame, y = table[["p", "q", "r"]], table["y"].to_numpy()
    index = np.arange(len(y))
    weights = 1.0 + index % 3
    with_sentinel = frame.assign(p=frame["p"].mask(index == 7, 99999999), copy=frame["q"])
    return {
        "array": (frame.to_numpy(), y, None),
        "frame": (frame, y, None),
        "multioutput": (frame.to_numpy(), np.column_stack([y, y**2]), weights),
        "categories": (frame.assign(town=table["town"].astype("category")), y, weights),
        "integers": (frame.assign(time=2**60 + index), y, None),
        "sentinel": (with_sentinel.astype(np.float32), y, None),
    }


def select_rows(dataset, rows):
    return [None if part is None else part[rows] for part in dataset]


def make_test_features(X):
    """Return the remaining rows, with an unseen level and a missing one in any category."""
    X = X[REMAINING_ROWS]
    if "town" not in getattr(X, "columns", ()):
        return X
    return X.assign(town=pd.Categorical(["unseen", None, *X["town"].iloc[2:]]))


def fit_models(dataset_names=None):
    """Return an estimator for each (class name, method, dataset name)."""
    models = {}
    for dataset_name, dataset in load_datasets().items():
        if dataset_names and dataset_name not in dataset_names:
            continue
        for name in filter(gdperf.__all__.__contains__, ESTIMATOR_NAMES):
            for method in ("fit", "partial_fit"):
                model = getattr(gdperf, name)()
                if "random_state" in model.get_params():
                    model.set_params(random_state=0)
                if hasattr(model, method):
                    getattr(model, method)(*select_rows(dataset, slice(100)))
                    rows = FITTED_ROWS if method == "fit" else slice(100, 200)
                    getattr(model, method)(*select_rows(dataset, rows))
                    models[name, method, dataset_name] = model
    return models


if __name__ == "__main__":
    datasets = load_datasets()
    fixtures = {
        key: (model, model.predict(make_test_features(datasets[key[-1]][0])[:5]))
        for key, model in fit_models(sys.argv[2:]).items()
    }
    Path(sys.argv[1]).write_bytes(pickle.dumps(fixtures))
