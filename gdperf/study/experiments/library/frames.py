"""The section on containers. The scoreboard reports the tables with categorical columns."""

from itertools import chain

from gdperf.study.experiments import Run, Scenario, Section, Table
from gdperf.study.experiments.shared.comparison import format_problem_shape, list_solvers
from gdperf.study.experiments.shared.result_tables import build_unranked_tables
from gdperf.study.experiments.shared.speedups import Speedups, compute_speedups
from gdperf.study.report.document import require_measured
from gdperf.study.results.formatting import format_outcome, format_ratio
from gdperf.study.results.uncertainty import estimate_mean_ratio, estimate_ratio


def build_containers_section(run: Run) -> Section:
    """Compare containers; a speedup here is the plain array's time over the container's."""
    cases = run.group_by_case(Scenario.FORMS)
    containers = [name for name in list_solvers(cases) if name != "array"]
    by_container = (compute_speedups(cases, name, ["array"]) for name in containers)
    speedups = Speedups(require_measured(chain.from_iterable(by_container)))
    worst = min(speedups, key=lambda speedup: speedup.ratio)
    mean_slowdown = estimate_mean_ratio(estimate_ratio(*speedup) for speedup in speedups)
    rows = []
    for case in (case for case in cases if "array" in case):
        found = (compute_speedups([case], name, ["array"]) for name in containers)
        ratios = [format_ratio(1 / pairs[0].ratio) if pairs else "–" for pairs in found]
        rows.append([format_problem_shape(case["array"]), format_outcome(case["array"]), *ratios])
    return Section(
        "Does the data's container matter?",
        "Given the same numbers in other containers, LeastSquares took "
        f"{mean_slowdown.format()} its time on a plain array in "
        f"geometric mean, and at worst **{estimate_ratio(*worst).format()}** "
        f"({worst.candidate.solver}, {format_problem_shape(worst.candidate)}).",
        Table("Time over that of a plain array", ["m × n", "array", *containers], rows),
        *build_unranked_tables(cases),
    )
