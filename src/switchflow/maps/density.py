"""The base density on a domain: its values, and points that follow it."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logsumexp, ndtr
from scipy.stats import truncnorm

from switchflow.arrays import Floats
from switchflow.laws import Independent, Law, TransformedNormal, as_law, is_law
from switchflow.maps.domain import Domain, Function, Seed, show, sobol
from switchflow.maps.proposals import Histograms

_SURVEY, _WIDE_SURVEY = 2**16, 2**20
# With fewer effective points in the wide survey, nothing says that the mass has been found.
_LEAST_EFFECTIVE = 32
# Up to this many uniform points for each effective one, weighting them beats resampling.
_TOLERABLE_WASTE = 4
_MOST_POOL = 256
_BATCH = 2048
_LEAST_LAW_MASS = 1e-3


class Density:
    """A probability density on a domain, zero outside it, known by its values alone.

    Args:
        function: Takes (n, d) points of the domain to n values, which need not be normalised. It is
            never called outside the domain. None is the uniform density.
        name: What errors call it.
    """

    def __init__(self, function: Function | None, domain: Domain, name: str = "density") -> None:
        if function is not None and not callable(function):
            raise TypeError(f"{name} must be a function of (n, d) points, not {function!r}")
        self.function, self.domain, self.name = function, domain, name

    @property
    def is_uniform(self) -> bool:
        return self.function is None

    @property
    def is_resampled(self) -> bool:
        """Whether the points of `sample` gather where the mass is, rather than being uniform."""
        return self._waste >= _TOLERABLE_WASTE

    def __call__(self, x: Floats) -> Floats:
        """The normalised density at (n, d) points."""
        return self.relative(x) / self.domain.volume

    def relative(self, x: Floats) -> Floats:
        """The normalised density over the uniform one."""
        return np.exp(self.log(x) - self._log_mean)

    def log(self, x: Floats) -> Floats:
        """The log-density, up to a constant."""
        with np.errstate(divide="ignore"):
            return np.log(self.unnormalised(x))

    def unnormalised(self, x: Floats) -> Floats:
        """The function's own values, checked; 1 for the uniform density; 0 outside the domain."""
        inside = self.domain.contains(x)
        values = inside.astype(np.float64)
        if self.function is not None and inside.any():
            values[inside] = self._checked(self.function, x[inside])
        return values

    def sample(self, n: int, seed: Seed = 0) -> tuple[Floats, Floats]:
        """`n` points, and weights of mean about 1 under which they follow the density.

        The tails get more than their share, since a flow errs most there.
        """
        rng = np.random.default_rng(seed)
        if not self.is_resampled:
            x = self.domain.points(n, rng)
            return x, self.relative(x)
        parts = [self._resampled(min(n - k, _BATCH), rng) for k in range(0, n, _BATCH)]
        return np.vstack([x for x, _ in parts]), np.concatenate([w for _, w in parts])

    def draws(self, n: int, seed: Seed = 0) -> Floats:
        """`n` points that follow the density without weights. So does any first part of them."""
        rng = np.random.default_rng(seed)
        if self.is_uniform:
            return self.domain.points(n, rng)
        pool, weights = self.sample((4 if self.is_resampled else 32) * n, rng)
        return rng.permutation(pool[_systematic(weights, n, rng)])

    def _resampled(self, n: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        proposal, waste, _ = self._adapted
        pool, log_weights = self._proposed(proposal, n * int(min(2 * waste, _MOST_POOL)), rng)
        weights = np.exp(log_weights - self._log_mean)
        chances = weights + (weights > 0) / 4 + 1e-300
        chosen = _systematic(chances, n, rng)
        return self.domain.nearest(pool[chosen]), (weights / chances)[chosen] * chances.mean()

    def _proposed(self, proposal: Histograms, n: int, seed: Seed) -> tuple[Floats, Floats]:
        x, log_density = proposal.sample(n, seed)
        return x, self.log(x) - log_density - np.log(self.domain.fill)

    @cached_property
    def _log_mean(self) -> float:
        """The log of the mean of exp(`log`) over the domain."""
        return self._adapted[2] if self.is_resampled else _log_mean_exp(self._survey[1])

    @cached_property
    def _waste(self) -> float:
        return _waste(self._survey[1])

    @cached_property
    def _survey(self) -> tuple[Floats, Floats]:
        """Uniform points, enough to have found the mass, and the log-density at them."""
        if self.is_uniform:
            return self.domain.low[None], np.zeros(1)
        for size in _SURVEY, _WIDE_SURVEY:
            points = self.domain.points(size)
            logs = np.concatenate([self.log(part) for part in np.split(points, size // _SURVEY)])
            if (effective := size / _waste(logs)) >= _LEAST_EFFECTIVE:
                return points, logs
        if effective == 0:
            raise ValueError(
                f"{self.name} is zero at all {size:,} points tried, such as "
                f"x = {show(points[0])}: choose a domain that fits its mass"
            )
        raise ValueError(
            f"{self.name} has its mass in too small a part of the domain to be found from its "
            f"values: of {size:,} uniform points, about {effective:.0f} count. Pass a law that can "
            f"be drawn from, such as density=[scipy.stats.norm()] * {self.domain.dim}, or choose "
            "a domain that fits the mass"
        )

    @cached_property
    def _adapted(self) -> tuple[Histograms, float, float]:
        """The least wasteful of a few proposals, each fitted to the last one's weighted points.

        Also its waste, and the log mean that it finds.
        """
        x, log_weights = self._survey
        found = [(Histograms.uniform(self.domain), self._waste, _log_mean_exp(log_weights))]
        for seed in range(3):
            proposal = Histograms.fitted(self.domain, x, log_weights)
            x, log_weights = self._proposed(proposal, _SURVEY, seed)
            if _SURVEY / (waste := _waste(log_weights)) < _LEAST_EFFECTIVE:
                break
            found.append((proposal, waste, _log_mean_exp(log_weights)))
        return min(found, key=lambda option: option[1])

    def _checked(self, function: Function, x: Floats) -> Floats:
        values = self._called(function, x)
        self._refuse(x, values, ~(np.isfinite(values) & (values >= 0)), "finite and not negative")
        return values

    def _called(self, function: Function, x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            values = np.asarray(function(x.copy()), dtype=np.float64)
        if values.shape not in ((len(x),), (len(x), 1)) and not values.size == len(x) == 1:
            raise ValueError(
                f"{self.name} must return shape ({len(x)},) for points of shape {x.shape}, "
                f"not {values.shape}"
            )
        return values.reshape(-1)

    def _refuse(self, x: Floats, values: Floats, bad: np.ndarray, rule: str) -> None:
        if bad.any():
            raise ValueError(
                f"{self.name} must be {rule}, but is {values[bad][0]:.6g} at x = {show(x[bad][0])}"
            )


class LogDensity(Density):
    """A density whose `function` gives its logarithm, so that it neither overflows nor vanishes."""

    def log(self, x: Floats) -> Floats:
        assert self.function is not None
        inside, logs = self.domain.contains(x), np.full(len(x), -np.inf)
        if inside.any():
            logs[inside] = self._called(self.function, x[inside])
        self._refuse(x, logs, ~(logs < np.inf), "finite or -inf")
        return logs

    def unnormalised(self, x: Floats) -> Floats:
        return self.relative(x)


class LawDensity(LogDensity):
    """A law that can be drawn from, restricted to a domain. It needs no search for its mass."""

    is_resampled = True

    def __init__(self, law: Law, domain: Domain) -> None:
        if law.dim != domain.dim:
            raise ValueError(f"density is a law in {law.dim} dimensions; domain has {domain.dim}")
        super().__init__(law.log_prob, domain)
        self.law = law
        # Independent coordinates are drawn inside the bounding box, however little mass it holds.
        self._ends = np.outer([-np.inf, np.inf], np.ones(law.dim))
        if isinstance(law, Independent):
            self._ends = law.to_normal(np.array([domain.low, domain.high]))
        low, high = np.where(self._ends[0] > 0, -self._ends[::-1], self._ends)
        shares = ndtr(high) - ndtr(low)
        self._kept = domain.contains(self._unrestricted(2**14, 0)).mean() if shares.all() else 0.0
        if self._kept < _LEAST_LAW_MASS:
            raise ValueError(
                f"the domain holds {self._kept * shares.prod():.2g} of the mass of density: choose "
                "a domain that fits it"
            )
        log_volume = np.log(domain.fill) + np.log(domain.widths).sum()
        self._log_mean = float(np.log(self._kept) + np.log(shares).sum() - log_volume)

    def log(self, x: Floats) -> Floats:
        # A density may be infinite on a face, as that of Beta(1/2, 1/2) is.
        return np.where(self.domain.contains(x), np.minimum(self.law.log_prob(x), 700), -np.inf)

    def sample(self, n: int, seed: Seed = 0) -> tuple[Floats, Floats]:
        if not isinstance(self.law, TransformedNormal) or self._kept < 0.5:
            return self.draws(n, seed), np.ones(n)
        proposal, log_scale = self._with_tails
        z, log_density = proposal.sample(n, seed)
        weights = np.exp(log_scale - (z**2).sum(axis=1) / 2 - log_density)
        x = self.law.from_normal(z)
        inside = self.domain.contains(x, slack=1e-12) & (weights > 0)
        x = self.domain.nearest(np.where(inside[:, None], x, x[inside.argmax()]))
        return x, weights * inside / self._kept

    def draws(self, n: int, seed: Seed = 0) -> Floats:
        rng, x = np.random.default_rng(seed), np.empty((0, self.law.dim))
        while len(x) < n:
            more = self._unrestricted(min(int(n / self._kept), 2**18), rng)
            x = np.vstack([x, more[self.domain.contains(more)]])
        return x[:n]

    @cached_property
    def _with_tails(self) -> tuple[Histograms, float]:
        """A proposal for the law's normal scores, and the log of the constant in their weights."""
        low, high = self._ends
        # What lies further out has less than 1e-10 of the mass.
        low, high = np.maximum(low, np.minimum(high, 0) - 6.5), np.minimum(high, low.clip(0) + 6.5)
        edges, normal = np.linspace(low, high, 129), truncnorm(low, high)
        proposal = Histograms.with_tails(edges, normal.cdf(edges), min(0.2, 0.7 / self.law.dim))
        return proposal, (normal.logpdf(edges[64]) + edges[64] ** 2 / 2 + np.log(high - low)).sum()

    def _unrestricted(self, n: int, seed: Seed) -> Floats:
        if not isinstance(self.law, TransformedNormal):
            return self.law.sample(n, seed)
        levels = sobol(n, self.law.dim, seed).clip(2.0**-53)
        return self.law.from_normal(truncnorm.ppf(levels, *self._ends))


def as_density(density: Any, log_density: Function | None, domain: Domain) -> Density:
    """The base that a caller's `density`, a function or a law, or `log_density` stands for."""
    if log_density is not None:
        if density is not None:
            raise ValueError("pass density or log_density, not both")
        return LogDensity(log_density, domain, "log_density")
    if is_law(density) and not (callable(density) and not hasattr(density, "logpdf")):
        return LawDensity(as_law(density, "density"), domain)
    return Density(density, domain)


def _log_mean_exp(logs: Floats) -> float:
    return float(logsumexp(logs) - np.log(len(logs)))


def _waste(log_weights: Floats) -> float:
    """How many points it takes to make one effective one."""
    if not np.isfinite(log_weights.max()):
        return np.inf
    return float(np.exp(_log_mean_exp(2 * log_weights) - 2 * _log_mean_exp(log_weights)))


def _systematic(weights: Floats, n: int, rng: np.random.Generator) -> np.ndarray:
    """The indices of `n` draws in proportion to `weights`, at even steps from a random start."""
    # Even steps along a Sobol sequence would keep to one part of the cube.
    order = rng.permutation(len(weights))
    totals = np.cumsum(weights[order])
    return order[np.searchsorted(totals, (np.arange(n) + rng.random()) / n * totals[-1])]
