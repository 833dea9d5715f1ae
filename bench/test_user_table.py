"""The solvers on the user's own table."""

from gdperf.study.harness.benchmark_context import BenchmarkContext
from gdperf.study.harness.user_data import ComparisonData


def test_user_table(study: BenchmarkContext, table: str, user_table: ComparisonData) -> None:
    """Fit the table of --data. Without that flag it has no case."""
    study.benchmark_table(user_table)
