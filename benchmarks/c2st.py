"""The classifier two-sample test against sbibm's reference posteriors, by sbibm's method."""

from pathlib import Path

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import KFold

from benchmarks import perceptron


def observation(data: Path, name: str, number: int) -> list[np.ndarray]:
    """One of a task's ten observations, and 10,000 draws from its posterior."""
    folder = data / "sbibm" / name / "files" / f"num_observation_{number}"
    files = "observation.csv", "reference_posterior_samples.csv.bz2"
    return [np.loadtxt(folder / file, delimiter=",", skiprows=1) for file in files]


def accuracy(reference: np.ndarray, draws: np.ndarray, forest: bool = False) -> float:
    """How well a classifier tells the two samples apart, over five folds; 0.5 is chance."""
    points = (np.vstack([reference, draws]) - reference.mean(0)) / reference.std(0, ddof=1)
    labels = np.repeat([0, 1], [len(reference), len(draws)])
    points, scores = points.astype(np.float32), []
    for train, test in KFold(5, shuffle=True, random_state=1).split(points):
        rows = points[train], labels[train]
        if forest:
            guesses = RandomForestClassifier(random_state=1).fit(*rows).predict(points[test])
        else:
            layers = perceptron.fit(*rows, width=10 * points.shape[1])[0]
            guesses = perceptron.predict(layers, points[test])
        scores.append(np.mean(guesses == labels[test]))
    return float(np.mean(scores))
