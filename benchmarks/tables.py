"""CRPS, coverage and NLL on real tables, alone and beside the models that table users pick."""

from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from itertools import islice
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pandas as pd

from benchmarks import datasets, scores
from benchmarks.datasets import TABLES, UNIT_COLUMNS
from benchmarks.pages import Rows, cells, duration
from benchmarks.regressors import REGRESSORS, Switchflow
from benchmarks.store import Figures, Section, grid
from benchmarks.timing import load_kernels, timed

# Treeffuser's cost sets these, for every contender beside it. DRAWS + 1 is a multiple of 20, so
# that both intervals end at a draw.
SPLITS, TRAINING_ROWS, TEST_ROWS, DRAWS = 5, 5_000, 500, 19
# MC dropout, NGBoost, deep ensembles, TabResFlow and TabPFN; the results page has the sources.
PUBLISHED = {
    "concrete": (2.93, 3.04, 3.06, 2.90, 2.21),
    "energy": (1.21, 0.60, 1.38, 0.77, 0.15),
    "power-plant": (2.80, 2.79, 2.79, 2.60, 2.28),
    "yacht": (1.25, 0.20, 1.18, 0.67, -0.73),
}

Split = tuple[pd.DataFrame, pd.DataFrame]


def score(fit: Callable, splits: Iterable[Split], draws: int) -> Figures:
    """Each figure over the test rows of all the splits."""
    parts, times = [], []
    for seed, (training, test) in enumerate(splits):
        test = datasets.answerable(training, test)
        model, fitting = timed(fit, training.iloc[:, -1], training.iloc[:, :-1])
        x, drawing = timed(model.sample, draws, test.iloc[:, :-1], seed)
        truth = test.iloc[:, -1].to_numpy(float)
        off = abs(2 * scores.ranks(x, truth, np.random.default_rng([1, seed])) - 1)
        part = {"crps": scores.crps(x, truth), "50": off < 0.5, "90": off < 0.9}
        part["gaps"] = np.where(test.isna().any(axis=1), part["90"], np.nan)
        if isinstance(model, Switchflow):
            part["nll"] = -model.model.log_prob(test)
        parts.append(pd.DataFrame(part, test.index, dtype=float))
        times.append((fitting, drawing / x.size))
    rows, (fitting, drawing) = pd.concat(parts), np.mean(times, axis=0)
    figures = {"splits": len(parts), "rows": len(rows), "fit": fitting, "draw": drawing}
    for name, column in rows.items():
        # Only the rows with gaps have that figure. Any other NaN must show.
        values = column.dropna() if name == "gaps" else column
        if values.index.nunique() > 1:
            figures[name] = values.mean(skipna=False)
            figures[f"{name}_error"] = scores.standard_error(values)
    return figures


def _ours(groups: bool | None) -> Callable:
    load_kernels()
    return partial(Switchflow, groups=groups)


def _groups(table: str) -> bool | None:
    return False if table in UNIT_COLUMNS else None


def _splits(table: str, data: Path) -> Iterable[Split]:
    rows = datasets.read(table, data)
    return ((rows[~test], rows[test]) for test in datasets.splits(table, rows, data))


def peers(table: str, by: str, data: Path) -> Figures:
    """The first splits, until they have given TEST_ROWS."""
    chosen, left = [], TEST_ROWS
    for training, test in islice(_splits(table, data), SPLITS):
        if left:
            chosen.append((_at_most(training, TRAINING_ROWS), _at_most(test, left)))
            left -= len(chosen[-1][1])
    import_module(by.replace("-", "_"))  # So that no fit's time includes it.
    fit = _ours(_groups(table)) if by == "switchflow" else REGRESSORS[by]
    return score(fit, chosen, DRAWS)


def _at_most(rows: pd.DataFrame, count: int) -> pd.DataFrame:
    return rows.iloc[np.sort(np.random.default_rng(0).permutation(len(rows))[:count])]


def full(table: str, data: Path) -> Figures:
    """Every row. A large table stops at the split that brings it to 4,000 test rows."""
    chosen = []
    for split in _splits(table, data):
        if table in PUBLISHED or sum(len(test) for _, test in chosen) < 4_000:
            chosen.append(split)
    return score(_ours(_groups(table)), chosen, 199)


def units(table: str, groups: bool | None, data: Path) -> Figures:
    rows = datasets.read(table, data)
    rows.index = datasets.unit_numbers(rows.iloc[:, : UNIT_COLUMNS[table]])
    return score(_ours(groups), ((rows[~t], rows[t]) for t in datasets.folds(rows.index)), 199)


SECTIONS = {
    "peers": Section(peers, grid(table=TABLES, by=REGRESSORS)),
    "full": Section(full, grid(table=TABLES)),
    "units": Section(units, grid(table=UNIT_COLUMNS, groups=(None, False))),
}


def _held(key: str, run: dict) -> str:
    error = f" ± {100 * run[f'{key}_error']:.1f}" if pd.notna(run[f"{key}_error"]) else ""
    return f"{100 * run[key]:.1f}{error}"


def full_table(full: pd.DataFrame) -> Rows:
    columns = {"Table": "{table}", "Splits": "{splits:.0f}", "Test rows": "{rows:,.0f}"}
    columns |= {"50% intervals": partial(_held, "50"), "90% intervals": partial(_held, "90")}
    columns |= {"The same in rows with gaps": partial(_held, "gaps"), "CRPS": _crps}
    return cells(full, columns | {"A fit": "{fit:.1f} s"})


def _crps(run: dict) -> str:
    return f"{run['crps']:,.0f}" if run["crps"] >= 1000 else f"{run['crps']:#.4g}"


def _by_contender(peers: pd.DataFrame, cell: Callable) -> Rows:
    return [
        {"Table": table} | {run["by"]: cell(run) for run in runs.to_dict("records")}
        for table, runs in peers.groupby("table", sort=False)
    ]


def crps_table(peers: pd.DataFrame) -> Rows:
    best = peers.groupby("table")["crps"].min()
    rows = _by_contender(
        peers, lambda r: f"**{_crps(r)}**" if r["crps"] == best[r["table"]] else _crps(r)
    )
    rows += [{"Table": "switchflow's is lower on"}, {"Table": "Geometric mean, over switchflow's"}]
    crps = peers.pivot(index="table", columns="by", values="crps")
    for by in crps.columns.drop("switchflow") if "switchflow" in crps else ():
        if len(ratios := (crps[by] / crps["switchflow"]).dropna()):
            rows[-2][by] = f"{(ratios > 1).sum()} of {len(ratios)}"
            rows[-1][by] = f"{geometric_mean(ratios):.2f}"
    return [row for row in rows if len(row) > 1]


def coverage_table(peers: pd.DataFrame) -> Rows:
    return _by_contender(peers, lambda run: f"{_held('50', run)}; {_held('90', run)}")


def time_table(peers: pd.DataFrame) -> Rows:
    return _by_contender(peers, lambda run: f"{duration(run['fit'])}; {duration(run['draw'])}")


def nll_table(full: pd.DataFrame) -> Rows:
    others = "MC dropout", "NGBoost", "Deep ensembles", "TabResFlow", "TabPFN"
    columns = {
        "Table": "{table}",
        "switchflow": "{nll:.3f}",
        "Its standard error": "{nll_error:.3f}",
    }
    published = pd.DataFrame(PUBLISHED, others).T
    return cells(
        full.join(published, "table", "inner"), columns | {o: f"{{{o}:.2f}}" for o in others}
    )


def units_table(units: pd.DataFrame) -> Rows:
    columns = {"Table": "{table}", "`groups`": "`{groups}`", "NLL": "{nll:.2f}"}
    return cells(units, columns | {"90% intervals": partial(_held, "90")})
