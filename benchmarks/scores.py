"""Scores of draws, which are (rows, draws), against each row's true value."""

import numpy as np
import pandas as pd


def crps(draws: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The unbiased estimate of E|X - x| - E|X - X'| / 2."""
    ordered, count = np.sort(draws, axis=1), draws.shape[1]
    spread = ordered @ (2 * np.arange(count) - count + 1) / (count * (count - 1))
    return abs(ordered - truth[:, None]).mean(axis=1) - spread


def ranks(draws: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The truth's place among its draws, with ties broken at random: uniform on (0, 1) if right."""
    ties = np.isclose(draws, truth[:, None], rtol=1e-9, atol=0)
    below = ((draws < truth[:, None]) & ~ties).sum(axis=1)
    return (below + rng.random(len(truth)) * (ties.sum(axis=1) + 1)) / (draws.shape[1] + 1)


def standard_error(values: pd.Series) -> float:
    """Of the mean, where the values that share an index may depend on each other."""
    sums = (values - values.mean()).groupby(level=0).sum()
    return np.sqrt(sums @ sums * len(sums) / (len(sums) - 1)) / len(values)
