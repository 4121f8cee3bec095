"""Tables as they are: optional cells and dates."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import switchflow as sf
from benchmarks.datasets import folds
from benchmarks.pages import Rows, cells
from benchmarks.store import Figures, Section, grid
from benchmarks.tasks import tasks


def optional(name: str) -> Figures:
    """The NLL of one fit with `optional=True`, beside fits made for all the cells and for half."""
    task = tasks(None)[name]
    (x, y), (new_x, new_y) = task.training_rows(10_000, 0), task.test_rows()
    half, fit = y.shape[1] // 2, partial(sf.fit, x, bounds=task.bounds)
    model, partial_y = fit(y, optional=True), new_y.copy()
    partial_y[:, half:] = np.nan
    return {
        "complete": -model.log_prob(new_x, new_y).mean(),
        "half": -model.log_prob(new_x, partial_y).mean(),
        "complete_own_fit": -fit(y).log_prob(new_x, new_y).mean(),
        "half_own_fit": -fit(y[:, :half]).log_prob(new_x, new_y[:, :half]).mean(),
    }


def timestamp(data: Path) -> Figures:
    """The NLL of the temperature on days left out: given a timestamp, and given its parts."""
    table = pd.read_csv(data / "tables" / "weather.csv.gz").dropna(subset="temp")
    table["day_of_year"] = pd.to_datetime(table[["year", "month", "day"]]).dt.day_of_year
    contexts = {"timestamp": ["time_hour"], "parts": ["hour", "day_of_year"]}
    scores = {key: np.empty(len(table)) for key in contexts}
    for test in folds(table["day_of_year"].to_numpy()):
        for key, given in contexts.items():
            scores[key][test] = sf.fit(table[~test], given, target="temp").log_prob(table[test])
    return {key: -score.mean() for key, score in scores.items()}


SECTIONS = {
    "optional": Section(optional, grid(name=("gaussian_linear", "slcp")), timed=False),
    "timestamp": Section(timestamp, [{}], timed=False),
}


def optional_table(optional: pd.DataFrame) -> Rows:
    columns = {"Task": "{name}", "Complete query": "{complete:.3f}"}
    columns |= {"A fit for it": "{complete_own_fit:.3f}", "Half the cells": "{half:.3f}"}
    return cells(optional, columns | {"A fit for those": "{half_own_fit:.3f}"})


def timestamp_table(timestamp: pd.DataFrame) -> Rows:
    columns = {"`time_hour`, as text": "{timestamp:.2f}", "Hour and day of the year": "{parts:.2f}"}
    return cells(timestamp, columns)
