"""Label several runs, and select the measurements on which they can be compared."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gdperf.study.results.measurement import Measurement
from gdperf.study.results.run import Run

type _MeasurementKey = tuple[str, str]  # (setting, solver)

# The name that a run is saved under by default, which says nothing of where it was measured.
_DEFAULT_FILE_NAME = re.compile(r"\d{4,}_(quick|default|full|experiments)(_partial)?")


class Exclusion(NamedTuple):
    run: str
    scenario: str
    measurement_count: int
    reason: str


def describe_machine(run: Run) -> str:
    cores = run.machine.get("cores")
    count = "" if cores is None else f", {cores} {'core' if cores == 1 else 'cores'}"
    return f"{run.machine.get('cpu') or 'an unknown processor'}{count}"


def _get_given_name(run: Run) -> str:
    """Return the run's label, or else its file's name, or its machine if that is a default name."""
    if run.label or (run.path and not _DEFAULT_FILE_NAME.fullmatch(run.path.stem)):
        return run.name
    return describe_machine(run)


def label_runs(runs: Sequence[Run]) -> dict[str, Run]:
    """Return the runs keyed by the shortest labels that distinguish them."""
    attribute_getters: list[Callable[[Run], str]] = [
        _get_given_name,
        describe_machine,
        lambda run: run.date[:10],
        lambda run: f"commit {str(run.commit.get('id') or 'unknown')[:7]}",
        lambda run: run.date[11:16],
    ]
    names: list[tuple[str, ...]] = [(run.label,) if run.label else () for run in runs]
    for get_attribute in attribute_getters:
        pairs = zip(names, map(get_attribute, runs), strict=True)
        extended = [name if value in name else (*name, value) for name, value in pairs]
        is_partly_labeled = any(names) and not all(names)
        if len(set(extended)) > len(set(names)) or is_partly_labeled:
            names = extended
    labels = [", ".join(name) or describe_machine(runs[0]) for name in names]
    if len(set(labels)) < len(labels):
        labels = [f"{label} (run {number})" for number, label in enumerate(labels, 1)]
    return dict(zip(labels, runs, strict=True))


def select_comparable(runs: Mapping[str, Run]) -> tuple[dict[str, Run], list[Exclusion]]:
    """Return the runs restricted to the same solvers and problems, and the exclusions.

    Each scenario is matched separately, so one short run does not empty the whole comparison.
    """
    kept: dict[str, list[Measurement]] = {label: [] for label in runs}
    reasons: Counter[tuple[str, str, str]] = Counter()
    scenarios = (result.scenario for run in runs.values() for result in run.measurements)
    for scenario in dict.fromkeys(scenarios):
        by_run = {
            label: {
                (result.case_label, result.solver): result
                for result in run.measurements
                if result.scenario == scenario
            }
            for label, run in runs.items()
        }
        group, shared = _find_largest_group(by_run)
        for label, by_key in by_run.items():
            for key, measurement in by_key.items():
                if label in group and key in shared:
                    kept[label].append(measurement)
                else:
                    others = [by_run[other].get(key) for other in runs if other != label]
                    reasons[label, scenario, _explain_exclusion(measurement, others)] += 1
    exclusions = [Exclusion(run, name, count, why) for (run, name, why), count in reasons.items()]
    restricted = {label: replace(run, measurements=kept[label]) for label, run in runs.items()}
    return restricted, exclusions


def _find_largest_group(
    by_run: Mapping[str, dict[_MeasurementKey, Measurement]],
) -> tuple[list[str], set[_MeasurementKey]]:
    """Return the largest group of two or more runs with common measurements, and their keys."""
    best: tuple[list[str], set[_MeasurementKey]] = ([], set())
    for first in by_run:
        group, shared = [first], set(by_run[first])
        for label, by_key in by_run.items():
            matching = {
                key
                for key in shared & by_key.keys()
                if all(
                    by_key[key].data.is_same_problem(by_run[member][key].data) for member in group
                )
            }
            if matching and label != first:
                group, shared = [*group, label], matching
        if len(group) > max(len(best[0]), 1):
            best = group, shared
    return best


def _explain_exclusion(measurement: Measurement, others: list[Measurement | None]) -> str:
    if any(other and not measurement.data.is_same_problem(other.data) for other in others):
        return "another run measured it on different data"
    return "another run did not measure it" if any(others) else "no other run measured it"
