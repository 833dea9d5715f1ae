"""Detects a slowdown between two measurements whose rounds alternated, as in `continuous`."""

from statistics import median

from gdperf.study.results.measurement import Measurement
from gdperf.study.results.sign_test import compute_median_interval
from gdperf.study.results.slowdown import RegressionStatus, TimeRatio

_SIGNIFICANCE = 0.01  # below the usual 0.05, since the test is repeated as rounds are added


def estimate_paired_ratio(base: Measurement, head: Measurement) -> TimeRatio:
    """Return the median of head time / base time over adjacent rounds, and its bounds."""
    ratios = [new / old for old, new in zip(base.rounds, head.rounds, strict=True)]
    return TimeRatio(median(ratios), *compute_median_interval(ratios, _SIGNIFICANCE))


def classify_paired_ratio(ratio: TimeRatio, threshold: float) -> RegressionStatus:
    """Classify `ratio`. It is inconclusive while its bounds contain `threshold`."""
    if ratio.lower_bound > threshold:
        return "slower"
    if ratio.upper_bound > threshold:
        return "inconclusive"
    return "faster" if ratio.upper_bound < 1 / threshold else None
