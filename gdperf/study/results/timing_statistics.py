"""The statistics of timings within one run: noise, and rankings and ties by median round time."""

import math
from collections.abc import Iterable, Sequence
from statistics import median

from gdperf.study.results.measurement import Measurement

_MIN_RELATIVE_NOISE = 0.05  # a few rounds can agree by chance; two runs seldom agree more closely
SINGLE_ROUND_NOISE_RATIO = 1.15  # two single timings of one large fit can differ by this much


def compute_noise_ratio(rounds: Sequence[float]) -> float:
    """Return the median round time over the minimum."""
    return median(rounds) / min(rounds)


def estimate_relative_noise(measurement: Measurement) -> float:
    """Return the relative uncertainty of the measurement's time."""
    deviations = [abs(math.log(seconds / measurement.seconds)) for seconds in measurement.rounds]
    return max(_MIN_RELATIVE_NOISE, median(deviations))


def rank_measurements(measurements: Iterable[Measurement]) -> list[Measurement]:
    """Sort the correct measurements by time, followed by the others."""
    return sorted(measurements, key=lambda item: item.seconds if item.is_correct else math.inf)


def find_winners(measurements: Iterable[Measurement]) -> list[Measurement]:
    """Return the fastest correct measurement, followed by any within noise of it (a tie).

    Two are within noise if their medians differ by at most 5%, or if the slower one's minimum
    is at most the faster one's median.
    """
    timed = rank_measurements(item for item in measurements if item.is_correct and item.rounds)
    return [
        item
        for item in timed
        if item.seconds <= (1 + _MIN_RELATIVE_NOISE) * timed[0].seconds
        or min(item.rounds) <= timed[0].seconds
    ]


def find_pair_winner(first: Measurement, second: Measurement) -> Measurement | None:
    """Return the faster of two correct measurements, or None for a tie.

    The tolerance is wider than that of `find_winners` if either has only one round.
    """
    faster, slower = rank_measurements([first, second])
    has_single_round = min(len(first.rounds), len(second.rounds)) == 1
    if has_single_round and slower.seconds / faster.seconds < SINGLE_ROUND_NOISE_RATIO:
        return None
    return faster if len(find_winners([first, second])) == 1 else None
