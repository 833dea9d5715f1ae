"""The experiments: a module or package for each scenario file in bench/, of the same name.

Each has its typed results, analysis, charts and report sections. `experiment_registry` lists them.
This package exports the types in which a section is written. The imports are lazy, so that a
scenario that needs only an experiment's typed results does not load Matplotlib.
"""

lazy from gdperf.study.experiment_registry import Scenario
lazy from gdperf.study.experiments.shared.comparison import Case
lazy from gdperf.study.report.canvas import Canvas
lazy from gdperf.study.report.document import Chart, Section, Table
lazy from gdperf.study.results.measurement import Measurement
lazy from gdperf.study.results.run import Run

__all__ = ["Canvas", "Case", "Chart", "Measurement", "Run", "Scenario", "Section", "Table"]
