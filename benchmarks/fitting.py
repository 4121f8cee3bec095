"""The accuracy of `fit` and its peers on the simulation tasks."""

from functools import cache
from pathlib import Path

import pandas as pd

import switchflow as sf
from benchmarks import c2st
from benchmarks.contenders import CONTENDERS, PACKAGES
from benchmarks.pages import Rows, cells, means
from benchmarks.store import Figures, Section, grid
from benchmarks.tasks import tasks
from benchmarks.timing import load_kernels, timed

TASKS, SEEDS = list(tasks(Path())), range(3)
# NPE at 10,000 simulations, from github.com/sbi-benchmark/results.
PUBLISHED_C2ST = {
    "two_moons": 0.606,
    "slcp": 0.901,
    "gaussian_mixture": 0.615,
    "gaussian_linear": 0.552,
    "bernoulli_glm": 0.678,
    "lotka_volterra": 0.997,
}


def accuracy(rows: int, seed: int, task: str, by: str, data: Path) -> Figures:
    problem = tasks(data)[task]
    model = CONTENDERS[by](*problem.training_rows(rows, seed), problem.bounds, seed)
    x, y = problem.test_rows()
    figures = {"nll": -model.log_prob(x, y).mean()}
    if by == "nsf" and problem.bounds:
        figures["corrected"] = figures["nll"] + model.log_acceptance(y, problem.bounds)
    return figures


def effort(seed: int, task: str, effort: int, data: Path) -> Figures:
    load_kernels()
    problem = tasks(data)[task]
    rows = problem.training_rows(10_000, seed)
    model, seconds = timed(sf.fit, *rows, bounds=problem.bounds, seed=seed, effort=effort)
    return {"nll": -model.log_prob(*problem.test_rows()).mean(), "seconds": seconds}


def noise(seed: int, columns: int) -> Figures:
    load_kernels()
    problem = tasks(None)["slcp"].with_noise(columns)
    rows = problem.training_rows(10_000, seed)
    model, seconds = timed(sf.fit, *rows, bounds=problem.bounds, seed=seed)
    return {"nll": -model.log_prob(*problem.test_rows()).mean(), "seconds": seconds}


@cache
def _fitted(task: str, data: Path) -> sf.Sampler:
    problem = tasks(data)[task]
    return sf.fit(*problem.training_rows(10_000, 0), bounds=problem.bounds)


def two_sample(observation: int, task: str, data: Path) -> Figures:
    observed, reference = c2st.observation(data, task, observation)
    draws = _fitted(task, data).sample(len(reference), observed, seed=observation)
    return {"c2st": c2st.accuracy(reference, draws)}


SECTIONS = {
    "accuracy": Section(
        accuracy,
        grid(rows=(10_000, 1_000), seed=SEEDS, task=TASKS, by=CONTENDERS)
        + grid(rows=[100_000], seed=[0], task=TASKS, by=("switchflow", "nsf")),
        PACKAGES,
        timed=False,
    ),
    "effort": Section(
        effort, grid(seed=[0], task=("two_moons", "slcp", "bernoulli_glm"), effort=(1, 3, 10))
    ),
    "noise": Section(noise, grid(seed=SEEDS, columns=(0, 92))),
    "c2st": Section(two_sample, grid(observation=range(1, 11), task=PUBLISHED_C2ST), timed=False),
}


def nll_table(accuracy: pd.DataFrame) -> Rows:
    rows = []
    for task, runs in means(accuracy, "task", "by").groupby("task", sort=False):
        row, scores = {"Task": task}, {}
        for run in runs.to_dict("records"):
            name = run["by"] if run["by"] == "switchflow" else run["by"].upper()
            for heading, value in (name, run["nll"]), (f"{name}, corrected", run.get("corrected")):
                if pd.notna(value):
                    row[heading], scores[name] = f"{value:.3f} ({run['runs']})", value
        if {"switchflow", "NSF"} <= set(scores):
            row["Lead over NSF"] = f"{scores['NSF'] - scores['switchflow']:.3f}"
        rows.append(row)
    return rows


def effort_table(effort: pd.DataFrame) -> Rows:
    return [
        {"Task": task}
        | {f"`effort={r.effort}`": f"{r.nll:.3f} in {r.seconds:.0f} s" for r in runs.itertuples()}
        for task, runs in effort.groupby("task", sort=False)
    ]


def noise_table(noise: pd.DataFrame) -> Rows:
    columns = {"Added columns": "{columns}", "Test NLL": "{nll:.3f} ({runs})"}
    return cells(means(noise, "columns"), columns | {"Fit": "{seconds:.0f} s"})


def c2st_table(c2st: pd.DataFrame) -> Rows:
    columns = {"Task": "{task}", "switchflow": "{c2st:.3f}", "Observations": "{runs}"}
    return cells(means(c2st, "task"), columns | {"NPE": lambda run: PUBLISHED_C2ST[run["task"]]})
