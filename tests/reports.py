"""Subsets of the reference run, as inputs for report tests."""

from copy import deepcopy
from dataclasses import replace
from functools import cache
from pathlib import Path

from gdperf.study.results.storage import load_run

ROOT = Path(__file__).parents[1]
REFERENCE_FILE = max(ROOT.glob("results/*/*_reference.json"), key=lambda path: path.name)


@cache
def load_reference_run():
    return load_run(REFERENCE_FILE)


def select_scenarios(*scenarios, **overrides):
    measurements = [
        measurement
        for measurement in load_reference_run().measurements
        if measurement.scenario in scenarios
    ]
    return replace(load_reference_run(), measurements=deepcopy(measurements), **overrides)


def scale_timings(run, factor, cpu="Old laptop"):
    measurements = [
        replace(result, rounds=[factor * seconds for seconds in result.rounds])
        for result in run.measurements
    ]
    return replace(run, measurements=measurements, machine=run.machine | {"cpu": cpu})
