"""Regression and cost model calibration on simulated timings."""

from itertools import product

import numpy as np
import pytest
from simulated import build_run

from gdperf.study.cost_model.advice import rank_solvers
from gdperf.study.cost_model.calibration import CostModel
from gdperf.study.cost_model.operation_counts import CostQuery
from gdperf.study.results.measurement import DatasetInfo, Measurement
from gdperf.study.results.regression import fit_cost_coefficients, fit_exponent


@pytest.mark.parametrize("point_count", [3, 8])
def test_exponent_intervals_have_95_percent_coverage(point_count):
    rng, sizes = np.random.default_rng(0), np.geomspace(400, 4000, point_count)
    fits = [
        fit_exponent(sizes, sizes**2.8 * rng.lognormal(0, 0.1, point_count)) for _ in range(1000)
    ]
    assert np.mean([fit.value for fit in fits]) == pytest.approx(2.8, abs=0.01)
    assert 0.93 < np.mean([abs(fit.value - 2.8) <= fit.margin for fit in fits]) < 0.97


def test_cost_coefficient_intervals_have_95_percent_coverage():
    rng, expected = np.random.default_rng(0), np.array([3e-4, 5e-10, 1e-11])
    counts = np.array(
        [[1, m * n, m * n * n] for m, n in product([1e3, 1e4, 1e5, 1e6], [5, 30, 200, 900])]
    )
    fits = np.array(
        [
            fit_cost_coefficients(counts, counts @ expected * rng.normal(1, 0.08, 16))
            for _ in range(1000)
        ]
    )
    values, margins = fits[..., 0], fits[..., 1]
    assert values.mean(axis=0) == pytest.approx(expected, rel=0.02)
    assert (np.abs(values - expected) <= margins).mean(axis=0) == pytest.approx(
        [0.95] * 3, abs=0.025
    )


def test_cost_model_interpolates_to_an_unmeasured_shape():
    def compute_seconds(m, n):
        return 3e-4 + 5e-10 * m * n + 1e-11 * m * n * n + 8e-12 * n**3

    rng = np.random.default_rng(0)
    measurements = [
        Measurement(
            "solve",
            "right",
            [compute_seconds(m, n) * rng.normal(1, 0.05)],
            scenario="calibration",
            data=DatasetInfo("synthetic", m, n),
        )
        for m, n in product([4_000, 30_000, 200_000], [10, 100, 700, 3_000])
    ]
    model = CostModel.from_run(build_run(measurements))
    assert model.predict("solve", CostQuery(70_000, 1_500)).seconds == pytest.approx(
        compute_seconds(70_000, 1_500), rel=0.1
    )
    assert not model.find_extrapolated_sizes(CostQuery(70_000, 1_500))
    assert "features" in model.find_extrapolated_sizes(CostQuery(70_000, 15_000))


@pytest.mark.parametrize("shape", [(100, 100_000), (10**6, 10**5), (50_000, 20_000), (10**7, 5)])
def test_predicted_times_exceed_the_memory_bandwidth_bound(shape):
    query = CostQuery(*shape)
    seconds = {
        item.solver: item.seconds for item in rank_solvers(CostModel.load_reference(), query)
    }
    assert min(seconds.values()) > 8 * query.m * query.n / 2e11
    assert seconds["GradientDescent"] > seconds["LeastSquares"]
