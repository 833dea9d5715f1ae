"""The problems that the scenarios of several experiments fit."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import pytest

from gdperf.errors import InputError
from gdperf.study.datasets.house_prices import HousePrices, load_house_prices
from gdperf.study.datasets.sampled import HELD_OUT_ROWS, sample_problem
from gdperf.study.datasets.synthetic import Problem
from gdperf.study.harness.benchmark_context import BenchmarkContext
from gdperf.study.harness.reference import compute_reference_fit


def create_sampled_problem(
    study: BenchmarkContext, m: int, n: int, condition: float, **options: Any
) -> Problem:
    """Create a problem with realistic noise, and register it as the data of the case."""
    study.require_memory(8.0 * (2 * (m + HELD_OUT_ROWS) * n + 5 * n * n))
    return study.use_problem(sample_problem(m, n, condition, **options))


@cache
def load_house_prices_or_skip(directory: Path | None) -> HousePrices:
    try:
        return load_house_prices(directory)
    except InputError as error:
        pytest.skip(str(error))


def attach_condition_number(problem: Problem) -> Problem:
    return replace(problem, condition=compute_reference_fit(problem.X, problem.y).condition)
