"""What noisy timings support: bounds on times and on their ratios, and a note on the noise.

Noise only adds time, so a measurement's median round is the upper bound of its undisturbed time.
"""

import math
from collections.abc import Callable, Iterable
from statistics import fmean
from typing import NamedTuple

from gdperf.study.results.formatting import format_ratio
from gdperf.study.results.measurement import Measurement
from gdperf.study.results.timing_statistics import SINGLE_ROUND_NOISE_RATIO, compute_noise_ratio

UNKNOWN_RATIO = "an unknown number of times"  # completes “… as fast” and “… as long”

MAX_BACKGROUND_CORES = 0.3  # background load above this visibly disturbs timings
# Above this load, BLAS's threads can wait for a descheduled thread in every round.
_MAX_BOUNDED_LOAD_CORES = 0.5
# Over the fastest round. On an idle machine, about 19 in 20 measurements stay below these.
_MAX_MEDIAN_RATIO, _MAX_UPPER_QUARTILE_RATIO = 1.5, 2.0
# A longer call averages out interruptions and cold caches, which can double a shorter one.
_MIN_SINGLE_ROUND_SECONDS, _SHORT_ROUND_NOISE_RATIO = 1.0, 2.0
# Upper bound over lower bound: an idle machine's ratios stay within the first, and a range beyond
# the second does not even give the order of magnitude.
_MAX_POINT_WIDTH, _MAX_RANGE_WIDTH = 1.5, 10.0


class RatioEstimate(NamedTuple):
    """A ratio of median times, with the bounds that the noise allows. They may be 0 and inf."""

    value: float
    lower_bound: float
    upper_bound: float

    @property
    def is_precise(self) -> bool:
        return self.upper_bound <= _MAX_POINT_WIDTH * self.lower_bound

    def format(self, format_value: Callable[[float], str] = format_ratio) -> str:
        """Return the value, or if the noise forbids it a range, a bound or `UNKNOWN_RATIO`."""
        if self.is_precise:
            return format_value(self.value)
        if self.upper_bound <= _MAX_RANGE_WIDTH * self.lower_bound:
            return f"{format_value(self.lower_bound)} to {format_value(self.upper_bound)}"
        if self.lower_bound > 1:
            return f"at least {format_value(self.lower_bound)}"
        return UNKNOWN_RATIO


def estimate_ratio(numerator: Measurement, denominator: Measurement) -> RatioEstimate:
    """Return the time of `numerator` over that of `denominator`. Both must have rounds."""
    min_denominator = estimate_min_seconds(denominator)
    return RatioEstimate(
        numerator.seconds / denominator.seconds,
        estimate_min_seconds(numerator) / denominator.seconds,
        numerator.seconds / min_denominator if min_denominator else math.inf,
    )


def estimate_mean_ratio(estimates: Iterable[RatioEstimate]) -> RatioEstimate:
    """Return the geometric means of the values and of the bounds of one or more `estimates`."""

    def compute_mean(ratios: tuple[float, ...]) -> float:
        return math.exp(fmean(map(math.log, ratios))) if all(ratios) else 0.0

    return RatioEstimate(*map(compute_mean, zip(*estimates, strict=True)))


def estimate_min_seconds(measurement: Measurement) -> float:
    """Return a lower bound of the undisturbed time, or 0 if every round may be far too slow."""
    if measurement.other_load > _MAX_BOUNDED_LOAD_CORES:
        return 0.0
    if _is_short_single_round(measurement):
        return measurement.seconds / _SHORT_ROUND_NOISE_RATIO
    if len(measurement.rounds) == 1:
        return measurement.seconds / SINGLE_ROUND_NOISE_RATIO
    if _has_disagreeing_rounds(measurement):  # the fastest round may be disturbed too
        return min(measurement.rounds) / compute_noise_ratio(measurement.rounds)
    return sorted(measurement.rounds)[len(measurement.rounds) // 4]  # the lower quartile


def is_mostly_unbounded(measurements: Iterable[Measurement]) -> bool:
    """Return whether most of the timed `measurements` have no lower bound, and so no ranking."""
    bounds = [estimate_min_seconds(item) for item in measurements if item.rounds]
    return bounds.count(0) > len(bounds) / 2


def describe_noise(measurements: Iterable[Measurement]) -> str:
    """Return a plain-text note on the noise in the correct, timed `measurements`, or ""."""
    unique = {id(item): item for item in measurements}.values()
    timed = [item for item in unique if item.is_correct and item.rounds]
    causes, total = [], len(timed)
    if loads := [item.other_load for item in timed if item.other_load > MAX_BACKGROUND_CORES]:
        causes.append(f"{len(loads)} of {total} ran on a busy machine ({max(loads):.1f} cores)")
    if disagreeing := list(filter(_has_disagreeing_rounds, timed)):
        spread = max(max(item.rounds) / min(item.rounds) for item in disagreeing)
        causes.append(f"{len(disagreeing)} of {total} had rounds up to {spread:,.1f}× apart")
    if single_round_count := sum(map(_is_short_single_round, timed)):
        causes.append(f"{single_round_count} of {total} had only one short round")
    return f"Noisy timings: {'; '.join(causes)}." if causes else ""


def _has_disagreeing_rounds(measurement: Measurement) -> bool:
    rounds = sorted(measurement.rounds)
    upper_quartile = rounds[3 * len(rounds) // 4]
    return (
        compute_noise_ratio(rounds) > _MAX_MEDIAN_RATIO
        or upper_quartile > _MAX_UPPER_QUARTILE_RATIO * rounds[0]
    )


def _is_short_single_round(measurement: Measurement) -> bool:
    return len(measurement.rounds) == 1 and measurement.seconds < _MIN_SINGLE_ROUND_SECONDS
