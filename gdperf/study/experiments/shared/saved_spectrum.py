"""What a run saves of a dataset's spectrum, and of the ridge at which it was fitted."""

from typing import Self

import numpy as np

from gdperf.study.experiments import Case
from gdperf.study.experiments.shared.pairwise import NORMAL_EQUATION
from gdperf.study.experiments.shared.saved_values import Results
from gdperf.study.harness.spectrum import Spectrum

_BIN_COUNT = 24


class SavedSpectrum(Results):
    """Saved with the normal equation's measurement for the predictions."""

    weaknesses: list[float]  # the edges of bins of directions, from 1 to κ
    direction_counts: list[int]  # in each bin
    remaining_losses: list[float]  # beyond each edge
    effective_condition: float
    alpha: float = 0.0
    overfit_ratio: float = 1.0  # the cross-validated RMSE without a ridge, over the lowest

    @classmethod
    def from_spectrum(cls, spectrum: Spectrum, alpha: float = 0, overfit_ratio: float = 1) -> Self:
        edges = np.geomspace(1, spectrum.weaknesses[-1], _BIN_COUNT + 1)
        counts, _ = np.histogram(spectrum.weaknesses, edges)
        losses = spectrum.remaining_losses[np.searchsorted(spectrum.weaknesses, edges, "right") - 1]
        return cls(
            list(map(_round_value, edges)),
            counts.tolist(),
            list(map(_round_value, losses)),
            _round_value(spectrum.effective_condition),
            alpha,
            _round_value(overfit_ratio),
        )

    @classmethod
    def find_in_case(cls, case: Case) -> Self | None:
        return cls.find_results(case[NORMAL_EQUATION]) if NORMAL_EQUATION in case else None


def _round_value(value: float) -> float:
    return float(f"{value:.4g}")
