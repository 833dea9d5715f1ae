"""The significance test of `diff` and `continuous`: the sign test on ratios of paired times.

It assumes no distribution and ignores magnitudes. That suits a busy machine, where a stalled
thread can make a few rounds 30 times as long as the others.
"""

from collections.abc import Sequence
from typing import NamedTuple

lazy from scipy.stats import quantile_test


class MedianInterval(NamedTuple):
    lower_bound: float
    upper_bound: float


def compute_median_interval(ratios: Sequence[float], significance: float) -> MedianInterval:
    """Return the values that the sign test does not reject as the median of `ratios`.

    `significance` is the level of each one-sided test. If there are too few ratios to reach it,
    return their range, which is the widest interval that they give.
    """
    if 0.5 ** len(ratios) > significance:
        return MedianInterval(min(ratios), max(ratios))
    interval = quantile_test(ratios, p=0.5).confidence_interval(1 - 2 * significance)
    return MedianInterval(float(interval.low), float(interval.high))
