"""The report's cautions, and its sections on the timing method and the machine."""

from collections.abc import Mapping

from gdperf.study.experiment_registry import Scenario, is_user_scenario
from gdperf.study.report.comparable import Exclusion
from gdperf.study.report.document import Block, Section, Table, escape_markdown
from gdperf.study.results.run import Run
from gdperf.study.results.uncertainty import MAX_BACKGROUND_CORES


def is_user_study(run: Run) -> bool:
    """Return whether the run has only the user's own scenarios, sweep or table."""
    scenarios = {result.scenario for result in run.measurements}
    others = scenarios - {Scenario.SWEEP, Scenario.USER_TABLE}
    return bool(scenarios) and all(map(is_user_scenario, others))


def list_cautions(run: Run) -> list[str]:
    messages = []
    if run.unfinished and is_user_study(run):
        messages.append("**This run is partial:** it was interrupted.")
    elif not run.complete and not is_user_study(run):
        messages.append("**This run is partial:** it did not cover the whole study.")
    if busy := [load for load in run.other_load.values() if load > MAX_BACKGROUND_CORES]:
        messages.append(
            f"**The machine was busy** in {len(busy)} of {len(run.other_load)} cases: background "
            f"load reached {max(busy):.1f} cores."
        )
    if run.outdated_blas_kernels:
        messages.append(
            f"**BLAS used older kernels** ({run.outdated_blas_kernels}) than this processor "
            "supports. Solvers that rely on it, the normal equation among them, may look slower "
            "than they are: unset `OPENBLAS_CORETYPE` or upgrade NumPy and SciPy, and run again."
        )
    if run.profile == "quick" and not is_user_study(run):
        messages.append(
            "The quick profile uses small inputs, on which solvers differ less than on large ones."
        )
    return messages


def merge_cautions(runs: Mapping[str, Run]) -> list[str]:
    """Return each caution once, prefixed with its runs' labels unless it applies to all runs."""
    labels: dict[str, list[str]] = {}
    for label, run in runs.items():
        for caution in list_cautions(run):
            labels.setdefault(caution, []).append(escape_markdown(label))
    return [
        caution if len(names) == len(runs) else f"{'; '.join(names)}: {caution}"
        for caution, names in labels.items()
    ]


def build_timing_section(runs: Mapping[str, Run]) -> Section:
    blocks: list[Block] = [
        "Solvers run in interleaved rounds, on the same data and with the same threads, and each "
        "round waits until the previous solver's threads are idle. A time is the median of the "
        "rounds, and a band in a chart spans the fastest round to the slowest. A slow solver gets "
        "fewer rounds, down to one. A chart whose timings are noisy says so in its footer, and a "
        "ratio that the noise leaves uncertain is given as a range or a bound, or not at all.",
        "Every measurement is in [measurements.csv](measurements.csv). To repeat the study on your "
        "own machine, run `pytest bench --benchmark-autosave` or `gdperf run`.",
        _build_machine_table(runs),
    ]
    unfinished = [
        [*([label] if len(runs) > 1 else []), result.name, result.status, result.reason]
        for label, run in runs.items()
        for result in run.measurements
        if result.status in ("skipped", "failed", "timed out")
    ]
    if unfinished:
        header = ["run", "case", "status", "reason"][-len(unfinished[0]) :]
        blocks.append(Table("What was skipped, failed or timed out", header, unfinished))
    return Section(
        "How was it timed?",
        "A time counts only if the solution is correct. Every solution is validated against an "
        "independent reference, and a solver that fails validation is not ranked.",
        *blocks,
    )


def build_exclusions_section(exclusions: list[Exclusion]) -> Section:
    rule = (
        "Runs are compared only where the same solver ran on the same problem. A paragraph that "
        "quotes one run's figures is in that run's own report, and not here."
    )
    if not exclusions:
        return Section("What was left out?", f"No measurement was left out. {rule}")
    header = ["run", "scenario", "measurements", "reason"]
    return Section(
        "What was left out?",
        f"{summarize_exclusions(exclusions)} {rule}",
        Table("The measurements that were left out", header, exclusions),
    )


def summarize_exclusions(exclusions: list[Exclusion]) -> str:
    count = sum(exclusion.measurement_count for exclusion in exclusions)
    scenarios = dict.fromkeys(escape_markdown(exclusion.scenario) for exclusion in exclusions)
    noun = "measurement" if count == 1 else "measurements"
    return f"**Left out as not comparable:** {count:,} {noun}, from {', '.join(scenarios)}."


def _build_machine_table(runs: Mapping[str, Run]) -> Table:
    facts = [
        {
            "date": run.date[:10],
            "profile": run.profile,
            "background load": f"{max(run.other_load.values(), default=0):.2f} cores at most",
            **run.machine,
        }
        for run in runs.values()
    ]
    names = dict.fromkeys(name for run_facts in facts for name in run_facts)
    rows = [
        [name.replace("_", " "), *(run_facts.get(name, "–") for run_facts in facts)]
        for name in names
    ]
    return Table("The machine and its software", ["fact", *runs], rows)
