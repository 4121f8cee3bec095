"""The base distributions, and their noise by draw number."""

import secrets
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from switchflow.arrays import Floats, whole_number

BLOCK = 8192
"""Draws that share one generator. Changing it changes every seeded draw."""

# Keeps our streams apart from those of a user who seeds NumPy with the same number.
_STREAM = 0x5F10


@dataclass(frozen=True)
class Normal:
    """Independent standard normal coordinates."""

    name = "normal"

    def draw(self, seeds: np.random.SeedSequence, count: int, dim: int) -> Floats:
        # The kernels and the encodings work down the columns.
        return np.asfortranarray(np.random.default_rng(seeds).standard_normal((count, dim)))

    def log_density(self, z: Floats) -> Floats:
        return -0.5 * (squared_lengths(z) + z.shape[1] * np.log(2 * np.pi))

    def quantile(self, q: Floats) -> Floats:
        return _special().ndtri(q)

    def cdf(self, z: Floats) -> Floats:
        return _special().ndtr(z)

    def log_mass(self, low: Floats, high: Floats) -> Floats:
        # The lower tail keeps its precision, so mirror an interval that lies in the upper one.
        upper = low > 0
        near = _special().log_ndtr(np.where(upper, -low, high))
        far = _special().log_ndtr(np.where(upper, -high, low))
        return near + np.log(-np.expm1(np.minimum(far - near, -1e-300)))


@dataclass(frozen=True)
class Uniform:
    """Uniform on the unit cube."""

    name = "uniform"

    def draw(self, seeds: np.random.SeedSequence, count: int, dim: int) -> Floats:
        return np.random.default_rng(seeds).random((count, dim))

    def log_density(self, z: Floats) -> Floats:
        # The slack keeps a point on the cube's face from being rounded off it.
        return np.where((abs(z - 0.5) <= 0.5 + 1e-9).all(axis=1), 0.0, -np.inf)

    def quantile(self, q: Floats) -> Floats:
        return q

    def cdf(self, z: Floats) -> Floats:
        return z.clip(0, 1)

    def log_mass(self, low: Floats, high: Floats) -> Floats:
        return np.log(self.cdf(high) - self.cdf(low))


Base = Normal | Uniform
BASES: dict[str, Base] = {base.name: base for base in (Normal(), Uniform())}


def squared_lengths(z: Floats) -> Floats:
    """Of each row. NumPy's own sums round a row by its layout, and so by its neighbours."""
    return reduce(add, np.square(z).T)


def entropy(seed: int | np.random.Generator | None) -> int:
    """The number that fixes a call's noise: the seed itself, or a fresh one."""
    if isinstance(seed, np.random.Generator):
        return int(seed.integers(2**63))
    return secrets.randbits(128) if seed is None else whole_number(seed, "seed")


def noise(base: Base, entropy: int, dim: int, start: int, stop: int) -> Floats:
    """The noise of draws `start` to `stop`, which is the same however the draws are split up."""
    parts = []
    for first in range(start - start % BLOCK, stop, BLOCK):
        seeds = np.random.SeedSequence(entropy, spawn_key=(_STREAM, first // BLOCK))
        block = base.draw(seeds, min(stop - first, BLOCK), dim)
        parts.append(block[max(start - first, 0) :])
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _special() -> Any:
    # SciPy takes longer to import than a million draws take, and drawing does not need it.
    from scipy import special

    return special
