"""The pairings, the two times of descent, and the sections on real wide data."""

import pytest
from simulated import build_run

from gdperf.study.experiments.real_wide.advice import SavedAdvice, build_real_advice_section
from gdperf.study.experiments.real_wide.section import build_real_wide_section
from gdperf.study.experiments.shared.pairwise import PRACTICAL, THIRD_METHOD, compare_pairing
from gdperf.study.experiments.shared.reach import REACH_CASE
from gdperf.study.experiments.shared.saved_spectrum import SavedSpectrum
from gdperf.study.experiments.signal.effect import build_signal_section
from gdperf.study.experiments.signal.spectra import build_spectra_section
from gdperf.study.experiments.third_method import build_third_method_section
from gdperf.study.results.measurement import DatasetInfo, Measurement

PRECONDITIONED = "conjugate gradient preconditioned by a sketch of 1/4"
METHODS = {
    "solve": "solve",
    "stochastic": "stochastic descent",
    "StochasticGradientDescent": PRECONDITIONED,
    THIRD_METHOD: PRECONDITIONED,
}


def build_case(parameters, times, scenario="real_wide", n=900, backend="numba", alpha=0.0):
    """Each value of `times` is a solver's seconds, or a tuple (seconds, status)."""
    case = {}
    for solver, time in times.items():
        seconds, status = time if isinstance(time, tuple) else (time, "right")
        method = METHODS.get(solver, "")
        case[solver] = Measurement(
            solver,
            status,
            [seconds] * 3,
            method=f"{method} ({backend})",
            final_method=method,
            scenario=scenario,
            case=parameters,
            data=DatasetInfo("made up", 20_000, n, 50),
            goal="predictions",
            epochs=3,
        )
    if "solve" in case:
        spectrum = SavedSpectrum([1, 7, 50], [2, 9], [4, 0.1, 0], n / 100, alpha, 1.3)
        spectrum.attach_to(case["solve"])
    return case


def build_wide_run():
    slow = (9, "not converged")
    times = {"solve": 4, "lsqr": slow, "StochasticGradientDescent": 2, THIRD_METHOD: 1}
    cases = [
        build_case({"dataset": "lags"}, times | {"stochastic": slow}),
        build_case({"dataset": "lags"} | REACH_CASE, {"stochastic": 0.5}),
        build_case({"dataset": "pixels"}, times | {"stochastic": 3}, n=1_800, alpha=30),
        build_case(
            {"dataset": "words"},
            times | {"stochastic": 0.5, "lsqr": 0.25},
            n=4_000,
            backend="sparse numba",
        ),
    ]
    return build_run([fit for case in cases for fit in case.values()])


def test_preconditioned_finish_counts_only_in_the_practical_pairing():
    times = {"solve": 4, "stochastic": 8, "lsqr": 9, "StochasticGradientDescent": 1}
    case = build_case({}, times | {THIRD_METHOD: 0.1})
    assert str(compare_pairing(case)) == "normal equation, by 2×"
    expected = "StochasticGradientDescent + preconditioning, by 4×"
    assert str(compare_pairing(case, PRACTICAL)) == expected


@pytest.mark.parametrize(
    ("method", "winner"),
    [("conjugate gradient on an int16 gram", "direct"), ("conjugate gradient", "iterative")],
)
def test_least_squares_is_on_the_side_of_the_method_that_ran(method, winner):
    case = build_case({}, {"solve": 4, "lsqr": 2, "LeastSquares": 1})
    case["LeastSquares"].final_method = method
    comparison = compare_pairing(case, PRACTICAL)
    assert (comparison.winner, comparison.winning_fit.solver) == (winner, "LeastSquares")


def test_verdict_counts_dense_and_sparse_data_apart():
    section = build_real_wide_section(build_wide_run())
    dense, sparse = section.verdict.split("On **real sparse data**")
    assert "2 datasets of 900 to 1,800 features" in dense
    assert "normal equation on **1**, and the best iterative method beat" in dense
    assert dense.endswith("direct one on **2**. ")
    assert "(1 dataset of 4,000 features)" in sparse


def test_time_to_reach_the_goal_is_reported_but_wins_nothing():
    section = build_real_wide_section(build_wide_run())
    table = next(b for b in section.blocks if getattr(b, "title", "") == "The two times of descent")
    assert table.rows[0][2:] == [
        "500 ms (stochastic descent, 3 epochs)",
        "not within the epoch limit",
    ]
    assert section.charts[0].title.startswith("Descent beat the normal equation on 1 of 2 dense")


def test_ridge_is_named_where_it_was_used():
    blocks = build_real_wide_section(build_wide_run()).blocks
    assert any("On pixels, a ridge lowered" in block for block in blocks if isinstance(block, str))


def test_third_method_is_set_against_the_fastest_other_solver():
    verdict = build_third_method_section(build_wide_run()).verdict
    assert "**1.00×** as fast as the fastest other solver" in verdict  # of 2, 2 and 1/4
    assert verdict.endswith("from 0.25× to 2.00×), and slower on 1.")


def test_advice_is_good_only_if_its_pick_was_correct_and_nearly_fastest():
    times = {"solve": 4, "LeastSquares": 1.4, "lsqr": (0.5, "wrong"), THIRD_METHOD: 1}
    measurements = []
    for pick in ("LeastSquares", "solve", "lsqr", "lstsq"):
        case = build_case({"dataset": pick}, times)
        SavedAdvice(pick, 0.14).attach_to(case["solve"])
        measurements += case.values()
    answer = build_real_advice_section(build_run(measurements)).answer
    assert "**1 of 4** real cases. Its probe typically took 10%" in answer


def test_spectra_section_gives_the_effective_condition_by_winner():
    answer = build_spectra_section(build_wide_run()).answer
    assert "Where descent won, it was 18 to 40. Where the normal equation won, it was 9." in answer


@pytest.mark.parametrize(("weak_seconds", "phrase"), [(0.5, "did not move"), (2, "That moved")])
def test_signal_section_says_whether_the_crossover_moved(weak_seconds, phrase):
    cases = [
        build_case(
            {"position": position, "r_squared": 0.8, "n": n},
            {"solve": 1, "stochastic": seconds if n > 100 else 3},
            "signal",
            n,
        )
        for position, seconds in ((-1, 0.5), (1, weak_seconds))
        for n in (100, 1_000)
    ]
    section = build_signal_section(build_run([fit for case in cases for fit in case.values()]))
    assert phrase in section.answer
    assert "between 100 and 1,000 features** with the signal in the strong" in section.answer
