"""Synthetic rows and imputations of four tables, beside arfpy and miceforest."""

from collections.abc import Callable
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

import switchflow as sf
from benchmarks.pages import Rows, cells, duration
from benchmarks.store import Figures, Section, grid
from benchmarks.timing import timed

# Each table, and the column that is drawn given all the others.
TABLES = {"adult": "age", "housing": "median_house_value", "diamonds": "price", "credit": "Price"}
SEEDS = range(3)


def split(data: Path, name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The training rows, and the held-out ones."""
    if name == "adult":
        files = (data / "tables" / f"adult-{part}.csv.gz" for part in ("train", "test"))
        return tuple(pd.read_csv(file, skipinitialspace=True) for file in files)
    table = pd.read_csv(next((data / "tables").glob(f"{name}.csv*")))
    table = table.drop(columns="rownames", errors="ignore").sample(frac=1, random_state=0)
    count = min(len(table) * 3 // 4, 20_000)
    parts = table[:count], table[count : count + 10_000]
    return tuple(part.reset_index(drop=True) for part in parts)


def with_categories(table: pd.DataFrame) -> pd.DataFrame:
    return table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))


def auc(real: pd.DataFrame, synthetic: pd.DataFrame) -> float:
    """How well boosted trees tell the complete rows of the two apart. 0.5 is chance."""
    real, synthetic = real.dropna(), synthetic.dropna()[list(real)]
    count = min(len(real), len(synthetic), 10_000)
    rows = with_categories(pd.concat([real[:count], synthetic[:count].astype(real.dtypes)]))
    train, test = np.split(np.random.default_rng(0).permutation(2 * count), [count * 3 // 2])
    trees = HistGradientBoostingClassifier(random_state=0).fit(rows.iloc[train], train >= count)
    return roc_auc_score(test >= count, trees.predict_proba(rows.iloc[test])[:, 1])


def copies(rows: pd.DataFrame, training: pd.DataFrame) -> float:
    """The share of the rows that equal a training row."""
    return len(rows.astype(training.dtypes).merge(training.drop_duplicates())) / len(rows)


def crps(draws: np.ndarray, truth: np.ndarray) -> float:
    """The unbiased estimate, from (rows, draws)."""
    ordered, count = np.sort(draws, axis=1), draws.shape[1]
    spread = ordered @ (2 * np.arange(count) - count + 1) / (count * (count - 1))
    return float(np.mean(abs(ordered - truth[:, None]).mean(axis=1) - spread))


def hidden_fifth(training: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Up to 10,000 complete rows, and the same with a fifth of their cells emptied."""
    full = training.dropna().reset_index(drop=True)[:10_000]
    return full, full.mask(np.random.default_rng(0).random(full.shape) < 0.2)


def imputation_scores(full: pd.DataFrame, holed: pd.DataFrame, two: list[pd.DataFrame]) -> Figures:
    """The mean CRPS / sd of numbers and half the Brier score of labels, from two imputations."""
    numbers, labels = [], []
    for name in full:
        a, b, truth = (table[name].to_numpy()[holed[name].isna()] for table in (*two, full))
        if pd.api.types.is_numeric_dtype(full[name]):
            numbers.append(crps(np.c_[a, b], truth) / full[name].std())
        else:
            labels.append((np.mean(a != truth) + np.mean(b != truth) - np.mean(a != b)) / 2)
    return {"numbers": np.mean(numbers), "labels": np.mean(labels)}


def synthesis(training: pd.DataFrame, held: pd.DataFrame, _: str, seed: int) -> Figures:
    model, fit = timed(lambda: sf.fit_joint(training, seed=seed))
    rows, draw = timed(lambda: model.sample(12_000, seed=seed, gaps=True))
    shares = {"copies": copies(rows, training), "held_out_copies": copies(held, training)}
    return {"auc": auc(held, rows), "fit": fit, "per_row": draw / len(rows)} | shares


def imputation(training: pd.DataFrame, _: pd.DataFrame, __: str, seed: int) -> Figures:
    full, holed = hidden_fifth(training)
    model, fit = timed(lambda: sf.fit_joint(holed, seed=seed))
    two, fill = timed(lambda: model.impute(holed, 2, seed))
    # Of 19 draws, the least and the greatest hold the truth between them 90% of the time.
    names = [name for name in full.select_dtypes("number") if full[name].nunique() > 100]
    names = [name for name in names if full[name].value_counts(normalize=True).max() < 0.1]
    draws = np.array([table[names] for table in model.impute(holed[:3000], 19, seed)])
    truth, hidden = full[names][:3000].to_numpy(), holed[names][:3000].isna().to_numpy()
    noise = np.random.default_rng(seed).uniform(-1e-6, 1e-6, draws.shape)  # Breaks ties.
    held = ((draws + noise).min(axis=0) < truth) & (truth < (draws + noise).max(axis=0))
    figures = {"seconds": fit + fill, "held": held[hidden].mean()}
    return imputation_scores(full, holed, two) | figures


def one_column(training: pd.DataFrame, held: pd.DataFrame, target: str, seed: int) -> Figures:
    """Its CRPS given all the rest, from 40 quantiles; and how far the order moves a row's score."""
    held, levels = held.dropna().reset_index(drop=True), (np.arange(40) + 0.5) / 40
    for name in held.select_dtypes(exclude="number"):
        held = held[held[name].isin(training[name])]
    given, figures = held.drop(columns=target), {}
    joint = sf.fit_joint(training, seed=seed)
    single = sf.fit(training, list(given), target=target, seed=seed, groups=False)
    for name, model in {"joint": joint, "fit": single}.items():
        quantiles = model.quantile(levels, given)[target].to_numpy().reshape(len(held), -1)
        misses = held[[target]].to_numpy() - quantiles
        figures[name] = 2 * np.maximum(levels * misses, (levels - 1) * misses).mean()
    rows, rng, others = held[:1000], np.random.default_rng(seed), []
    for order in (list(rng.permutation(joint.names)) for _ in range(4)):
        steps = (joint.log_prob(rows[order[: k + 1]], order[:k]) for k in range(len(order)))
        others.append(sum(steps))
    own = joint.log_prob(rows)
    changes = (np.array(others) - own)[:, np.isfinite(own)]
    order = {"order_mean": changes.mean(), "order_median_size": np.median(abs(changes))}
    return figures | order | {"nll": -own[np.isfinite(own)].mean()}


def gaussian(rows: int, seed: int) -> Figures:
    """Errors, in the true sd, on six correlated columns that lack a third of their cells."""
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(6, 6)) + np.eye(6)
    x, covariance, names = rng.normal(size=(rows + 20, 6)) @ root, root.T @ root, [*"abcdef"]
    table = pd.DataFrame(x[:rows], columns=names)
    model, errors = sf.fit_joint(table.mask(rng.random(table.shape) < 1 / 3), seed=seed), []
    # Every set of given columns, each at 20 new rows.
    for known in map(np.array, list(product([False, True], repeat=6))[:-1]):
        slopes = np.linalg.solve(covariance[known][:, known], covariance[known][:, ~known])
        sds = np.sqrt(
            np.diag(covariance[~known][:, ~known] - covariance[~known][:, known] @ slopes)
        )
        summary = model.summary(
            pd.DataFrame(np.where(known, x[rows:], np.nan), columns=names).loc[:, known]
            if known.any()
            else None
        )
        means, spreads = (summary.filter(regex=f"_{name}$").to_numpy() for name in ("mean", "sd"))
        off = (means - x[rows:, known][: len(means)] @ slopes) / sds, spreads / sds - 1
        errors += list(np.sqrt(np.mean(np.square(off), axis=1)).T)
    typical, worst = np.median(errors, axis=0), np.max(errors, axis=0)
    return {"mean": typical[0], "sd": typical[1], "worst_mean": worst[0], "worst_sd": worst[1]}


def missing_at_random(rows: int, seed: int) -> Figures:
    """The errors, in sd, of a Gaussian column's mean, if it is missing where another is high."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 6)) + 1.5 * rng.normal(size=(rows, 1)))
    table = table.set_axis([*"abcdef"], axis=1) / np.sqrt(1 + 1.5**2)
    holed = table.assign(a=table["a"].mask(rng.logistic(size=rows) < 2 * table["b"] - 1))
    model = sf.fit_joint(holed, seed=seed)
    answers = holed, model.impute(holed, seed=seed), model.sample(40_000, seed=seed)
    errors = (abs(answer["a"].mean() - table["a"].mean()) for answer in answers)
    return dict(zip(("left_out", "imputed", "synthetic"), errors, strict=True))


def arfpy(training: pd.DataFrame, held: pd.DataFrame, _: str, seed: int) -> Figures:
    from arfpy import arf

    np.in1d = np.isin  # noqa: NPY201  # arfpy 0.1.1 calls it, and NumPy 2.4 has dropped it.
    rows = with_categories(training.dropna().reset_index(drop=True))
    forest, grow = timed(lambda: arf.arf(rows, verbose=False, random_state=seed))
    fit = grow + timed(forest.forde)[1]
    # It looks columns up by position too, which pandas 3 does not.
    forest.factor_cols = pd.concat([forest.factor_cols, forest.factor_cols.reset_index(drop=True)])
    return {"fit": fit, "per_row": timed(lambda: forest.forge(2000))[1] / 2000}


def miceforest(training: pd.DataFrame, _: pd.DataFrame, __: str, seed: int) -> Figures:
    from miceforest import ImputationKernel

    full, holed = hidden_fifth(training)
    rows = with_categories(holed)
    # Its default way of matching labels fails on a rare one, and is slower.
    ways = {name: "fast" if rows[name].dtype == "category" else "normal" for name in rows}
    options = {"num_datasets": 2, "mean_match_strategy": ways, "random_state": seed}
    kernel, start = timed(lambda: ImputationKernel(rows, **options))
    seconds = start + timed(lambda: kernel.mice(3, num_threads=1))[1]
    two = [kernel.complete_data(k) for k in range(2)]
    return imputation_scores(full, holed, two) | {"seconds": seconds}


def _mean(runs: list[Figures]) -> Figures:
    return dict(pd.DataFrame(runs).mean()) | {"seeds": len(runs)}


def _on_tables(**contenders: Callable) -> Section:
    def measure(table: str, by: str, data: Path) -> Figures:
        run, inputs = contenders[by], [*split(data, table), TABLES[table]]
        is_noisy = run is synthesis or (run, table) == (imputation, "credit")
        return _mean([run(*inputs, seed) for seed in (SEEDS if is_noisy else SEEDS[:1])])

    return Section(measure, grid(table=TABLES, by=contenders))


def _simulated(run: Callable) -> Section:
    cases = grid(rows=[10_000])
    return Section(lambda rows: _mean([run(rows, seed) for seed in SEEDS]), cases, timed=False)


SECTIONS = {
    "synthesis": _on_tables(switchflow=synthesis, arfpy=arfpy),
    "imputation": _on_tables(switchflow=imputation, miceforest=miceforest),
    "one_column": _on_tables(switchflow=one_column),
    "gaussian": _simulated(gaussian),
    "missing_at_random": _simulated(missing_at_random),
}


def synthesis_table(synthesis: pd.DataFrame) -> Rows:
    columns = {"Table": "{table}", "Model": "{by}", "AUC": "{auc:.3f}"}
    columns |= {"Rows that equal a training row": "{copies:.1%}"}
    columns |= {"Held-out rows that do": "{held_out_copies:.1%}", "Fit": "{fit:.1f} s"}
    return cells(synthesis, columns | {"One row": lambda run: duration(run["per_row"])})


def imputation_table(imputation: pd.DataFrame) -> Rows:
    columns = {"Table": "{table}", "Model": "{by}", "Numbers: CRPS / sd": "{numbers:.3f}"}
    columns |= {"Labels: half the Brier score": "{labels:.3f}", "Seconds": "{seconds:.1f}"}
    return cells(imputation, columns | {"Continuous cells in their 90% interval": "{held:.1%}"})


def one_column_table(one_column: pd.DataFrame) -> Rows:
    columns = {"Table": "{table}", "Joint model": "{joint:,.5g}", "`fit`": "{fit:,.5g}"}
    return cells(one_column, columns | {"Excess": lambda r: f"{r['joint'] / r['fit'] - 1:.0%}"})


def order_table(one_column: pd.DataFrame) -> Rows:
    columns = {"Table": "{table}", "NLL in the model's order": "{nll:.2f}"}
    columns |= {"Mean loss in a random order": lambda run: f"{-run['order_mean']:.2f}"}
    return cells(
        one_column, columns | {"Median change of a row's score": "{order_median_size:.2f}"}
    )


def gaussian_table(gaussian: pd.DataFrame) -> Rows:
    columns = {
        "Of the mean": "{mean:.3f}, {worst_mean:.3f}",
        "Of the sd": "{sd:.3f}, {worst_sd:.3f}",
    }
    return cells(gaussian, columns)


def missing_table(missing_at_random: pd.DataFrame) -> Rows:
    columns = {"Its filled cells": "{left_out:.3f}", "After imputation": "{imputed:.3f}"}
    return cells(missing_at_random, columns | {"Synthetic rows": "{synthetic:.3f}"})
