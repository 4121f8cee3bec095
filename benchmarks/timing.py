"""Clocks and thread counts for the benchmarks."""

import os
import platform
import time
from collections.abc import Callable
from pathlib import Path

import torch


def use_threads(count: int) -> None:
    os.environ["OMP_NUM_THREADS"] = str(count)
    torch.set_num_threads(count)


def seconds(call: Callable[[], object], at_least: float = 0.3) -> float:
    """The least time of one call, over a warm-up and repeats that fill `at_least` seconds."""
    times: list[float] = []
    while len(times) < 2 or (sum(times) < at_least and len(times) < 2_000):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def machine() -> str:
    """The processor and its core count, for a results page."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.processor()}, {os.cpu_count()} cores"
