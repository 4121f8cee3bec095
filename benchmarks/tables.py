"""Test NLL on four regression tables, over the 20 standard splits of Gal and Ghahramani.

Concrete and yacht are also scored on new mixes and hulls.
"""

import time
from pathlib import Path

import numpy as np
import pandas as pd

import switchflow as sf
from benchmarks.pages import Rows, cells
from benchmarks.store import Figures, Section, grid

# MC dropout, NGBoost, deep ensembles, TabResFlow and TabPFN; the results page has the sources.
PUBLISHED = {
    "concrete": (2.93, 3.04, 3.06, 2.90, 2.21),
    "energy": (1.21, 0.60, 1.38, 0.77, 0.15),
    "power-plant": (2.80, 2.79, 2.79, 2.60, 2.28),
    "yacht": (1.25, 0.20, 1.18, 0.67, -0.73),
}
# The leading columns that name a mix or a hull. The standard splits put one on both sides.
UNIT_COLUMNS = {"concrete": 7, "yacht": 5}
_UNIT_SPLITS = 5


def standard(name: str, data: Path) -> Figures:
    table = np.loadtxt(data / "tables" / name / "data.txt")
    groups = False if name in UNIT_COLUMNS else None
    scores, started = [], time.process_time()
    for split in range(20):
        test = np.loadtxt(data / "tables" / name / f"index_test_{split}.txt").astype(int)
        training = np.delete(table, test, axis=0)
        model = sf.fit(training[:, -1], given=training[:, :-1], groups=groups)
        scores.append(-model.log_prob(table[test, -1], given=table[test, :-1]).mean())
    figures = {"nll": np.mean(scores), "error": np.std(scores, ddof=1) / np.sqrt(20)}
    return figures | {"fit": (time.process_time() - started) / 20}


def units(name: str, data: Path) -> Figures:
    """The NLL and the 90% intervals' coverage on each fifth of the units, left out whole."""
    table = np.loadtxt(data / "tables" / name / "data.txt")
    x, y = table[:, -1], table[:, :-1]
    units = np.unique(y[:, : UNIT_COLUMNS[name]], axis=0, return_inverse=True)[1]
    folds = np.random.default_rng(0).permutation(units.max() + 1)[units] % _UNIT_SPLITS
    figures = {"units": units.max() + 1}
    for key, groups in (("default", None), ("independent", False)):
        scores, ranks = np.empty((2, len(x)))
        for test in (folds == fold for fold in range(_UNIT_SPLITS)):
            model = sf.fit(x[~test], given=y[~test], groups=groups)
            scores[test] = model.log_prob(x[test], given=y[test])
            ranks[test] = model.cdf(x[test], given=y[test])
        figures |= {f"{key} nll": -scores.mean(), f"{key} held": np.mean(abs(ranks - 0.5) < 0.45)}
    return figures


SECTIONS = {
    "standard": Section(standard, grid(name=PUBLISHED)),
    "units": Section(units, grid(name=UNIT_COLUMNS), timed=False),
}


def nll_table(standard: pd.DataFrame) -> Rows:
    peers = "MC dropout", "NGBoost", "Deep ensembles", "TabResFlow", "TabPFN"
    return [
        {"Table": r.name, "switchflow": f"{r.nll:.3f} ± {r.error:.3f}"}
        | {peer: f"{nll:.2f}" for peer, nll in zip(peers, PUBLISHED[r.name], strict=True)}
        for r in standard.itertuples()
    ]


def units_table(units: pd.DataFrame) -> Rows:
    columns = {"Table": "{name}, {units:.0f} units"}
    columns |= {"By default": "{default nll:.2f}, {default held:.0%}"}
    return cells(
        units, columns | {"`groups=False`": "{independent nll:.2f}, {independent held:.0%}"}
    )
