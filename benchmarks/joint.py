"""Synthetic rows and imputations of four tables, beside arfpy and miceforest."""

import signal
import tempfile
from collections.abc import Callable
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

import switchflow as sf
from benchmarks.pages import Rows, cells, duration, means
from benchmarks.scale import launch
from benchmarks.scores import crps, ranks
from benchmarks.store import Figures, Section, grid
from benchmarks.timing import cpu_time, seconds, timed

# Each table, and the column that is drawn given all the others.
TABLES = {"adult": "age", "housing": "median_house_value", "diamonds": "price", "credit": "Price"}
SEEDS, DRAWS = range(3), 12_000
# arfpy's fit is stopped at this many times ours, so its draws come from a fit to fewer rows.
PATIENCE, FEWER_ROWS = 12, 2_000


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


@cache
def load_kernels() -> None:
    sf.fit_joint(np.random.default_rng(0).normal(size=(100, 2)), effort=0.01).sample(2)


@cache
def fitted(data: Path, table: str, seed: int) -> tuple[sf.JointSampler, float]:
    """A model of the training rows and its seconds, which the sections of one run share."""
    load_kernels()
    return timed(sf.fit_joint, split(data, table)[0], seed=seed)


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
            numbers.append(crps(np.c_[a, b], truth).mean() / full[name].std())
        else:
            labels.append((np.mean(a != truth) + np.mean(b != truth) - np.mean(a != b)) / 2)
    return {"numbers": np.mean(numbers), "labels": np.mean(labels)}


def synthesis(table: str, seed: int, data: Path) -> Figures:
    (training, held), (model, fit) = split(data, table), fitted(data, table, seed)
    rows, draw = timed(model.sample, DRAWS, seed=seed, gaps=True)
    figures = {"auc": auc(held, rows), "fit": fit, "per_row": draw / DRAWS}
    figures["training_auc"] = auc(held, training.sample(frac=1, random_state=seed))
    return figures | {"copies": copies(rows, training), "held_out_copies": copies(held, training)}


def imputation(table: str, by: str, seed: int, data: Path) -> Figures:
    full, holed = hidden_fifth(split(data, table)[0])
    if by == "miceforest":
        two, spent = timed(miceforest(), holed, seed)
        return imputation_scores(full, holed, two) | {"seconds": spent}
    load_kernels()
    model, fit = timed(sf.fit_joint, holed, seed=seed)
    two, fill = timed(model.impute, holed, 2, seed)
    # Of 19 draws, the least and the greatest hold the truth between them 90% of the time.
    names = [name for name in full.select_dtypes("number") if full[name].nunique() > 100]
    names = [name for name in names if full[name].value_counts(normalize=True).max() < 0.1]
    hidden = holed[names][:3000].isna().to_numpy()
    draws = np.array([t[names].to_numpy()[hidden] for t in model.impute(holed[:3000], 19, seed)])
    places = ranks(draws.T, full[names][:3000].to_numpy()[hidden], np.random.default_rng(seed))
    figures = {"seconds": fit + fill, "held": np.mean(abs(places - 0.5) < 0.45)}
    return imputation_scores(full, holed, two) | figures


def one_column(table: str, seed: int, data: Path) -> Figures:
    """Its CRPS given all the rest, from 40 quantiles; and how far the order moves a row's score."""
    (training, held), target = split(data, table), TABLES[table]
    held, levels = held.dropna().reset_index(drop=True), (np.arange(40) + 0.5) / 40
    for name in held.select_dtypes(exclude="number"):
        held = held[held[name].isin(training[name])]
    given, figures = held.drop(columns=target), {}
    joint = fitted(data, table, seed)[0]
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


def most_likely_moments(x: np.ndarray) -> np.ndarray:
    """The second moments of Gaussian rows with gaps, and of a last column of ones, by exact EM."""
    x, moments = np.c_[x, np.ones(len(x))], np.eye(x.shape[1] + 1)
    patterns, which = np.unique(np.isfinite(x), axis=0, return_inverse=True)
    parts = [x[which == k][:, known] for k, known in enumerate(patterns)]
    for _ in range(200):
        sums = np.zeros_like(moments)
        for known, rows in zip(patterns, parts, strict=True):
            slopes = np.linalg.solve(moments[known][:, known], moments[known])
            sums += slopes.T @ (rows.T @ rows) @ slopes
            sums += len(rows) * (moments - moments[:, known] @ slopes)
        moments = sums / len(x)
    return moments


def regression(moments: np.ndarray, known: np.ndarray, x: np.ndarray) -> tuple:
    """The means and sds of the other columns, given the `known` ones of each row."""
    given, asked = np.r_[known, True], np.r_[~known, False]
    slopes = np.linalg.solve(moments[given][:, given], moments[given][:, asked])
    sds = np.sqrt(np.diag(moments[asked][:, asked] - moments[asked][:, given] @ slopes))
    return np.c_[x[:, known], np.ones(len(x))] @ slopes, sds


def gaussian(rows: int, seed: int) -> Figures:
    """Errors, in the true sd, on six correlated columns that lack a third of their cells."""
    rng = np.random.default_rng(seed)
    root, truth = rng.normal(size=(6, 6)) + np.eye(6), np.eye(7)
    x, truth[:6, :6] = rng.normal(size=(rows + 20, 6)) @ root, root.T @ root
    table, new = (pd.DataFrame(part, columns=[*"abcdef"]) for part in np.split(x, [rows]))
    table = table.mask(rng.random(table.shape) < 1 / 3)
    model, best, errors = sf.fit_joint(table, seed=seed), most_likely_moments(table.to_numpy()), []
    # Every set of given columns, each at 20 new rows.
    for known in map(np.array, list(product([False, True], repeat=6))[:-1]):
        summary = model.summary(new.loc[:, known] if known.any() else None)
        ours = [summary.filter(regex=f"_{name}$").to_numpy() for name in ("mean", "sd")]
        (means, sds), ideal = (regression(m, known, x[rows:]) for m in (truth, best))
        off = [part for m, s in (ours, ideal) for part in ((m - means) / sds, s / sds - 1)]
        errors += list(np.sqrt(np.mean(np.square(np.broadcast_arrays(*off)), axis=1)).T)
    names = "mean", "sd", "ideal_mean", "ideal_sd"
    worst = {f"worst_{name}": e for name, e in zip(names, np.max(errors, axis=0), strict=True)}
    return dict(zip(names, np.median(errors, axis=0), strict=True)) | worst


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


def beside_arfpy(table: str, data: Path) -> Figures:
    from arfpy import arf

    def grown(rows: pd.DataFrame) -> arf.arf:
        forest = arf.arf(rows, verbose=False, random_state=0)
        forest.forde()
        return forest

    def stop(*_: object) -> None:
        raise KeyboardInterrupt

    np.in1d = np.isin  # noqa: NPY201  # arfpy 0.1.1 calls it, and NumPy 2.4 has dropped it.
    rows = with_categories(split(data, table)[0].dropna().reset_index(drop=True))
    forest, (model, fit) = grown(rows[:FEWER_ROWS]), fitted(data, table, 0)
    # It looks columns up by position too, which pandas 3 does not.
    forest.factor_cols = pd.concat([forest.factor_cols, forest.factor_cols.reset_index(drop=True)])
    figures = {"fit": fit, "per_row": seconds(lambda: model.sample(DRAWS)) / DRAWS}
    figures["its_per_row"], started = timed(forest.forge, DRAWS)[1] / DRAWS, cpu_time()
    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, PATIENCE * fit)
    try:
        grown(rows)
    except KeyboardInterrupt:
        if signal.getitimer(signal.ITIMER_PROF)[0]:
            raise
    finished = signal.setitimer(signal.ITIMER_PROF, 0)[0] > 0
    return figures | {"its_fit": cpu_time() - started, "finished": finished}


def miceforest() -> Callable:
    """What gives two imputations. It is imported before its clock starts."""
    from miceforest import ImputationKernel

    def impute(holed: pd.DataFrame, seed: int) -> list[pd.DataFrame]:
        rows = with_categories(holed)
        # Its default way of matching labels fails on a rare one, and is slower.
        ways = {name: "fast" if rows[name].dtype == "category" else "normal" for name in rows}
        kernel = ImputationKernel(rows, num_datasets=2, mean_match_strategy=ways, random_state=seed)
        kernel.mice(3, num_threads=1)
        return [kernel.complete_data(k) for k in range(2)]

    return impute


def commands(rows: int, data: Path) -> Figures:
    """Fit and impute that many rows of nhanes, and compare synthetic rows with them."""
    table = pd.read_csv(data / "tables" / "nhanes.csv.gz").sample(rows, random_state=0)
    steps = {"fit": "fit t.csv -o m.npz", "impute": "impute m.npz t.csv --seed 0 -o filled.csv"}
    load_kernels()
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(Path(folder, "t.csv"), index=False)
        figures, table = {}, table.select_dtypes("number")
        for name, words in steps.items():
            (_, peak), spent = timed(launch, f"-m switchflow {words}", folder)
            figures |= {f"{name}_seconds": spent, f"{name}_megabytes": peak}
        drawn = sf.load(Path(folder, "m.npz")).sample(DRAWS, seed=0, gaps=True)[list(table)]
    ratios = drawn.std() / table.std()
    return figures | {"least_sd": ratios.min(), "most_sd": ratios.max()}


SECTIONS = {
    "synthesis": Section(synthesis, grid(table=TABLES, seed=SEEDS)),
    "imputation": Section(
        imputation,
        grid(table=TABLES, by=["switchflow"], seed=SEEDS)
        + grid(table=TABLES, by=["miceforest"], seed=[0]),
    ),
    "speed": Section(beside_arfpy, grid(table=("housing", "adult")), {"arfpy": "arfpy"}),
    "one_column": Section(one_column, grid(table=TABLES, seed=[0]), timed=False),
    "gaussian": Section(gaussian, grid(rows=[10_000], seed=SEEDS), timed=False),
    "missing_at_random": Section(missing_at_random, grid(rows=[10_000], seed=SEEDS), timed=False),
    "commands": Section(commands, grid(rows=(1_000, 10_000))),
}


def synthesis_table(synthesis: pd.DataFrame) -> Rows:
    columns = {
        "Table": "{table}",
        "AUC": "{auc:.3f}",
        "That of training rows": "{training_auc:.3f}",
    }
    columns |= {"Rows that equal a training row": "{copies:.1%}"}
    columns |= {"Held-out rows that do": "{held_out_copies:.1%}", "Fit": "{fit:.1f} s"}
    columns |= {"One row": lambda run: duration(run["per_row"])}
    return cells(means(synthesis, "table"), columns)


def speed_table(speed: pd.DataFrame) -> Rows:
    def its_fit(run: dict) -> str:
        bound = "" if run["finished"] else "over "
        return f"{bound}{run['its_fit']:.0f} s ({run['its_fit'] / run['fit']:.0f}x)"

    def its_row(run: dict) -> str:
        return f"{duration(run['its_per_row'])} ({run['its_per_row'] / run['per_row']:.0f}x)"

    columns = {"Table": "{table}", "Fit": "{fit:.1f} s", "arfpy's fit": its_fit}
    columns |= {"One row": lambda run: duration(run["per_row"]), "arfpy's row": its_row}
    return cells(speed, columns)


def imputation_table(imputation: pd.DataFrame) -> Rows:
    columns = {"Table": "{table}", "Model": "{by}", "Numbers: CRPS / sd": "{numbers:.3f}"}
    columns |= {"Labels: half the Brier score": "{labels:.3f}", "Seconds": "{seconds:.1f}"}
    columns |= {"Continuous cells in their 90% interval": "{held:.1%}"}
    return cells(means(imputation, "table", "by").sort_values("table", kind="stable"), columns)


def one_column_table(one_column: pd.DataFrame) -> Rows:
    columns = {"Table": "{table}", "Joint model": "{joint:,.5g}", "`fit`": "{fit:,.5g}"}
    return cells(one_column, columns | {"Excess": lambda r: f"{r['joint'] / r['fit'] - 1:.1%}"})


def order_table(one_column: pd.DataFrame) -> Rows:
    columns = {"Table": "{table}", "NLL in the model's order": "{nll:.2f}"}
    columns |= {"Mean loss in a random order": lambda run: f"{-run['order_mean']:.2f}"}
    columns |= {"Median change of a row's score": "{order_median_size:.2f}"}
    return cells(one_column, columns)


def gaussian_table(gaussian: pd.DataFrame) -> Rows:
    columns = {"Rows": "{rows:,}", "Mean": "{mean:.3f}, {worst_mean:.3f}"}
    columns |= {"Sd": "{sd:.3f}, {worst_sd:.3f}"}
    columns |= {"The ideal fit's mean": "{ideal_mean:.3f}, {worst_ideal_mean:.3f}"}
    columns |= {"Its sd": "{ideal_sd:.3f}, {worst_ideal_sd:.3f}"}
    return cells(means(gaussian, "rows"), columns)


def missing_table(missing_at_random: pd.DataFrame) -> Rows:
    columns = {"Its filled cells": "{left_out:.3f}", "After imputation": "{imputed:.3f}"}
    return cells(means(missing_at_random, "rows"), columns | {"Synthetic rows": "{synthetic:.3f}"})


def commands_table(commands: pd.DataFrame) -> Rows:
    columns = {"Rows": "{rows:,}", "`fit`": "{fit_seconds:.1f} s, {fit_megabytes:.0f} MB"}
    columns |= {"`impute`": "{impute_seconds:.1f} s, {impute_megabytes:.0f} MB"}
    columns |= {"Synthetic sd over the table's": "{least_sd:.2f} to {most_sd:.2f}"}
    return cells(commands, columns)
