"""Calls that measure peak memory bandwidth and arithmetic throughput, and can be validated."""

from collections.abc import Callable

import numpy as np

from gdperf.arrays import Array
from gdperf.backends.kernels import kernel
from gdperf.backends.kernels.vectors import (
    REGISTER_BYTES,
    get_lane,
    get_pointer,
    load_padded,
    load_register,
    multiply_add,
    splat,
    sum_lanes,
)
from gdperf.backends.threads import get_thread_limit, map_in_threads


@kernel
def _sum_in_four_streams(values: Array) -> float:
    quarter, x = len(values) // 16 * 4, get_pointer(values, 0)
    a = b = c = d = splat(0.0)
    for i in range(0, quarter, 4):
        a, b = a + load_padded(x, i), b + load_padded(x, quarter + i)
        c, d = c + load_padded(x, 2 * quarter + i), d + load_padded(x, 3 * quarter + i)
    return get_lane(sum_lanes(a + b + c + d, a, a, a), 0) + values[4 * quarter :].sum()


@kernel
def _count_by_multiply_adds(ones: Array, step_count: int) -> float:
    x = get_pointer(ones, 0)
    u, a, b, c = load_register(x, 0), load_register(x, 1), load_register(x, 2), load_register(x, 3)
    d, e, f, g = load_register(x, 4), load_register(x, 5), load_register(x, 6), load_register(x, 7)
    h, i, j = load_register(x, 8), load_register(x, 9), load_register(x, 10)
    for _ in range(step_count - 1):
        a, b, c = multiply_add(u, u, a), multiply_add(u, u, b), multiply_add(u, u, c)
        d, e, f = multiply_add(u, u, d), multiply_add(u, u, e), multiply_add(u, u, f)
        g, h, i = multiply_add(u, u, g), multiply_add(u, u, h), multiply_add(u, u, i)
        j = multiply_add(u, u, j)
    return 2 * get_lane(sum_lanes(a + b + c + d + e + f + g + h + i + j, u, u, u), 0)


def make_bandwidth_benchmark(X: Array) -> Callable[[], float]:
    """Return a call that sums X at the memory bandwidth."""
    thread_count, values = get_thread_limit(), X.ravel("K")
    _sum_in_four_streams(values[:99])
    return lambda: sum(
        map_in_threads(_sum_in_four_streams, np.array_split(values, thread_count), thread_count)
    )


def make_arithmetic_benchmark(operations: float) -> Callable[[], float]:
    """Return a call that does about `operations` float64 operations in registers, counting them."""
    thread_count, ones = get_thread_limit(), np.ones(32)
    step_count = int(operations / (thread_count * 20 * REGISTER_BYTES // 8))
    _count_by_multiply_adds(ones, 1)
    return lambda: sum(
        map_in_threads(
            lambda _: _count_by_multiply_adds(ones, step_count), range(thread_count), thread_count
        )
    )
