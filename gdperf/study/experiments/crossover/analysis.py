"""The feature count at which descent overtakes the normal equation, and the search for it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from gdperf.study.experiments.shared.pairwise import PairwiseComparison
from gdperf.study.experiments.shared.saved_values import CaseParameters

_MIN_SIZE_RATIO = 1.3  # sizes closer than this differ in time by little more than noise
_EXTENSION_FACTOR = 1.5  # multiplies the feature count to extend a sweep
_MAX_REVERSIBLE_SPEEDUP = 1.5  # the largest speedup that one such extension can reverse


class CrossoverCase(CaseParameters):
    condition: float  # the population's κ; the measurement has the sample's


class Crossover(NamedTuple):
    """The feature counts between which descent becomes, and stays, the faster method."""

    last_loss: int | None  # None if descent lost at no size
    first_win: int | None  # None if it did not win at the largest


def find_crossover(comparisons: Iterable[PairwiseComparison]) -> Crossover:
    """Find the crossover in comparisons that differ only in their feature count."""
    by_size = sorted(comparisons, key=lambda comparison: comparison.n)
    first_win = None
    while by_size and by_size[-1].winner == "iterative":
        first_win = by_size.pop().n
    losses = [comparison.n for comparison in by_size if comparison.winner == "direct"]
    return Crossover(max(losses, default=None), first_win)


def describe_crossover(comparisons: Iterable[PairwiseComparison | None]) -> str:
    """Return text that completes “descent …”. Undecided sizes are left out."""
    decided = sorted(filter(None, comparisons), key=lambda comparison: comparison.n)
    return describe_interval(find_crossover(decided), decided) if decided else "was not compared"


def describe_interval(bounds: Crossover, comparisons: Sequence[PairwiseComparison]) -> str:
    if bounds.first_win is None:
        has_win, max_n = any(pair.winner == "iterative" for pair in comparisons), comparisons[-1].n
        text = f"{'was not faster at' if has_win else 'never won, up to'} {max_n:,} features"
        has_tie = any(pair.winner == "tie" and pair.n == max_n for pair in comparisons)
        return f"{text}, where at best it tied" if has_tie else text
    if bounds.last_loss is None:
        return f"was faster from {bounds.first_win:,} features, and lost at no size"
    return f"became faster somewhere between {bounds.last_loss:,} and {bounds.first_win:,} features"


def select_extension_size(comparisons: Mapping[int, PairwiseComparison | None]) -> int | None:
    """Return a larger feature count to time, if descent nearly won at the largest so far."""
    last = comparisons[max(comparisons)]
    if not last or last.winner == "iterative" or not last.iterative.is_correct:
        return None
    return round(_EXTENSION_FACTOR * last.n) if last.speedup < _MAX_REVERSIBLE_SPEEDUP else None


def select_bisection_size(comparisons: Mapping[int, PairwiseComparison | None]) -> int | None:
    """Return the feature count that narrows the crossover interval most, or None if none does."""
    low, high = find_crossover(filter(None, comparisons.values()))
    if low is None or high is None:
        return None
    interval_sizes = sorted(n for n in comparisons if low <= n <= high)
    small, large = max(pairwise(interval_sizes), key=lambda pair: pair[1] / pair[0])
    middle = int(float(f"{math.sqrt(small * large):.2g}"))
    return middle if large > _MIN_SIZE_RATIO * small and middle not in comparisons else None
