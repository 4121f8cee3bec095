"""The times of `fit` and of its model's queries, beside sbi's NSF."""

from functools import partial
from pathlib import Path
from statistics import geometric_mean

import pandas as pd

from benchmarks.contenders import CONTENDERS, PACKAGES
from benchmarks.pages import Rows, duration
from benchmarks.store import Figures, Section, grid
from benchmarks.tasks import tasks
from benchmarks.timing import load_kernels, seconds, timed

ROWS = 10_000
DRAWS = {"switchflow": 200_000, "nsf": 20_000}


def fit(task: str, by: str, data: Path) -> Figures:
    load_kernels()
    problem = tasks(data)[task]
    _, spent = timed(CONTENDERS[by], *problem.training_rows(ROWS, 0), problem.bounds, 0)
    return {"seconds": spent}


def queries(task: str, data: Path) -> Figures:
    """The cost of an NSF's queries is set by its size, so one epoch trains it."""
    problem, figures = tasks(data)[task], {}
    (x, y), inputs = problem.test_rows(), (*problem.training_rows(ROWS, 0), problem.bounds, 0)
    models = CONTENDERS["switchflow"](*inputs), CONTENDERS["nsf"](*inputs, max_num_epochs=1)
    for (by, draws), model in zip(DRAWS.items(), models, strict=True):
        figures[f"{by}_draw"] = seconds(partial(model.sample, draws, y[0]), 0.6) / draws
        figures[f"{by}_score"] = seconds(partial(model.log_prob, x, y), 0.6) / len(x)
        figures[f"{by}_one"] = seconds(partial(model.sample, 1, y[0]))
    return figures


SECTIONS = {
    "fit": Section(fit, grid(task=tasks(Path()), by=DRAWS), PACKAGES),
    "queries": Section(queries, grid(task=tasks(Path())), {"nsf": "sbi"}),
}


def race_table(queries: pd.DataFrame, fit: pd.DataFrame) -> Rows:
    fits = fit.pivot(index="task", columns="by", values="seconds").reindex(columns=list(DRAWS))
    runs = queries.join(fits.add_suffix("_fit"), on="task", how="inner").dropna()
    rows = [{"Task": task} for task in [*runs["task"], "Geometric mean"]]
    headings = {
        "fit": "Fit",
        "draw": "A draw",
        "score": "`log_prob` of a row",
        "one": "A lone draw",
    }
    for key, heading in headings.items():
        ours, ratios = runs[f"switchflow_{key}"], runs[f"nsf_{key}"] / runs[f"switchflow_{key}"]
        for row, time, ratio in zip(rows, ours, ratios, strict=False):
            row[heading] = f"{duration(time)}, {ratio:.1f}x"
        rows[-1][heading] = f"**{geometric_mean(ratios):.1f}x**"
    return rows
