"""The pytest plugin that is installed with gdperf. It defines the `study` fixture and nothing else.

pytest loads it in every project of the environment. So it has no options and no hooks, and imports
the study only when a test requests the fixture.
"""

from collections.abc import Iterator
from typing import Any

import pytest


@pytest.fixture
def study(request: pytest.FixtureRequest, benchmark: object) -> Iterator[Any]:
    """Benchmark least-squares solvers with gdperf: `study.benchmark_solvers(X, y, solvers)`."""
    # Not a `lazy import`, since pytest reads every global of a plugin.
    from gdperf.study.harness.fixture_recorder import get_fixture_recorder

    with get_fixture_recorder(request.config).open_context(request.node) as context:
        yield context
