"""The classifier two-sample test against sbibm's reference posteriors, by sbibm's method."""

from pathlib import Path

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neural_network import MLPClassifier


def observation(data: Path, name: str, number: int) -> list[np.ndarray]:
    """One of a task's ten observations, and 10,000 draws from its posterior."""
    folder = data / "sbibm" / name / "files" / f"num_observation_{number}"
    files = "observation.csv", "reference_posterior_samples.csv.bz2"
    return [np.loadtxt(folder / file, delimiter=",", skiprows=1) for file in files]


def accuracy(
    reference: np.ndarray, draws: np.ndarray, folds: int = 5, forest: bool = False
) -> float:
    """How well a classifier tells the two samples apart, on so many of 5 folds; 0.5 is chance."""
    points = (np.vstack([reference, draws]) - reference.mean(0)) / reference.std(0, ddof=1)
    labels = np.repeat([0, 1], [len(reference), len(draws)])
    classifier = (
        RandomForestClassifier(random_state=1)
        if forest
        else MLPClassifier((10 * points.shape[1],) * 2, max_iter=10_000, random_state=1)
    )
    splits = list(KFold(5, shuffle=True, random_state=1).split(points))[:folds]
    return float(cross_val_score(classifier, points.astype(np.float32), labels, cv=splits).mean())
