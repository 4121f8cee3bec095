"""switchflow alone, across sizes: targets, context columns and rows, in Python and the shell."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import switchflow as sf
from benchmarks import store
from benchmarks.timing import seconds, use_threads

SHAPES = [(1, 0), (1, 10), (5, 10), (5, 500), (50, 0), (50, 500)]
ROWS = (1, 1_000, 1_000_000)
# Contexts past this many cells are timed on fewer rows, and the time is scaled up.
MOST_CELLS = 20_000_000


def simulate(rows: int, targets: int, contexts: int) -> tuple[np.ndarray, np.ndarray]:
    """Targets that bend with a few of the contexts, and share a factor that is not Gaussian."""
    rng = np.random.default_rng(0)
    y = rng.standard_normal((rows, contexts))
    mixing = np.random.default_rng(1).standard_normal((min(contexts, 3), targets))
    shared = rng.choice([-0.5, 0.5], (rows, 1))
    return np.sin(y[:, :3] @ mixing) + shared + 0.3 * rng.standard_normal((rows, targets)), y


def measure(targets: int, contexts: int) -> None:
    use_threads(1)
    sf.fit(*simulate(2_000, 2, 2), effort=0.02)
    x, y = simulate(min(ROWS[-1], MOST_CELLS // (targets + contexts)), targets, contexts)
    started = time.perf_counter()
    model = sf.fit(x[:10_000], y[:10_000])
    figures = {"fit": time.perf_counter() - started}
    for rows in ROWS:
        part = min(rows, len(x))
        calls = {
            "draws": partial(model.sample, part, y[0]),
            "contexts": partial(model.sample, 1, y[:part]),
            "score": partial(model.log_prob, x[:part], y[:part]),
        }
        figures |= {f"{k}.{rows}": seconds(call, 0.1) * rows / part for k, call in calls.items()}
    figures["quantile"] = seconds(partial(model.quantile, [0.05, 0.5, 0.95], y[0]), 0.1)
    figures["check"] = seconds(partial(sf.check, model, x[-1_000:], y[-1_000:]), 0.1)
    store.record("wide", f"{targets:02}/{contexts:03}", figures | _commands(model, x, y))


def _commands(model: sf.Sampler, x: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """Whole commands, from the interpreter's start."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model.npz"))
        names = model.target_names + model.given_names
        table = pd.DataFrame(np.hstack([x[:1_000], y[:1_000]]), columns=names)
        table.to_csv(Path(folder, "table.csv"), index=False)
        at = ",".join(f"{name}=0" for name in model.given_names)
        sample = ["sample", "model.npz", *(["--at", at] if at else [])]
        commands = {
            "cli.sample": [*sample, "-n", "1000", "-o", "draws.csv"],
            "cli.score": ["score", "model.npz", "table.csv", "-o", "scores.csv"],
        }
        run = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
        start = [sys.executable, "-m", "switchflow"]
        figures = {key: seconds(partial(run, [*start, *words])) for key, words in commands.items()}
        fit = ["fit", "table.csv", "-t", ",".join(model.target_names), "-o", "new.npz"]
        fit += ["-g", "rest"] if model.given_names else []
        uncached = os.environ | {"NUMBA_CACHE_DIR": str(Path(folder, "kernels"))}
        figures["cli.fit"] = _once(partial(run, [*start, *fit]))
        return figures | {
            "cli.first": _once(partial(run, [*start, *commands["cli.sample"]], env=uncached))
        }


def _once(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started
