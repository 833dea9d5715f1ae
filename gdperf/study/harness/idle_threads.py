"""Prevents one solver's spinning threads from slowing the next solver."""

import sys
import time

# After a call, OpenBLAS's threads spin for 2²⁸ cycles (0.1 s), and waiting for them would dominate
# a run. 2²⁴ cycles still exceed the pauses within a fit. OpenBLAS reads the variable when it loads.
# Terminating the threads is not an alternative: new ones delay small calls by milliseconds.
OPENBLAS_SPIN_SETTING = ("OPENBLAS_THREAD_TIMEOUT", "24")

_IDLE_TIMEOUT_SECONDS = 0.3
# Windows counts CPU time in ticks of 15.6 ms, so a shorter interval would measure zero.
_POLL_INTERVAL_SECONDS = 0.02 if sys.platform == "win32" else 0.005


def wait_for_idle_threads() -> None:
    """Wait until this process's threads have stopped spinning."""
    for _ in range(round(_IDLE_TIMEOUT_SECONDS / _POLL_INTERVAL_SECONDS)):
        start_cpu_seconds = time.process_time()
        time.sleep(_POLL_INTERVAL_SECONDS)
        if time.process_time() - start_cpu_seconds < _POLL_INTERVAL_SECONDS / 5:
            return
