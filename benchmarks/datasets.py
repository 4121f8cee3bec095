"""The real tables, each with one numeric target, and their splits."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

FOLDS, STANDARD_SPLITS = 5, 20


class Table(NamedTuple):
    """`given` lists the context, if it is not all the rest. A fold keeps each unit whole."""

    file: str
    target: str
    given: str = ""
    units: str = ""


_NHANES = (
    "Gender Age Race1 Education MaritalStatus HHIncomeMid Poverty HomeRooms HomeOwn Work Weight "
    "Height BMI Pulse DirectChol TotChol Diabetes HealthGen SleepHrsNight PhysActive AlcoholYear "
    "Smoke100"
)
# The dew point is left out, since with the humidity it fixes the temperature.
_WEATHER = "origin month day hour humid wind_dir wind_speed wind_gust precip pressure visib"
TABLES = {
    "mcycle": Table("mcycle.csv", "accel"),
    "faithful": Table("faithful.csv", "waiting"),
    "yacht": Table("yacht/data.txt", "c6"),
    "penguins": Table("penguins.csv", "body_mass_g"),
    "energy": Table("energy/data.txt", "c8"),
    "dietox": Table("dietox.csv", "Weight", "Evit Cu Start Feed Time", "Pig"),
    "concrete": Table("concrete/data.txt", "c8"),
    "wine": Table("winequality-red.csv", "quality"),
    "credit": Table("credit.csv", "Price"),
    "nhanes": Table("nhanes.csv.gz", "BPSysAve", _NHANES, "ID"),
    "power-plant": Table("power-plant/data.txt", "c4"),
    "naval": Table("naval/data.txt", "c16", " ".join(f"c{j}" for j in range(16))),
    "2slaq": Table("2slaq_small.csv", "redshift"),
    "housing": Table("housing.csv.gz", "median_house_value"),
    "weather": Table("weather.csv.gz", "temp", _WEATHER, "month day"),
    # Its own split puts copies of a quarter of the test rows in training, so it gets folds.
    "adult": Table("adult-train.csv.gz adult-test.csv.gz", "age"),
    "diamonds": Table("diamonds.csv.gz", "price"),
}
STANDARD = "concrete", "energy", "power-plant", "yacht"
# The leading columns that name a mix or a hull. The standard splits put one on both sides.
UNIT_COLUMNS = {"concrete": 7, "yacht": 5}


def read(name: str, data: Path) -> pd.DataFrame:
    """The context and, last, the target. The index numbers each row's unit."""
    table = TABLES[name]
    if table.file.endswith(".txt"):
        rows = pd.DataFrame(np.loadtxt(data / "tables" / table.file)).add_prefix("c")
    else:
        options = {"sep": ";" if name == "wine" else ",", "skipinitialspace": True}
        rows = pd.concat(
            pd.read_csv(data / "tables" / file, **options) for file in table.file.split()
        )
    rows = rows.dropna(subset=table.target).drop(columns="rownames", errors="ignore")
    given = table.given.split() or list(rows.columns.drop(table.target))
    # Where no column names the units, a row and its copies make one.
    rows.index = unit_numbers(rows[table.units.split() or list(rows)])
    return rows[[*given, table.target]]


def unit_numbers(columns: pd.DataFrame) -> np.ndarray:
    return columns.groupby(list(columns), dropna=False).ngroup().to_numpy()


def folds(units: np.ndarray) -> Iterator[np.ndarray]:
    """Masks of test rows, which hold out each unit once."""
    codes = np.unique(units, return_inverse=True)[1]
    numbers = np.random.default_rng(0).permutation(codes.max() + 1)[codes] % FOLDS
    return (numbers == fold for fold in range(FOLDS))


def splits(name: str, rows: pd.DataFrame, data: Path) -> Iterator[np.ndarray]:
    """Masks of test rows: the table's standard splits if it has any, or else folds."""
    if name in STANDARD:
        files = (data / "tables" / name / f"index_test_{k}.txt" for k in range(STANDARD_SPLITS))
        return (np.isin(np.arange(len(rows)), np.loadtxt(file)) for file in files)
    return folds(rows.index)


def answerable(training: pd.DataFrame, test: pd.DataFrame) -> pd.DataFrame:
    """The test rows but those with a label, or a column's gap, that training never saw."""
    for name, column in training.items():
        if not pd.api.types.is_numeric_dtype(column):
            test = test[test[name].isin(column) | test[name].isna()]
        if column.notna().all():
            test = test[test[name].notna()]
    return test
