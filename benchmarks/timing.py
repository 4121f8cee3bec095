"""Clocks. They count CPU time, which other work on the machine disturbs less than wall time."""

import resource
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np


def cpu_time() -> float:
    """Of this process and its finished children."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(call: Callable, *arguments: object, **keywords: object) -> tuple[Any, float]:
    """The result of one call, and its seconds."""
    started = cpu_time()
    return call(*arguments, **keywords), cpu_time() - started


def seconds(call: Callable[[], object], at_least: float = 0.3) -> float:
    """The least time of one call, over a warm-up and repeats that fill `at_least` seconds."""
    times: list[float] = []
    while len(times) < 2 or (sum(times) < at_least and len(times) < 2_000):
        times.append(timed(call)[1])
    return min(times)


@cache
def load_kernels() -> None:
    """The first fit in a process loads the kernels or compiles them, which no time includes."""
    import switchflow as sf

    y, noise = np.random.default_rng(0).normal(size=(2, 2_000, 2))
    sf.fit(np.sin(2 * y) + noise * y, y, effort=0.02).sample(2, y)
