"""Tables as they are: gaps, optional cells, rare labels and dates."""

import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

import switchflow as sf
from benchmarks.pages import Rows, cells
from benchmarks.store import Figures, Section, grid
from benchmarks.tasks import tasks

SPLITS = 5
LEVELS = np.array([0.05, 0.5, 0.95])
NHANES = (
    "Gender Age Race1 Education MaritalStatus HHIncomeMid Poverty HomeRooms HomeOwn Work Weight "
    "Height BMI Pulse DirectChol TotChol Diabetes HealthGen SleepHrsNight PhysActive AlcoholYear "
    "Smoke100"
)


def table_of(name: str, data: Path) -> tuple[pd.DataFrame, str, np.ndarray]:
    """The rows, their target, and the units that a split keeps whole."""
    file, target = {
        "housing": ("housing.csv.gz", "median_house_value"),
        "credit": ("credit.csv", "Income"),
        "nhanes": ("nhanes.csv.gz", "BPSysAve"),
    }[name]
    table = pd.read_csv(data / "tables" / file).dropna(subset=target)
    if name == "nhanes":
        # The table repeats people, in proportion to their survey weights.
        return table[[*NHANES.split(), target]], target, table["ID"].to_numpy()
    return table.drop(columns="rownames", errors="ignore"), target, np.arange(len(table))


def held_out(units: np.ndarray, split: int) -> np.ndarray:
    codes = np.unique(units, return_inverse=True)[1]
    return np.random.default_rng(0).permutation(codes.max() + 1)[codes] % SPLITS == split


def boosted_quantiles(table: pd.DataFrame, target: str, test: np.ndarray) -> np.ndarray:
    context = table.drop(columns=target)
    context = context.astype(dict.fromkeys(context.select_dtypes(exclude="number"), "category"))
    models = (
        HistGradientBoostingRegressor(loss="quantile", quantile=q, random_state=0) for q in LEVELS
    )
    fitted = (model.fit(context[~test], table[target][~test]) for model in models)
    return np.column_stack([model.predict(context[test]) for model in fitted])


def own_quantiles(table: pd.DataFrame, target: str, test: np.ndarray) -> np.ndarray:
    # A column's only gaps may all be in the test rows.
    unseen = table.columns[table.isna().any() & ~table[~test].isna().any()]
    model = sf.fit(table[~test], list(table.columns.drop(target)), optional=list(unseen))
    return model.quantile(LEVELS, table[test])[target].to_numpy().reshape(-1, len(LEVELS))


def intervals(name: str, data: Path) -> Figures:
    """The pinball loss, and what 90% intervals hold, with each row held out once."""
    table, target, units = table_of(name, data)
    truth, gaps = table[target].to_numpy()[:, None], table.isna().any(axis=1).to_numpy()
    figures = {"rows": len(table), "rows_with_gaps": gaps.sum()}
    for prefix, method in {"": own_quantiles, "boosting_": boosted_quantiles}.items():
        quantiles, started = np.empty((len(table), len(LEVELS))), time.process_time()
        for test in (held_out(units, split) for split in range(SPLITS)):
            quantiles[test] = method(table, target, test)
        errors = truth - quantiles
        inside = (errors[:, 0] >= 0) & (errors[:, 2] <= 0)
        figures |= {
            f"{prefix}pinball": np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean(),
            f"{prefix}held": inside.mean(),
            f"{prefix}held_with_gaps": inside[gaps].mean(),
            f"{prefix}seconds": (time.process_time() - started) / SPLITS,
        }
    return figures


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
    for test in (held_out(table["day_of_year"].to_numpy(), split) for split in range(SPLITS)):
        for key, given in contexts.items():
            scores[key][test] = sf.fit(table[~test], given, target="temp").log_prob(table[test])
    return {key: -score.mean() for key, score in scores.items()}


SECTIONS = {
    "intervals": Section(
        intervals, grid(name=("housing", "credit", "nhanes")), {"boosting": "scikit-learn"}
    ),
    "optional": Section(optional, grid(name=("gaussian_linear", "slcp")), timed=False),
    "timestamp": Section(timestamp, [{}], timed=False),
}


def intervals_table(intervals: pd.DataFrame) -> Rows:
    columns = {
        "Table": "{name}",
        "Rows (with gaps)": "{rows:,.0f} ({rows_with_gaps:,.0f})",
        "Pinball loss": "{pinball:,.4g}; {boosting_pinball:,.4g}",
        "90% intervals hold": "{held:.0%}; {boosting_held:.0%}",
        "Among rows with gaps": "{held_with_gaps:.0%}; {boosting_held_with_gaps:.0%}",
        "CPU seconds": "{seconds:.1f}; {boosting_seconds:.1f}",
    }
    return cells(intervals, columns)


def optional_table(optional: pd.DataFrame) -> Rows:
    columns = {"Task": "{name}", "Complete query": "{complete:.3f}"}
    columns |= {"A fit for it": "{complete_own_fit:.3f}", "Half the cells": "{half:.3f}"}
    return cells(optional, columns | {"A fit for those": "{half_own_fit:.3f}"})


def timestamp_table(timestamp: pd.DataFrame) -> Rows:
    columns = {"`time_hour`, as text": "{timestamp:.2f}", "Hour and day of the year": "{parts:.2f}"}
    return cells(timestamp, columns)
