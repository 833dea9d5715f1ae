"""Seeded tables with numeric and categorical columns."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gdperf.study.datasets.synthetic import Problem


def make_table_problem(
    row_count: int, numeric_count: int, levels: Sequence[int], seed: int = 0
) -> Problem:
    """Return a problem whose X has the numeric columns, then a category per count in `levels`.

    X is a DataFrame. As with towns or products, a level's frequency is proportional to 1 / rank.
    """
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.standard_normal((row_count, numeric_count))).add_prefix("x")
    y = X.to_numpy() @ rng.standard_normal(numeric_count) + rng.standard_normal(row_count)
    for index, level_count in enumerate(levels):
        frequencies = 1 / np.arange(1, level_count + 1)
        codes = rng.choice(level_count, row_count, p=frequencies / frequencies.sum())
        X[f"c{index}"] = pd.Categorical(codes)
        y += rng.standard_normal(level_count)[codes]
    return Problem(X, y, source="synthetic table", seed=seed)
