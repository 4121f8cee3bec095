"""Likelihoods with a known evidence, each under a uniform prior on the unit cube."""

import json
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

Floats = np.ndarray


class Target(NamedTuple):
    log_likelihood: Callable
    dim: int
    log_evidence: float


def _normal(x: Floats, mean: Floats | float, sd: Floats | float) -> Floats:
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))


def log_gamma(x: Floats) -> Floats:
    """Four modes and skewed tails (Beaujean and Caldwell 2013)."""

    def skewed(values: Floats, mode: float) -> Floats:
        t = 30 * (values - mode)
        return t - np.exp(t) + np.log(30)

    half = x.shape[1] // 2 + 1
    first = np.logaddexp(skewed(x[:, 0], 1 / 3), skewed(x[:, 0], 2 / 3))
    second = np.logaddexp(_normal(x[:, 1], 1 / 3, 1 / 30), _normal(x[:, 1], 2 / 3, 1 / 30))
    rest = skewed(x[:, 2:half], 2 / 3).sum(axis=1) + _normal(x[:, half:], 2 / 3, 1 / 30).sum(axis=1)
    return first + second + rest - np.log(4)


def funnel(x: Floats) -> Floats:
    """On (-10, 10): the first coordinate is the log variance of the rest, correlated by 0.95."""
    v, count = 20 * x - 10, x.shape[1] - 1
    correlation = 0.05 * np.eye(count) + 0.95
    squares = (v[:, 1:] @ np.linalg.inv(correlation) * v[:, 1:]).sum(axis=1) * np.exp(-v[:, 0])
    log_det = np.linalg.slogdet(2 * np.pi * correlation)[1] + count * v[:, 0]
    return _normal(v[:, 0], 0, 1) - (squares + log_det) / 2 + x.shape[1] * np.log(20)


def _link(one: Floats, following: Floats) -> Floats:
    return -100 * (following - one**2) ** 2 - (1 - one) ** 2


def rosenbrock(x: Floats) -> Floats:
    """A curved ridge on (-5, 5), with a small second mode."""
    v = 10 * x - 5
    return _link(v[:, :-1], v[:, 1:]).sum(axis=1)


def _rosenbrock_evidence(dim: int) -> float:
    """By quadrature along the chain."""
    grid = (np.arange(2_000) + 0.5) / 200 - 5
    kernel, message = np.exp(_link(grid[:, None], grid)) / len(grid), np.ones(len(grid))
    for _ in range(dim - 1):
        message = kernel @ message
    return float(np.log(message.mean()))


def two_modes(x: Floats) -> Floats:
    """Weights 0.95 and 0.05, at 0.3 and 0.7 in every coordinate: 42 sd apart in ten dimensions."""
    heavy, light = (_normal(x, centre, 0.03).sum(axis=1) for centre in (0.3, 0.7))
    return np.logaddexp(heavy + np.log(0.95), light + np.log(0.05))


def _narrow_gaussian(dim: int) -> Callable:
    """A hundredth of the prior's sd in each coordinate, with dense random correlations."""
    rng = np.random.default_rng(0)
    factor = rng.normal(size=(dim, dim + 10))
    factor *= 0.01 / np.sqrt(12) / np.linalg.norm(factor, axis=1, keepdims=True)
    return stats.multivariate_normal(rng.uniform(0.3, 0.7, dim), factor @ factor.T).logpdf


def _sinusoid() -> Target:
    """A period of 7.3 days, seen on 30 nights of 100. An alias at 1.16 days has 61% of the mass.

    The parameters are the quantiles of a log-uniform period, a Rayleigh amplitude, a phase, a
    normal offset and a log-uniform noise. Given the first and last the data are normal, so the
    evidence is a quadrature in two dimensions.
    """
    rng = np.random.default_rng(5)
    t = np.sort(rng.choice(100, 30, replace=False) + rng.normal(0, 0.04, 30)) - 50
    y = 5 * np.sin(2 * np.pi * t / 7.3 + 0.2) + 1 + rng.normal(0, 2.5, 30)

    def angles(level: Floats) -> Floats:
        return 2 * np.pi * t / (0.8 * 125**level)

    def noise(level: Floats) -> Floats:
        return 0.5 * 40**level

    def log_likelihood(x: Floats) -> Floats:
        period, amplitude, phase, offset, scatter = x.T[:, :, None]
        wave = np.sqrt(-2 * np.log1p(-amplitude)) * np.sin(angles(period) + 2 * np.pi * phase)
        return _normal(y, 5 * (wave + special.ndtri(offset)), noise(scatter)).sum(axis=1)

    turns = angles((np.arange(15_000)[:, None] + 0.5) / 15_000)
    design = 5 * np.stack([np.sin(turns), np.cos(turns), np.ones_like(turns)], axis=2)
    values, axes = np.linalg.eigh(design.mT @ design)
    variance = noise((np.arange(40) + 0.5) / 40) ** 2
    along, totals = axes.mT @ (y @ design)[:, :, None], values[:, :, None] + variance
    squares = (y @ y - (along**2 / totals).sum(axis=1)) / variance
    log_det = np.log(totals / variance).sum(axis=1) + len(t) * np.log(2 * np.pi * variance)
    return Target(log_likelihood, 5, float(np.log(np.exp(-(squares + log_det) / 2).mean())))


TARGETS = {
    "loggamma10": Target(log_gamma, 10, 0.0),
    "funnel10": Target(funnel, 10, 0.0),
    "rosenbrock10": Target(rosenbrock, 10, _rosenbrock_evidence(10)),
    "loggamma30": Target(log_gamma, 30, 0.0),
    "two_modes10": Target(two_modes, 10, 0.0),
    "sinusoid5": _sinusoid(),
    "gaussian50": Target(_narrow_gaussian(50), 50, 0.0),
}


def _eight_schools(data: dict) -> tuple:
    """Centred. The effects' wide stand-in prior is divided out, and their real one put in."""
    y, sigma, wide = np.array(data["y"]), np.array(data["sigma"]), 30

    def log_likelihood(x: Floats) -> Floats:
        theta, mu, tau = x[:, :8], x[:, 8:9], x[:, 9:]
        terms = _normal(y, theta, sigma) + _normal(theta, mu, tau) - _normal(theta, 0, wide)
        return terms.sum(axis=1)

    effects = {f"theta[{j + 1}]": stats.norm(0, wide) for j in range(8)}
    return log_likelihood, effects | {"mu": stats.norm(0, 5), "tau": stats.halfcauchy(0, 5)}


def _autoregression(data: dict) -> tuple:
    y, order = np.array(data["y"]), data["K"]
    lags = np.array([y[order - k : -k] for k in range(1, order + 1)])

    def log_likelihood(x: Floats) -> Floats:
        return _normal(y[order:], x[:, :1] + x[:, 1:-1] @ lags, x[:, -1:]).sum(axis=1)

    slopes = {f"beta[{k + 1}]": stats.norm(0, 10) for k in range(order)}
    prior = {"alpha": stats.norm(0, 10), **slopes, "sigma": stats.halfcauchy(0, 2.5)}
    return log_likelihood, prior


def _mixture(data: dict) -> tuple:
    def log_likelihood(x: Floats) -> Floats:
        part = partial(_normal, np.array(data["y"]))
        one = np.log(x[:, 4:]) + part(x[:, :1], x[:, 2:3])
        other = np.log1p(-x[:, 4:]) + part(x[:, 1:2], x[:, 3:4])
        return np.where(x[:, 0] < x[:, 1], np.logaddexp(one, other).sum(axis=1), -np.inf)

    means = {f"mu[{k}]": stats.norm(0, 2) for k in (1, 2)}
    spreads = {f"sigma[{k}]": stats.halfnorm(0, 2) for k in (1, 2)}
    return log_likelihood, means | spreads | {"theta": stats.beta(5, 5)}


STAN_MODELS = {
    "eight_schools": _eight_schools,
    "arK": _autoregression,
    "low_dim_gauss_mix": _mixture,
}


def stan_model(name: str, folder: Path) -> tuple:
    """The log-likelihood, prior and reference draws of one of posteriordb's models."""

    def read(part: str) -> Any:
        with zipfile.ZipFile(folder / f"{name}.{part}.json.zip") as archive:
            return json.loads(archive.read(archive.namelist()[0]))

    log_likelihood, prior = STAN_MODELS[name](read("data"))
    chains = read("draws")
    draws = [np.concatenate([chain[key] for chain in chains]) for key in prior]
    return log_likelihood, prior, np.column_stack(draws)
