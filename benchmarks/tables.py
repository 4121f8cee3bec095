"""Test NLL on four regression tables, over the 20 standard splits of Gal and Ghahramani."""

import time
from pathlib import Path

import numpy as np

import switchflow as sf
from benchmarks import store

# MC dropout, NGBoost, deep ensembles, TabResFlow and TabPFN; the results page has the sources.
PUBLISHED = {
    "concrete": (2.93, 3.04, 3.06, 2.90, 2.21),
    "energy": (1.21, 0.60, 1.38, 0.77, 0.15),
    "power-plant": (2.80, 2.79, 2.79, 2.60, 2.28),
    "yacht": (1.25, 0.20, 1.18, 0.67, -0.73),
}


def score(name: str, data: Path) -> None:
    table = np.loadtxt(data / "tables" / name / "data.txt")
    scores, started = [], time.process_time()
    for split in range(20):
        test = np.loadtxt(data / "tables" / name / f"index_test_{split}.txt").astype(int)
        training = np.delete(table, test, axis=0)
        model = sf.fit(training[:, -1], given=training[:, :-1])
        scores.append(-model.log_prob(table[test, -1], given=table[test, :-1]).mean())
    figures = {"nll": np.mean(scores), "error": np.std(scores, ddof=1) / np.sqrt(20)}
    store.record("tables", name, figures | {"fit": (time.process_time() - started) / 20})
