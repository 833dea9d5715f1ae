"""A benchmark run: its measurements and metadata."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

lazy import pandas as pd

from gdperf.study.experiment_registry import Scenario
from gdperf.study.goals import GoalKind
from gdperf.study.results.data_frame import build_data_frame
from gdperf.study.results.measurement import Measurement
from gdperf.study.results.serialization import Key, NonNegative

_ValuesByTest = dict[str, NonNegative]

# The maximum vector width, in bits, of each of OpenBLAS's x86 kernel sets.
_BLAS_VECTOR_BITS = {
    **dict.fromkeys(("Katmai", "Prescott", "Core2", "Penryn", "Nehalem", "Barcelona"), 128),
    **dict.fromkeys(("Sandybridge", "Haswell", "Zen"), 256),
}


@dataclass
class Run:
    measurements: Annotated[list[Measurement], Key("records")]
    machine: Annotated[dict[str, Any], Key("machine_info")]
    profile: Annotated[str, Key("profile")]
    complete: Annotated[bool, Key("complete")]  # it covered every case, with every solver
    date: Annotated[str, Key("datetime")]
    commit: Annotated[dict[str, Any], Key("commit_info")]
    # By test: cores that other processes kept busy.
    other_load: Annotated[_ValuesByTest, Key("other_load")]
    # The solvers that `--only` selected.
    only: Annotated[list[str], Key("only")] = field(default_factory=list)
    # The user's solvers, as given.
    user_solvers: Annotated[list[str], Key("own_solvers")] = field(default_factory=list)
    # The options that selected cases, as "-k scaling".
    case_filter: Annotated[str, Key("chosen")] = ""
    unfinished: Annotated[bool, Key("unfinished")] = False  # it was interrupted
    peak_memory: Annotated[float | None, Key("peak_memory")] = None  # bytes, of the whole run
    # The duration of each test, including its setup.
    test_seconds: Annotated[_ValuesByTest, Key("test_seconds")] = field(default_factory=dict)
    label: Annotated[str, Key("label")] = ""  # the name that the user gave it
    # The arguments of `gdperf run` that chose its problems: test files, sweep axes and a table.
    arguments: Annotated[list[str], Key("arguments")] = field(default_factory=list)
    path: Path | None = field(default=None, compare=False)  # the file that it was loaded from

    @property
    def name(self) -> str:
        return self.label or (self.path.stem if self.path else self.profile)

    @property
    def outdated_blas_kernels(self) -> str | None:
        """The name of BLAS's kernels, if they use narrower vectors than the processor has."""
        for kernels, bits in _BLAS_VECTOR_BITS.items():
            if f" {kernels}," in self.machine.get("blas", ""):
                return kernels if bits < self.machine.get("vector_bits", 0) else None
        return None

    def to_frame(self) -> pd.DataFrame:
        """Return the measurements, with one row per solver and case.

        Returns
        -------
        pandas.DataFrame
            With ``m``, ``n`` and ``condition`` (κ) as numbers, and the unit in the name of each
            measured column. Only rows whose ``status`` is ``"right"`` should be ranked.
            docs/report.md describes every column.
        """
        return build_data_frame(self.measurements)

    def select_measurements(
        self,
        scenario: Scenario,
        solver: str | None = None,
        goal: GoalKind | None = None,
        **case: Any,
    ) -> list[Measurement]:
        return [
            measurement
            for measurement in self.measurements
            if measurement.scenario == scenario
            and solver in (None, measurement.solver)
            and goal in (None, measurement.goal)
            and case.items() <= measurement.case.items()
        ]

    def group_by_case(
        self, scenario: Scenario, goal: GoalKind | None = None, **case: Any
    ) -> list[dict[str, Measurement]]:
        """Return each case's measurements by solver. Each goal counts as a separate case."""
        by_case: dict[str, dict[str, Measurement]] = {}
        for measurement in self.select_measurements(scenario, None, goal, **case):
            by_case.setdefault(measurement.case_label, {})[measurement.solver] = measurement
        return list(by_case.values())
