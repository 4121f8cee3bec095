"""The log loss of a label, beside scikit-learn's gradient boosting at its defaults."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import ShuffleSplit

import switchflow as sf
from benchmarks.pages import Rows
from benchmarks.store import Figures, Section, grid
from benchmarks.timing import timed

TABLES = {"adult": "income", "credit": "Status", "penguins": "species"}


def read(folder: Path, name: str) -> pd.DataFrame:
    files = sorted(folder.glob(f"{name}*.csv*"))
    table = pd.concat([pd.read_csv(file, na_values="?") for file in files], ignore_index=True)
    table = table.drop(columns="rownames", errors="ignore")
    return table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))


def ours(train: pd.DataFrame, test: pd.DataFrame, target: str) -> float:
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


CONTENDERS = {"switchflow": ours, "boosting": boosting}


def loss(table: str, by: str, data: Path) -> Figures:
    rows = read(data / "tables", table)
    splits = ShuffleSplit(5, test_size=0.2, random_state=0).split(rows)
    runs = [timed(CONTENDERS[by], rows.iloc[a], rows.iloc[b], TABLES[table]) for a, b in splits]
    losses, times = np.transpose(runs)
    figures = {"log_loss": losses.mean(), "sd": losses.std(ddof=1), "seconds": np.median(times)}
    return figures | {"rows": len(rows)}


SECTIONS = {"loss": Section(loss, grid(table=TABLES, by=CONTENDERS), {"boosting": "scikit-learn"})}


def loss_table(loss: pd.DataFrame) -> Rows:
    return [
        {"Table": f"{table} (`{TABLES[table]}`)", "Rows": f"{runs['rows'].max():,.0f}"}
        | {r.by: f"{r.log_loss:.3f} ± {r.sd:.3f} in {r.seconds:.1f} s" for r in runs.itertuples()}
        for table, runs in loss.groupby("table", sort=False)
    ]
