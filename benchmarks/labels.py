"""The log loss of a label, beside scikit-learn's gradient boosting at its defaults.

    python -m benchmarks.labels FOLDER [TABLE ...]

FOLDER holds adult-train.csv.gz and adult-test.csv.gz (Becker and Kohavi 1996), credit.csv (R's
modeldata) and penguins.csv (Gorman, Williams and Fraser 2014). Both see the same rows and gaps.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import ShuffleSplit

import switchflow as sf
from benchmarks import store

TABLES = {"adult": "income", "credit": "Status", "penguins": "species"}


def read(folder: Path, name: str) -> pd.DataFrame:
    files = sorted(folder.glob(f"{name}*.csv*"))
    table = pd.concat([pd.read_csv(file, na_values="?") for file in files], ignore_index=True)
    table = table.drop(columns="rownames", errors="ignore")
    return table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))


def ours(train: pd.DataFrame, test: pd.DataFrame, target: str) -> float:
    with warnings.catch_warnings(action="ignore"):
        model = sf.fit(train, given=list(train.drop(columns=target)), target=target)
        scores = pd.Series(model.log_prob(test), test.index)
    # A gap in a column that had none in training is not answered. It scores as its label's share.
    shares = test[target].map(train[target].value_counts(normalize=True)).astype(float)
    print(f"{scores.isna().sum()} of {len(test)} rows were not answered")
    return -scores.fillna(np.log(shares)).mean()


def boosting(train: pd.DataFrame, test: pd.DataFrame, target: str) -> float:
    model = HistGradientBoostingClassifier(random_state=0)
    model.fit(train.drop(columns=target), train[target])
    return log_loss(test[target], model.predict_proba(test.drop(columns=target)))


def main(folder: str, *names: str) -> None:
    for name in names or TABLES:
        table, figures = read(Path(folder), name), {"switchflow": [], "boosting": []}
        for train, test in ShuffleSplit(5, test_size=0.2, random_state=0).split(table):
            for contender, run in zip(figures.values(), (ours, boosting), strict=True):
                start = time.process_time()
                loss = run(table.iloc[train], table.iloc[test], TABLES[name])
                contender.append((loss, time.process_time() - start))
        for contender, runs in figures.items():
            losses, seconds = np.transpose(runs)
            results = {"log_loss": losses.mean(), "sd": losses.std(ddof=1)}
            store.record("labels", f"{name}/{contender}", results | {"seconds": np.median(seconds)})


if __name__ == "__main__":
    main(*sys.argv[1:])
