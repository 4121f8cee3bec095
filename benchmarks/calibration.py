"""How often `check` fails a right model, and models that are wrong in known ways."""

import numpy as np
import pandas as pd

import switchflow as sf
from benchmarks.pages import Rows
from benchmarks.store import Figures, Section, grid
from tests.affine import affine_sampler

SLOPES = np.array([[1.0, 0.5, 0.0], [0.0, 1.0, -1.0]])
FACTOR = np.array([[1.0, 0.0], [0.8, 0.6]])
MARGINAL = np.linalg.cholesky(SLOPES @ SLOPES.T + FACTOR @ FACTOR.T)
ROWS = (50, 200, 1000)
MODELS = {
    "right": affine_sampler(SLOPES, FACTOR),
    "20% too narrow": affine_sampler(SLOPES, 0.8 * FACTOR),
    "25% too wide": affine_sampler(SLOPES, 1.25 * FACTOR),
    "one target shifted by 0.25 standard deviations": affine_sampler(SLOPES, FACTOR, [0.25, 0]),
    "correlation 0.5 in place of 0.8": affine_sampler(SLOPES, [[1, 0], [0.5, 0.75**0.5]]),
    "blind to the context": affine_sampler(0 * SLOPES, MARGINAL),
}


def fails(model: sf.Sampler, rows: int, seed: int) -> bool:
    rng = np.random.default_rng(seed)
    y = rng.normal(size=(rows, 3))
    x = y @ SLOPES.T + rng.normal(size=(rows, 2)) @ FACTOR.T
    return not sf.check(model, x, y, seed=seed).passed


def failures(model: str, rows: int) -> Figures:
    seeds = range(1000 if model == "right" else 100)
    return {"share": np.mean([fails(MODELS[model], rows, seed) for seed in seeds])}


SECTIONS = {"failures": Section(failures, grid(model=MODELS, rows=ROWS), timed=False)}


def failures_table(failures: pd.DataFrame) -> Rows:
    return [
        {"Model": model} | {f"{r.rows:,} rows": f"{100 * r.share:.3g}%" for r in runs.itertuples()}
        for model, runs in failures.groupby("model", sort=False)
    ]
