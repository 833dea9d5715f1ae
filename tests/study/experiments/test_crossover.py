import numpy as np
import pytest

from gdperf import GradientDescent
from gdperf.study.datasets.sampled import sample_problem
from gdperf.study.experiments.crossover.analysis import (
    find_crossover,
    select_bisection_size,
    select_extension_size,
)
from gdperf.study.experiments.cubic.exponents import compute_local_growth, compute_tenfold_growth
from gdperf.study.experiments.shared.pairwise import compare_pairing
from gdperf.study.harness.traces import ConjugateGradient, count_epochs_until, trace_fit
from gdperf.study.results.measurement import DatasetInfo, Measurement


def build_case(n=10, **solvers):
    """Build a case. Each solver's value is its seconds, or a tuple (seconds, status)."""
    pairs = {name: s if isinstance(s, tuple) else (s, "right") for name, s in solvers.items()}
    return {
        name: Measurement(name, status, [seconds], data=DatasetInfo(n=n))
        for name, (seconds, status) in pairs.items()
    }


@pytest.mark.parametrize(
    ("descents", "winner", "speedup"),
    [
        ({"momentum": 3, "stochastic": 0.5}, "iterative", 2),
        ({"momentum": 3, "stochastic": (0.5, "wrong")}, "direct", 3),
        ({"momentum": 1.1}, "tie", 1.1),
        ({"momentum": (4, "not converged"), "stochastic": (0.5, "wrong")}, "direct", 4),
    ],
)
def test_only_a_correct_solution_can_win(descents, winner, speedup):
    comparison = compare_pairing(build_case(solve=1, **descents))
    assert (comparison.winner, comparison.speedup) == (winner, pytest.approx(speedup))


def test_descent_stopped_before_the_direct_time_is_undecided():
    assert compare_pairing(build_case(solve=1, momentum=(0.5, "not converged"))) is None
    assert compare_pairing(build_case(solve=(1, "wrong"), momentum=2)) is None


@pytest.mark.parametrize(
    ("seconds", "interval"),
    [
        ([3, 2, 0.5, 0.2], (100, 1000)),
        ([3, 1, 1, 0.2], (10, 10_000)),
        ([0.5, 2, 0.5, 0.2], (100, 1000)),
        ([0.5, 0.5, 0.5, 0.2], (None, 10)),
        ([3, 0.5, 0.5, 2], (10_000, None)),
    ],
)
def test_crossover_starts_the_final_sequence_of_descent_wins(seconds, interval):
    comparisons = [
        compare_pairing(build_case(10**k, solve=1, momentum=s)) for k, s in enumerate(seconds, 1)
    ]
    assert find_crossover(reversed(comparisons)) == interval


@pytest.mark.parametrize("expected", [13, 170, 640])
def test_bisection_brackets_the_crossover(expected):
    def simulate_comparison(n):
        return compare_pairing(build_case(n, solve=1, momentum=2 if n < expected else 0.5))

    comparisons = {n: simulate_comparison(n) for n in (10, 100, 1000)}
    while n := select_bisection_size(comparisons):
        comparisons[n] = simulate_comparison(n)
    low, high = find_crossover(comparisons.values())
    assert low < expected <= high <= 1.3 * low


@pytest.mark.parametrize(("seconds", "size"), [(1.3, 150), (1, 150), (3, None), (0.7, None)])
def test_sweep_is_extended_only_if_descent_lost_narrowly_or_tied(seconds, size):
    assert (
        select_extension_size({100: compare_pairing(build_case(100, solve=1, momentum=seconds))})
        == size
    )


def test_local_exponents_track_slope_changes_and_skip_close_sizes():
    seconds = {10: 1, 100: 100, 190: 1e9, 200: 400, 400: 3200}
    by_size = {n: Measurement("inv", "right", [s]) for n, s in seconds.items()}
    assert [growth.exponent for growth in compute_local_growth(by_size)] == pytest.approx([2, 2, 3])
    growth = compute_tenfold_growth(by_size)
    assert (growth.small_size, growth.large_size, growth.time_ratio.value) == (100, 400, 32)
    assert not compute_local_growth({n: by_size[n] for n in (190, 200)})[0].is_conclusive


PROBLEM = sample_problem(300, 8, condition=10)
EXACT_COEFFICIENTS = np.append(PROBLEM.coef, PROBLEM.intercept)


def build_descent(epochs):
    return GradientDescent(tol=0, max_epochs=epochs, backend="numpy")


def test_trace_is_monotonic_in_time_and_matches_shorter_fits():
    trace = trace_fit(build_descent(100), PROBLEM.X, PROBLEM.y)
    assert (trace.epochs[0], trace.epochs[-1]) == (1, 100)
    assert (np.diff(trace.seconds) > 0).all()
    shorter = build_descent(trace.epochs[9]).fit(PROBLEM.X, PROBLEM.y)
    assert trace.coefficients[9] == pytest.approx([*shorter.coef_, shorter.intercept_])
    assert trace_fit(build_descent(100), PROBLEM.X, PROBLEM.y, timeout_seconds=0).epochs == [1]


def test_conjugate_gradient_converges_in_about_n_iterations():
    def has_converged(coefficients):
        return np.allclose(coefficients, EXACT_COEFFICIENTS, rtol=1e-7, atol=0)

    assert 8 <= count_epochs_until(ConjugateGradient(), PROBLEM.X, PROBLEM.y, has_converged) <= 10
    assert (
        count_epochs_until(ConjugateGradient(max_epochs=3), PROBLEM.X, PROBLEM.y, has_converged)
        is None
    )
