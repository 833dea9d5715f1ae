import os
from pathlib import Path

import pytest

from gdperf.backends.compilation.deferral import require_compiled_kernels

require_compiled_kernels()  # so that no test's backend depends on the state of the kernel cache


def pytest_make_parametrize_id(val, argname):
    """Label seeds, so that `pytest 'FILE::TEST[seed=7]'` reruns one."""
    return f"seed={val}" if argname == "seed" else None


@pytest.fixture(scope="session")
def reference_data():
    directory = os.environ.get("GDPERF_REFERENCE_DATA")
    if not directory:
        pytest.skip("set GDPERF_REFERENCE_DATA to a directory with house-prices/ and nist-strd/")
    return Path(directory).resolve()
