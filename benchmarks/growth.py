"""How the time and memory of a fit in memory grow with its rows. It needs Linux."""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import switchflow as sf
from benchmarks import store, wide
from benchmarks.timing import use_threads

ROWS = (1_000, 10_000, 100_000, 1_000_000)
TARGETS, CONTEXTS = 3, 5


def measure() -> None:
    for rows in ROWS:
        # A process's peak memory never falls, so each size has its own.
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            store.record("growth", f"{rows:07}", process.submit(_fit, rows).result())


def _fit(rows: int) -> dict[str, float]:
    use_threads(1)
    sf.fit(*wide.simulate(2_000, 2, 2), effort=0.02)
    x, y = wide.simulate(rows + 10_000, TARGETS, CONTEXTS)
    started = time.perf_counter()
    model = sf.fit(x[:rows], y[:rows])
    seconds = time.perf_counter() - started
    # `getrusage` would report the parent's peak, which a new process inherits.
    peak = 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return {"fit": seconds, "peak": peak, "nll": -model.log_prob(x[rows:], y[rows:]).mean()}
