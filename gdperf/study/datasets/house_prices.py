"""The House Prices dataset, read and encoded by the same code as a user's table."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
lazy from sklearn.model_selection import KFold

from gdperf.errors import InputError
from gdperf.study.datasets.real import read_r_dataset
from gdperf.study.datasets.synthetic import HeldOut, Problem
from gdperf.tables.column_types.numbers import NumberType
from gdperf.tables.options import TableOptions
from gdperf.tables.readers.parquet import convert_arrow
from gdperf.tables.training import (
    DataSplit,
    DesignData,
    TrainingTable,
    build_table,
    read_training_table,
)
lazy from gdperf.estimators import LeastSquares

DESIGNS = ("OverallQual", "numeric", "one-hot")

_TARGET = "SalePrice"
_DOWNLOAD_HINT = (
    "pass a directory with train.csv from Kaggle's 'House Prices: Advanced Regression Techniques' "
    "as --house-prices DIR, or get De Cock's Ames data by installing the extra `ames`"
)


@dataclass(frozen=True)
class HousePrices:
    source: str
    table: TrainingTable

    def build_design(self, name: str) -> DesignData:
        """Return the design `name`, one of `DESIGNS`, on all rows."""
        return self._select_columns(name).to_matrix()

    def build_split(self, name: str, seed: int = 0) -> DataSplit:
        """Split a design, encoded from its training rows. The split depends only on `seed`."""
        return self._select_columns(name).split_matrices(seed)

    def build_problem(self, name: str, seed: int = 0) -> Problem:
        """Return the result of `build_split` as a `Problem`."""
        X, y, X_test, y_test = self.build_split(name, seed)
        return Problem(X, y, held_out=HeldOut(X_test, y_test), source=self.source, seed=seed)

    def compute_cross_validated_log_rmse(
        self, alpha: float, folds: int = 5, seed: int = 0
    ) -> float:
        """Return Kaggle's score for `gdperf fit --log-target --alpha`, computed out of fold."""
        errors = []
        for rows in KFold(folds, shuffle=True, random_state=seed).split(self.table.y):
            X, y, X_test, y_test = self.table.split_rows(*rows)
            model = LeastSquares(alpha=alpha).fit(X, np.log(y))
            errors.append(model.predict(X_test) - np.log(y_test))
        return float(np.sqrt(np.mean(np.concatenate(errors) ** 2)))

    def _select_columns(self, design: str) -> TrainingTable:
        features = self.table.features
        columns = {
            "OverallQual": ["OverallQual"],
            "numeric": [
                feature.name for feature in features if isinstance(feature.type, NumberType)
            ],
            "one-hot": [feature.name for feature in features],
        }
        return self.table.select_features(columns[design])


def load_house_prices(directory: Path | None = None) -> HousePrices:
    """Load Kaggle's training file from `directory`, or if that is None its source, Ames."""
    if directory is None:
        return HousePrices("De Cock's Ames housing data", _load_ames_table())
    path = directory / "train.csv"
    if not path.is_file():
        raise InputError(f"{path} does not exist; {_DOWNLOAD_HINT}")
    table = read_training_table(path, TableOptions(_TARGET, id="Id"))
    return HousePrices("Kaggle's House Prices training file", table)


def _load_ames_table() -> TrainingTable:
    try:
        sales = read_r_dataset("openintro", "ames")
    except InputError:
        raise InputError(f"there is no House Prices data; {_DOWNLOAD_HINT}") from None
    sales = (
        sales.drop(columns=["rownames", "Order", "PID"])
        .rename(columns={"area": "GrLivArea", "price": _TARGET})
        .rename(columns=lambda name: re.sub(r"\.|^X(?=\d)", "", name))  # undo R's name mangling
    )
    cells = convert_arrow("the Ames data", pa.Table.from_pandas(sales, preserve_index=False))
    return build_table(cells, TableOptions(_TARGET))
