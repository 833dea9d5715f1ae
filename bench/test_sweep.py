"""Whole fits at every combination of --features, --rows, --threads, --dtype and --condition."""

import pytest

from gdperf.study.harness.benchmark_context import BenchmarkContext
from gdperf.study.harness.sweep import SweepPoint


@pytest.mark.scaling  # so that `-k scaling` selects it too
def test_sweep(study: BenchmarkContext, sweep_point: SweepPoint) -> None:
    """Vary the axes that the flags give. Without those flags it has no cases."""
    study.benchmark_sweep_point(sweep_point)
