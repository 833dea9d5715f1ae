"""Detects a slowdown between two runs that were timed separately. docs/diff.md gives the rule."""

import math
from collections.abc import Sequence
from statistics import median, median_high, median_low
from typing import Literal, NamedTuple

from gdperf.study.results.measurement import Measurement
from gdperf.study.results.sign_test import compute_median_interval
from gdperf.study.results.timing_statistics import compute_noise_ratio

type RegressionStatus = Literal["slower", "inconclusive", "faster"] | None  # None: no change

DEFAULT_SLOWDOWN_THRESHOLD = 1.25
_SIGNIFICANCE = 0.05
# The sign test needs five cases to reach that level. Also, memory and thread placement can double
# every round of a small case between runs, which only many cases average out. So with fewer, the
# threshold is raised to one of these exponents, which gives about 2 and 3 by default.
_MIN_CASE_COUNT = 5
_STRICT_EXPONENT, _STRICTEST_EXPONENT = 3, 5

_MAX_LOAD_FRACTION = 0.25  # of the cores: above this load, even the fastest round may be slow
_MAX_NOISE_RATIO = 1.25  # a solver's typical median / minimum round; about 1.05 on an idle machine
_MIN_FREE_FRACTION = 0.1  # of the cores: the scheduler gives a process some time at any load
_MAX_SIMILAR_LOAD_RATIO = 1.5  # the free cores that are measured under one load vary by this much
# Threads that wait for each other under load can be 30 times as slow as when idle. The rounds then
# disagree, or are so long that a case gets only one or two.
_MIN_STEADY_ROUNDS, _MAX_STEADY_RATIO = 3, 1.5
_MIN_DISTURBED_CASE_COUNT = 3  # one or two cases can be stalled in every round by chance


class TimeRatio(NamedTuple):
    """New time / old time, with the bounds that the noise allows. They may be 0 and inf."""

    value: float
    lower_bound: float
    upper_bound: float
    is_significant: bool = True  # whether the sign test rejects equal times
    load_penalty: float = 1.0  # the factor by which the lower bound allows for the new run's load


class TimingConditions(NamedTuple):
    """The state of the machine during one or more measurements."""

    is_disturbed: bool  # by load or noise, so that every round may be slow
    is_steady: bool  # there are several rounds, and they agree
    free_fraction: float  # of the cores, after other processes' load


class TimingPair(NamedTuple):
    """One solver on one problem, timed in both runs."""

    old: Measurement
    new: Measurement
    old_conditions: TimingConditions
    new_conditions: TimingConditions

    @property
    def drift(self) -> float:
        """The new / old ratio of the machine's calibration time, or 1 if it is unknown."""
        old, new = self.old.calibration_seconds, self.new.calibration_seconds
        return new / old if old and new else 1.0


def build_timing_pairs(
    old: Sequence[Measurement], new: Sequence[Measurement], cores: tuple[int, int]
) -> list[TimingPair]:
    """Pair one solver's measurements, which must be in the same order in `old` and `new`."""
    conditions = _list_conditions(old, cores[0]), _list_conditions(new, cores[1])
    return [TimingPair(*fields) for fields in zip(old, new, *conditions, strict=True)]


def _list_conditions(measurements: Sequence[Measurement], cores: int) -> list[TimingConditions]:
    is_noisy = median(compute_noise_ratio(item.rounds) for item in measurements) > _MAX_NOISE_RATIO
    return [
        TimingConditions(
            is_disturbed=is_noisy or item.other_load > _MAX_LOAD_FRACTION * cores,
            is_steady=len(item.rounds) >= _MIN_STEADY_ROUNDS
            and max(item.rounds) <= _MAX_STEADY_RATIO * min(item.rounds),
            free_fraction=max(1 - item.other_load / cores, _MIN_FREE_FRACTION),
        )
        for item in measurements
    ]


def _summarize_conditions(pairs: Sequence[TimingPair]) -> tuple[TimingConditions, TimingConditions]:
    """Return the typical conditions of the old run and of the new run."""

    def compute_typical(conditions: list[TimingConditions]) -> TimingConditions:
        is_disturbed, is_steady, free_fraction = zip(*conditions, strict=True)
        return TimingConditions(
            median_high(is_disturbed), median_low(is_steady), median(free_fraction)
        )

    return (
        compute_typical([pair.old_conditions for pair in pairs]),
        compute_typical([pair.new_conditions for pair in pairs]),
    )


def is_disturbed(pairs: Sequence[TimingPair]) -> bool:
    """Return whether at least half of the cases were disturbed in either run."""
    return any(conditions.is_disturbed for conditions in _summarize_conditions(pairs))


def estimate_time_ratio(pairs: Sequence[TimingPair]) -> TimeRatio:
    """Return the median ratio over the cases, and its bounds."""
    return _estimate_busy_ratio(pairs) if is_disturbed(pairs) else _estimate_idle_ratio(pairs)


def _estimate_idle_ratio(pairs: Sequence[TimingPair]) -> TimeRatio:
    """Compare the fastest rounds, since noise only adds time."""
    ratios, lower_bounds, upper_bounds = [], [], []
    for pair in pairs:
        ratio = min(pair.new.rounds) / min(pair.old.rounds)
        ratios.append(ratio)
        lower_bounds.append(ratio / compute_noise_ratio(pair.new.rounds) / max(pair.drift, 1))
        upper_bounds.append(ratio * compute_noise_ratio(pair.old.rounds) / min(pair.drift, 1))
    interval = compute_median_interval(ratios, _SIGNIFICANCE)
    is_significant = not interval.lower_bound <= 1 <= interval.upper_bound
    return TimeRatio(
        median(ratios), median_low(lower_bounds), median_high(upper_bounds), is_significant
    )


def _estimate_busy_ratio(pairs: Sequence[TimingPair]) -> TimeRatio:
    """Compare the median rounds, since under load the fastest round is a matter of chance."""
    ratios = [pair.new.seconds / pair.old.seconds for pair in pairs]
    interval = compute_median_interval(ratios, _SIGNIFICANCE)
    old, new = _summarize_conditions(pairs)
    drift = median(pair.drift for pair in pairs)
    new_penalty = _estimate_load_penalty(new, old, len(pairs))
    old_penalty = _estimate_load_penalty(old, new, len(pairs))
    return TimeRatio(
        median(ratios),
        interval.lower_bound / max(drift, new_penalty),
        interval.upper_bound * max(1 / drift, old_penalty),
        load_penalty=new_penalty,
    )


def _estimate_load_penalty(
    conditions: TimingConditions, other_conditions: TimingConditions, case_count: int
) -> float:
    """Return the factor by which load may have slowed a run more than the other run."""
    if not conditions.is_disturbed:
        return 1.0
    load_ratio = other_conditions.free_fraction / conditions.free_fraction
    is_busier = load_ratio > _MAX_SIMILAR_LOAD_RATIO or not other_conditions.is_disturbed
    evidence = conditions.is_steady, case_count >= _MIN_DISTURBED_CASE_COUNT
    is_bounded = all(evidence) if is_busier else any(evidence)
    return max(load_ratio, 1.0) if is_bounded else math.inf


def classify_solver_timings(pairs: Sequence[TimingPair], threshold: float) -> RegressionStatus:
    """Classify all of a solver's cases. It passes only if the upper bound excludes a slowdown."""
    exponent = 1 if len(pairs) >= _MIN_CASE_COUNT else _STRICT_EXPONENT
    ratio = estimate_time_ratio(pairs)
    status = _classify_change(ratio, threshold, exponent)
    return status or ("inconclusive" if ratio.upper_bound > threshold else None)


def classify_subset_timings(pairs: Sequence[TimingPair], threshold: float) -> RegressionStatus:
    """Classify one scenario or case, with a higher threshold because hundreds are tested."""
    has_few_cases = len(pairs) < _MIN_CASE_COUNT
    exponent = _STRICTEST_EXPONENT if has_few_cases else _STRICT_EXPONENT
    ratio = estimate_time_ratio(pairs)
    # Among hundreds of disturbed cases, some are stalled in every round.
    is_testable = not (has_few_cases and is_disturbed(pairs))
    status = _classify_change(ratio, threshold, exponent) if is_testable else None
    return status or ("inconclusive" if ratio.value > threshold**exponent else None)


def _classify_change(ratio: TimeRatio, threshold: float, exponent: int) -> RegressionStatus:
    if not ratio.is_significant:
        return None
    # The exponent and the load penalty both allow for slow threads, so only the larger applies.
    if ratio.lower_bound > max(threshold, threshold**exponent / ratio.load_penalty):
        return "slower"
    return "faster" if ratio.upper_bound < 1 / threshold**exponent else None
