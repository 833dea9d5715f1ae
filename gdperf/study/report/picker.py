"""The solver picker: a precomputed grid of `advise` results that the page interpolates."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

from gdperf import memory
from gdperf.study.cost_model.advice import Advice, rank_solvers
from gdperf.study.cost_model.calibration import CostModel
from gdperf.study.cost_model.query import CostQuery
from gdperf.study.goals import GOAL_KINDS, Goal, GoalKind
from gdperf.study.report.charts import get_display_name
from gdperf.study.report.document import Table, escape_markdown
from gdperf.study.results.formatting import format_duration, format_shape
from gdperf.study.results.run import Run

# Two points for each power of ten: times are nearly powers of the sizes, so the page can
# interpolate between their logarithms.
ROWS = (100, 300, 1_000, 3_000, 10_000, 30_000, 100_000, 300_000, 10**6, 3 * 10**6, 10**7)
FEATURES = (1, 3, 10, 30, 100, 300, 1_000, 3_000, 10_000, 30_000)
CONDITIONS = (1, 3, 10, 30, 100, 1_000, 10_000, 10**6)

_EXAMPLES = ((1_000, 30, 100), (100_000, 1_000, 3), (100_000, 1_000, 100), (100_000, 10_000, 3))
_MAX_REGRET = 1e6  # replaces the infinite regret of a solver that may miss the goal


def _encode_advice(advice: Advice, text_index: int) -> list[int]:
    """Return `text_index`, and 1000 log₁₀ of the seconds, two range factors and the regret."""
    factors = (advice.seconds / advice.min_seconds, advice.max_seconds / advice.seconds)
    values = (advice.seconds, *factors, min(advice.regret, _MAX_REGRET))
    return [text_index, *(round(1000 * math.log10(value)) for value in values)]


@dataclass(frozen=True)
class Picker:
    model: CostModel
    basis: str  # Markdown: the timings on which the model was calibrated

    @classmethod
    def from_runs(cls, runs: Mapping[str, Run]) -> Picker:
        for label, run in runs.items():
            model = CostModel.from_run(run)
            if "LeastSquares" in model.list_solvers(CostQuery(1_000, 10)):
                return cls(model, f"the timings of {escape_markdown(label)}")
        basis = "the timings of **another machine**, because this run has no calibration"
        return cls(CostModel.load_reference(), basis)

    def build_example_table(self) -> Table:
        """Return the static substitute for the form, used in print and in Markdown."""
        rows = []
        for (m, n, condition), goal in product(_EXAMPLES, GOAL_KINDS):
            (best, *_), extrapolated = self._query_model(m, n, condition, goal)
            time = format_duration(best.seconds) + (", extrapolated" if extrapolated else "")
            cells = [get_display_name(best.solver), time] if best.usable else ["none fits", "–"]
            rows.append([format_shape(m, n), f"{condition:,}", f"the same {goal}", *cells])
        header = ["m × n", "κ", "goal", "recommended", "predicted time"]
        return Table("Example recommendations", header, rows)

    def build_grid(self) -> dict[str, object]:
        """Return JSON data. Cells iterate over goals, rows, features and κ, the last fastest.

        A cell is 1 if it is extrapolated, or else 0, and then the numbers of `_encode_advice` for
        each usable solver, best first.
        """
        texts: dict[tuple[str, ...], int] = {}
        cells = []
        for goal, m, n, condition in product(GOAL_KINDS, ROWS, FEATURES, CONDITIONS):
            advice, extrapolated = self._query_model(m, n, condition, goal)
            cell = [int(extrapolated)]
            for option in advice:
                if option.usable:
                    name = get_display_name(option.solver)
                    strings = (name, option.reason, option.python, option.basis)
                    cell += _encode_advice(option, texts.setdefault(strings, len(texts)))
            cells.append(cell)
        axes = {"rows": ROWS, "features": FEATURES, "condition": CONDITIONS}
        return {"goals": GOAL_KINDS, "axes": axes, "texts": list(texts), "cells": cells}

    @property
    def goals(self) -> dict[str, str]:
        return {kind: str(Goal(kind=kind)) for kind in GOAL_KINDS}

    def _query_model(
        self, m: int, n: int, condition: float, goal: GoalKind
    ) -> tuple[list[Advice], bool]:
        query = CostQuery(m, n, condition, goal=goal)
        with memory.override_free_bytes(1e9 * self.model.machine.get("memory_gb", math.inf)):
            return rank_solvers(self.model, query), bool(self.model.find_extrapolated_sizes(query))
