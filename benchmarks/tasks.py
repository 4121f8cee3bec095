"""The eight simulation tasks. The first six follow sbibm (Lueckmann et al. 2021)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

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

    def with_noise(self, columns: int) -> "Task":
        """The same pairs, with more context: independent Student's t with 2 degrees of freedom."""

        def simulate(rng: np.random.Generator, n: int) -> Pairs:
            x, y = self.simulate(rng, n)
            return x, np.hstack([y, rng.standard_t(2, (n, columns))])

        return Task(simulate, self.bounds)


def two_moons(rng: np.random.Generator, n: int) -> Pairs:
    return (x := rng.uniform(-1, 1, (n, 2))), two_moons_at(x, rng)


def two_moons_at(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    n = len(x)
    angle, radius = rng.uniform(-np.pi / 2, np.pi / 2, n), rng.normal(0.1, 0.01, n)
    across = radius * np.cos(angle) + 0.25 - abs(x[:, 0] + x[:, 1]) / np.sqrt(2)
    along = radius * np.sin(angle) + (x[:, 1] - x[:, 0]) / np.sqrt(2)
    return np.column_stack([across, along])


def slcp(rng: np.random.Generator, n: int) -> Pairs:
    return (x := rng.uniform(-3, 3, (n, 5))), slcp_at(x, rng)


def slcp_at(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    n, spread = len(x), x[:, 2:4] ** 2
    covariance = spread[:, :, None] * spread[:, None, :]
    covariance[:, [0, 1], [1, 0]] *= np.tanh(x[:, 4:])
    root = np.linalg.cholesky(covariance + 1e-6 * np.eye(2))
    points = x[:, None, :2] + rng.standard_normal((n, 4, 2)) @ root.mT
    return points.reshape(n, 8)


def gaussian_mixture(rng: np.random.Generator, n: int) -> Pairs:
    return (x := rng.uniform(-10, 10, (n, 2))), gaussian_mixture_at(x, rng)


def gaussian_mixture_at(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return x + rng.choice([1.0, 0.1], (len(x), 1)) * rng.standard_normal(x.shape)


def gaussian_linear(rng: np.random.Generator, n: int) -> Pairs:
    return (x := rng.normal(0, np.sqrt(0.1), (n, 10))), gaussian_linear_at(x, rng)


def gaussian_linear_at(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return x + rng.normal(0, np.sqrt(0.1), x.shape)


def bernoulli_glm(data: Path, rng: np.random.Generator, n: int) -> Pairs:
    x = rng.multivariate_normal(np.zeros(10), glm_covariance(), n, method="cholesky")
    return x, bernoulli_glm_at(glm_design(data), x, rng)


def glm_design(data: Path) -> np.ndarray:
    import torch

    return torch.load(data / "sbibm/bernoulli_glm/files/design_matrix.pt").double().numpy()


def glm_covariance() -> np.ndarray:
    difference = np.eye(9) - np.eye(9, k=-1)
    smoother = difference @ difference + np.diag(np.sqrt(np.arange(9) / 9))
    precision = np.zeros((10, 10))
    precision[0, 0], precision[1:, 1:] = 0.5, smoother.T @ smoother
    return np.linalg.inv(precision)


def bernoulli_glm_at(design: np.ndarray, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (rng.logistic(size=(len(x), len(design))) < x @ design.T) @ design


def lotka_volterra(rng: np.random.Generator, n: int) -> Pairs:
    x = np.exp(rng.normal([-0.125, -3, -0.125, -3], 0.5, (n, 4)))
    return x, lotka_volterra_at(x, rng)


def lotka_volterra_at(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    n, (birth, predation, death, growth) = len(x), x.T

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
    return populations * np.exp(0.1 * rng.standard_normal((n, 20)))


def funnel(rng: np.random.Generator, n: int) -> Pairs:
    y = rng.standard_normal((n, 3))
    return y[:, 1:2] + np.exp(1.5 * y[:, :1]) * rng.standard_normal((n, 4)), y


def chain20(rng: np.random.Generator, n: int) -> Pairs:
    y = rng.standard_normal((n, 2))
    links = [y[:, 0]]
    for _ in range(20):
        links.append(1.5 * np.sin(1.5 * links[-1]) + 0.3 * y[:, 1] + 0.3 * rng.standard_normal(n))
    return np.column_stack(links[1:]), y


def simulator_and_prior(name: str, data: Path) -> tuple[Callable, Any]:
    """One of sbibm's tasks, as `infer` takes it."""
    if name == "bernoulli_glm":
        prior = stats.multivariate_normal(np.zeros(10), glm_covariance())
        return partial(bernoulli_glm_at, glm_design(data)), prior
    medians = np.exp([-0.125, -3, -0.125, -3])
    return {
        "two_moons": (two_moons_at, [stats.uniform(-1, 2)] * 2),
        "slcp": (slcp_at, [stats.uniform(-3, 6)] * 5),
        "gaussian_mixture": (gaussian_mixture_at, [stats.uniform(-10, 20)] * 2),
        "gaussian_linear": (gaussian_linear_at, [stats.norm(0, np.sqrt(0.1))] * 10),
        "lotka_volterra": (lotka_volterra_at, [stats.lognorm(0.5, scale=m) for m in medians]),
    }[name]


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
