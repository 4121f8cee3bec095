"""switchflow alone, across sizes: targets, context columns and rows, in Python and the shell."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import switchflow as sf
from benchmarks.pages import Rows, duration
from benchmarks.store import Figures, Section
from benchmarks.timing import load_kernels, seconds, timed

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


def calls(targets: int, contexts: int) -> Figures:
    load_kernels()
    x, y = simulate(min(ROWS[-1], MOST_CELLS // (targets + contexts)), targets, contexts)
    model, spent = timed(sf.fit, x[:10_000], y[:10_000])
    figures = {"fit": spent}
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
    return figures | _commands(model, x, y)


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
        figures["cli.fit"] = timed(run, [*start, *fit])[1]
        figures["cli.first"] = timed(run, [*start, *commands["cli.sample"]], env=uncached)[1]
        return figures


SECTIONS = {"calls": Section(calls, [{"targets": t, "contexts": c} for t, c in SHAPES])}


def calls_table(calls: pd.DataFrame) -> Rows:
    labels = {"fit": "`fit`, 10,000 rows"}
    queries = {"draws": "draws", "contexts": "contexts, a draw each", "score": "rows scored"}
    labels |= {f"{key}.{n}": f"{label}: {n:,}" for key, label in queries.items() for n in ROWS}
    labels |= {"quantile": "`quantile`, one context", "check": "`check`, 1,000 rows"}
    labels |= {f"cli.{name}": f"`switchflow {name}`, 1,000" for name in ("sample", "score", "fit")}
    return [
        {"Targets, contexts": label}
        | {f"{r['targets']}, {r['contexts']}": duration(r[key]) for r in calls.to_dict("records")}
        for key, label in (labels | {"cli.first": "The first `sample` ever"}).items()
    ]
