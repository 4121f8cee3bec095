"""The eight simulation tasks. The first six follow sbibm (Lueckmann et al. 2021)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

Pairs = tuple[np.ndarray, np.ndarray]

TEST_ROWS = 10_000
TEST_SEED = 987_654


@dataclass(frozen=True)
class Task:
    """A simulator of (x, y) pairs, with the prior's box where it has one."""

    simulate: Callable[[np.random.Generator, int], Pairs]
    bounds: list[tuple[float, float]] | None = None

    def training_rows(self, rows: int, seed: int) -> Pairs:
        return self.simulate(np.random.default_rng([seed, rows]), rows)

    def test_rows(self) -> Pairs:
        return self.simulate(np.random.default_rng(TEST_SEED), TEST_ROWS)


def two_moons(rng: np.random.Generator, n: int) -> Pairs:
    x = rng.uniform(-1, 1, (n, 2))
    angle, radius = rng.uniform(-np.pi / 2, np.pi / 2, n), rng.normal(0.1, 0.01, n)
    across = radius * np.cos(angle) + 0.25 - abs(x[:, 0] + x[:, 1]) / np.sqrt(2)
    along = radius * np.sin(angle) + (x[:, 1] - x[:, 0]) / np.sqrt(2)
    return x, np.column_stack([across, along])


def slcp(rng: np.random.Generator, n: int) -> Pairs:
    x = rng.uniform(-3, 3, (n, 5))
    spread = x[:, 2:4] ** 2
    covariance = spread[:, :, None] * spread[:, None, :]
    covariance[:, [0, 1], [1, 0]] *= np.tanh(x[:, 4:])
    root = np.linalg.cholesky(covariance + 1e-6 * np.eye(2))
    points = x[:, None, :2] + rng.standard_normal((n, 4, 2)) @ root.mT
    return x, points.reshape(n, 8)


def gaussian_mixture(rng: np.random.Generator, n: int) -> Pairs:
    x = rng.uniform(-10, 10, (n, 2))
    return x, x + rng.choice([1.0, 0.1], (n, 1)) * rng.standard_normal((n, 2))


def gaussian_linear(rng: np.random.Generator, n: int) -> Pairs:
    x = rng.normal(0, np.sqrt(0.1), (n, 10))
    return x, x + rng.normal(0, np.sqrt(0.1), (n, 10))


def bernoulli_glm(data: Path, rng: np.random.Generator, n: int) -> Pairs:
    import torch

    design = torch.load(data / "sbibm/bernoulli_glm/files/design_matrix.pt").double().numpy()
    difference = np.eye(9) - np.eye(9, k=-1)
    smoother = difference @ difference + np.diag(np.sqrt(np.arange(9) / 9))
    precision = np.zeros((10, 10))
    precision[0, 0], precision[1:, 1:] = 0.5, smoother.T @ smoother
    x = rng.multivariate_normal(np.zeros(10), np.linalg.inv(precision), n, method="cholesky")
    spikes = rng.logistic(size=(n, len(design))) < x @ design.T
    return x, spikes @ design


def lotka_volterra(rng: np.random.Generator, n: int) -> Pairs:
    x = np.exp(rng.normal([-0.125, -3, -0.125, -3], 0.5, (n, 4)))
    birth, predation, death, growth = x.T

    # In logs the populations stay positive, and Runge-Kutta at a fixed step is accurate.
    def rate(logs: np.ndarray) -> np.ndarray:
        prey, predators = np.exp(logs)
        return np.stack([birth - predation * predators, growth * prey - death])

    substeps = 105
    step = 2.1 / substeps
    logs = np.log([[30.0], [1.0]]) * np.ones(n)
    path = [logs]
    for _ in range(9):
        for _ in range(substeps):
            k1 = rate(logs)
            k2 = rate(logs + step / 2 * k1)
            k3 = rate(logs + step / 2 * k2)
            logs = logs + step / 6 * (k1 + 2 * k2 + 2 * k3 + rate(logs + step * k3))
        path.append(logs)
    populations = np.exp(np.array(path)).transpose(2, 1, 0).reshape(n, 20).clip(1e-10, 1e4)
    return x, populations * np.exp(0.1 * rng.standard_normal((n, 20)))


def funnel(rng: np.random.Generator, n: int) -> Pairs:
    y = rng.standard_normal((n, 3))
    return y[:, 1:2] + np.exp(1.5 * y[:, :1]) * rng.standard_normal((n, 4)), y


def chain20(rng: np.random.Generator, n: int) -> Pairs:
    y = rng.standard_normal((n, 2))
    links = [y[:, 0]]
    for _ in range(20):
        links.append(1.5 * np.sin(1.5 * links[-1]) + 0.3 * y[:, 1] + 0.3 * rng.standard_normal(n))
    return np.column_stack(links[1:]), y


def tasks(data: Path | None) -> dict[str, Task]:
    """The tasks by name. bernoulli_glm needs sbibm's design matrix from the `data` folder."""
    found = {
        "two_moons": Task(two_moons, [(-1, 1)] * 2),
        "slcp": Task(slcp, [(-3, 3)] * 5),
        "gaussian_mixture": Task(gaussian_mixture, [(-10, 10)] * 2),
        "gaussian_linear": Task(gaussian_linear),
        "bernoulli_glm": Task(partial(bernoulli_glm, data)) if data else None,
        "lotka_volterra": Task(lotka_volterra),
        "funnel": Task(funnel),
        "chain20": Task(chain20),
    }
    return {name: task for name, task in found.items() if task}
