"""The CPU time of `switchflow predict`, on simulated tables with eight context columns."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import switchflow as sf
from benchmarks.pages import Rows, cells
from benchmarks.store import Figures, Section, grid
from benchmarks.timing import timed

# The targets, the options and the rows.
CASES = {
    "one number, three quantiles": (["a"], ["-q", "0.05,0.5,0.95"], 1_000_000),
    "one number, summary": (["a"], [], 1_000_000),
    "one label": (["kind"], [], 1_000_000),
    "three numbers, summary": (["a", "b", "c"], [], 100_000),
}


def table(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    y, noise = rng.normal(size=(8, rows)).round(4), rng.normal(size=(3, rows))
    a = np.sin(2 * y[0]) + y[1] * y[2] + np.exp(y[3] / 2) * noise[0]
    kind = np.where(y[0] * y[1] + y[6] > rng.logistic(size=rows), "yes", "no")
    targets = {"a": a, "b": abs(a) + y[4] * noise[1], "c": np.tanh(a * y[5]) + noise[2]}
    return pd.DataFrame({f"y{j}": column for j, column in enumerate(y)} | targets | {"kind": kind})


def command(case: str) -> Figures:
    (targets, options, rows), given = CASES[case], [f"y{j}" for j in range(8)]
    with tempfile.TemporaryDirectory() as folder:
        model, contexts, out = (Path(folder, name) for name in ("m.npz", "y.parquet", "x.parquet"))
        sf.fit(table(10_000), given, target=targets).save(model)
        table(rows)[given].to_parquet(contexts)
        words = [sys.executable, "-m", "switchflow", "predict", model, contexts, "-o", out]
        return {"rows": rows, "seconds": timed(subprocess.check_call, [*words, *options])[1]}


SECTIONS = {"command": Section(command, grid(case=CASES))}


def command_table(command: pd.DataFrame) -> Rows:
    return cells(command, {"Targets": "{case}", "Rows": "{rows:,.0f}", "Seconds": "{seconds:.1f}"})
