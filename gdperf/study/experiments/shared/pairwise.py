"""The two pairings of a direct method with an iterative one, compared on one problem."""

from typing import Literal, NamedTuple

from gdperf.study.experiments.shared.comparison import Case, format_solver_name, format_two_digits
from gdperf.study.results.measurement import Measurement
from gdperf.study.results.timing_statistics import find_pair_winner, rank_measurements
from gdperf.study.results.uncertainty import estimate_ratio

NORMAL_EQUATION = "solve"
DESCENT_SOLVERS = ("plain descent", "momentum", "stochastic")  # all without preconditioning
PRACTICAL_SOLVERS = ("LeastSquares", "Ridge", "lsqr", "StochasticGradientDescent")
THIRD_METHOD = "LeastSquares (predictions)"  # in neither pairing
TUNED_BASELINE = "tuned SGDRegressor"  # tuned on the held-out rows, so in neither pairing

# Each forms all of XᵀX, except where its method shows that it switched to iterating on sparse X.
_GRAM_SOLVERS = (NORMAL_EQUATION, "LeastSquares", "Ridge")
_MATRIX_FREE_METHODS = ("conjugate gradient", "sparse_cg")

type PairwiseWinner = Literal["direct", "iterative", "tie"]


class Pairing(NamedTuple):
    name: str
    direct_label: str
    iterative_label: str
    solvers: tuple[str, ...]


TEXTBOOK = Pairing(
    "the textbook's pairing", "the normal equation", "descent", (NORMAL_EQUATION, *DESCENT_SOLVERS)
)
PRACTICAL = Pairing(
    "the practical pairing",
    "the best direct method",
    "the best iterative method",
    TEXTBOOK.solvers + PRACTICAL_SOLVERS,
)
PAIRING_DEFINITIONS = (
    "**The textbook's pairing** sets the normal equation against plain, momentum and stochastic "
    "descent, none of them preconditioned. **The practical pairing** sets the fastest method that "
    "forms all of XᵀX against the fastest that iterates instead, which may also be conjugate "
    "gradient, or descent that preconditioned steps finish."
)


class PairwiseComparison(NamedTuple):
    direct: Measurement
    iterative: Measurement  # the fastest that met the goal, or else one that did not
    winner: PairwiseWinner

    @property
    def speedup(self) -> float:
        """The loser's time over the winner's: a lower bound, if the loser did not finish."""
        ratio = self.iterative.seconds / self.direct.seconds
        return max(ratio, 1 / ratio)

    @property
    def n(self) -> int:
        return self.direct.n

    @property
    def winning_fit(self) -> Measurement:
        return self.iterative if self.winner == "iterative" else self.direct

    @property
    def timings(self) -> list[Measurement]:
        return [self.direct, self.iterative]

    def format_speedup(self) -> str:
        if self.winner == "tie":
            return "tie"
        if self.winner == "iterative":
            return format_margin(self.iterative, self.direct)
        is_lower_bound = self.iterative.status in ("right", "not converged")
        return format_margin(self.direct, self.iterative) if is_lower_bound else "missed"

    def __str__(self) -> str:
        if self.winner == "tie":
            return "a tie"
        speedup = self.format_speedup().replace(">", "over ")
        margin = "as the other missed the goal" if speedup == "missed" else f"by {speedup}"
        if speedup == "over 1×":
            margin = "by a margin that the noise leaves open"
        return f"{format_solver_name(self.winning_fit)}, {margin}"


def format_margin(winner: Measurement, loser: Measurement) -> str:
    """Return the speedup, or with ">" its lower bound if `loser` was stopped or either is noisy."""
    estimate = estimate_ratio(loser, winner)
    if not estimate.is_precise:
        return f">{format_two_digits(max(estimate.lower_bound, 1))}×"
    return f"{'' if loser.is_correct else '>'}{format_two_digits(estimate.value)}×"


def is_direct(measurement: Measurement) -> bool:
    is_matrix_free = measurement.final_method in _MATRIX_FREE_METHODS
    return measurement.solver in _GRAM_SOLVERS and not is_matrix_free


def compare_pairing(case: Case, pairing: Pairing = TEXTBOOK) -> PairwiseComparison | None:
    """Return None if the case is undecided, as when descent was stopped while still faster."""
    if pairing is PRACTICAL and "lsqr" not in case:  # the case timed only the textbook's solvers
        return None
    timed = rank_measurements(
        case[name] for name in pairing.solvers if name in case and case[name].rounds
    )
    direct = next(filter(is_direct, timed), None)
    iteratives = [result for result in timed if not is_direct(result)]
    if not (direct and direct.is_correct and iteratives):
        return None
    if iteratives[0].is_correct:
        faster = find_pair_winner(direct, iteratives[0])
        winner: PairwiseWinner = "direct" if faster is direct else "iterative"
        return PairwiseComparison(direct, iteratives[0], winner if faster else "tie")
    unfinished = [result for result in iteratives if result.status == "not converged"]
    if any(result.seconds <= direct.seconds for result in unfinished):
        return None
    return PairwiseComparison(
        direct, min(unfinished or iteratives, key=lambda result: result.seconds), "direct"
    )
