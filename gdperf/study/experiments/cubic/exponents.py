"""Empirical scaling exponents of time between pairs of measured sizes."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

from gdperf.study.results.measurement import Measurement
from gdperf.study.results.timing_statistics import estimate_relative_noise
from gdperf.study.results.uncertainty import RatioEstimate, estimate_ratio

# With a smaller size ratio, 5% of timing noise would change an exponent by more than 0.15.
_MIN_SIZE_RATIO = 1.8
# With a larger margin, n² and n³ are indistinguishable.
_MAX_EXPONENT_MARGIN = 0.5


class TimeGrowth(NamedTuple):
    """The growth of one operation's time between two sizes."""

    small_size: int
    large_size: int
    time_ratio: RatioEstimate  # time at the large size / time at the small size
    relative_noise: float  # of that ratio

    @property
    def size_ratio(self) -> float:
        return self.large_size / self.small_size

    @property
    def size_label(self) -> str:
        return f"{self.small_size:,} to {self.large_size:,}"

    @property
    def exponent(self) -> float:
        """p, if the time were proportional to size^p."""
        return math.log(self.time_ratio.value) / math.log(self.size_ratio)

    @property
    def margin(self) -> float:
        return self.relative_noise / math.log(self.size_ratio)

    @property
    def is_conclusive(self) -> bool:
        return self.margin <= _MAX_EXPONENT_MARGIN

    def format_exponent(self) -> str:
        return f"{self.exponent:.1f} ± {self.margin:.1f}"


def compute_growth(
    by_size: Mapping[int, Measurement], small_size: int, large_size: int
) -> TimeGrowth:
    first, last = by_size[small_size], by_size[large_size]
    noise = math.hypot(estimate_relative_noise(first), estimate_relative_noise(last))
    ratio = estimate_ratio(last, first)
    if not ratio.lower_bound:
        noise = math.inf
    elif not ratio.is_precise:  # the margin must reach both bounds
        noise = math.log(max(ratio.upper_bound / ratio.value, ratio.value / ratio.lower_bound))
    return TimeGrowth(small_size, large_size, ratio, noise)


def compute_local_growth(by_size: Mapping[int, Measurement]) -> list[TimeGrowth]:
    """Return the growth between consecutive sizes, skipping any too close to the next size."""
    sizes = sorted(by_size, reverse=True)
    selected_sizes = sizes[:1]
    for size in sizes[1:]:
        if selected_sizes[-1] >= _MIN_SIZE_RATIO * size:
            selected_sizes.append(size)
    if len(selected_sizes) == 1 and len(sizes) > 1:
        selected_sizes.append(sizes[-1])
    return [compute_growth(by_size, *pair) for pair in pairwise(reversed(selected_sizes))]


def compute_tenfold_growth(by_size: Mapping[int, Measurement]) -> TimeGrowth:
    """Return the growth to the largest of two or more sizes from that nearest a tenth of it."""
    *smaller_sizes, large_size = sorted(by_size)
    small_size = min(smaller_sizes, key=lambda size: abs(math.log(10 * size / large_size)))
    return compute_growth(by_size, small_size, large_size)
