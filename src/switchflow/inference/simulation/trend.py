"""Smooth means, spreads and correlations of the outputs, which the flow has only to correct.

Near a posterior, a simulator's mean is close to a polynomial of low degree, and regression finds
that from fewer rows than a network does. A control also has no cheap way to multiply by a spread.
"""

import math
from dataclasses import dataclass
from itertools import combinations_with_replacement as monomials
from typing import NamedTuple

import numpy as np
from scipy import special

from switchflow.arrays import Floats, Integers, Mask
from switchflow.preprocess.shapes import basis_of
from switchflow.train.regression import regress

_ROWS_PER_TERM, _MOST_TERMS, _MOST_KNOTS = 12, 120, 60
_PASSES = 2
# Polynomials are held level beyond this many spreads, and so are log scales beyond the rows' range.
_REACH = 6.0
_MOST_ROWS = 10_000
# The chance that some correlation is taken to follow the parameters, where none does.
_FALSE_DRIFTS = 0.05


class Splines(NamedTuple):
    """A function of the parameters for each output, held within its range over the rows."""

    weights: Floats
    limits: Floats

    @classmethod
    def of(cls, weights: Floats, features: Floats) -> "Splines":
        values = features @ weights
        return cls(weights, np.array([values.min(axis=0), values.max(axis=0)]))

    def at(self, features: Floats) -> Floats:
        return (features @ self.weights).clip(*self.limits)[:, None]


@dataclass(frozen=True, eq=False)
class Trend:
    """Takes outputs to standard, uncorrelated residuals.

    Polynomial `means` and spline `log_scales` standardise each. It then loses what the earlier ones
    explain: through constant `shears`, and through a `slope` on one `parent` that is a spline too.
    What is left has the spread `log_rest`.
    """

    basis: "Basis"
    means: Floats
    log_scales: Splines
    shears: Floats
    parents: Integers
    slopes: Splines
    log_rest: Splines

    @classmethod
    def fit(cls, x: Floats, u: Floats, columns: Mask) -> "Trend":
        """For those `columns` of `u`. The others get a mean of 0 and a spread of 1."""
        x, u, width = x[:_MOST_ROWS], u[:_MOST_ROWS], u.shape[1]
        basis = Basis.of(x)
        powers, splines = basis.powers(x), basis.splines(x)
        means = np.zeros((powers.shape[1], width))
        log_scales, slopes, log_rest = np.zeros((3, splines.shape[1], width))
        for j in np.flatnonzero(columns):
            means[:, j], log_scales[:, j] = _fit(u[:, j], powers, basis.degrees, splines)
        z = (u - powers @ means) / np.exp(splines @ log_scales)
        shears, parents, lines = np.eye(width), np.zeros(width, int), orthonormal(x)
        # Many weak correlations matter to a posterior, and a flow's start takes only strong ones.
        for j in np.flatnonzero(columns)[1:]:
            earlier = np.flatnonzero(columns[:j])
            shears[earlier, j] = -_line(z[:, earlier], z[:, j], np.ones(len(z)))[1:]
            log_rest[0, j] = np.log((rest := z @ shears[:, j]).std())
            drifts = explained(lines, np.tanh(z[:, earlier] * rest[:, None] / 4))
            if drifts.max() > special.chdtri(x.shape[1], _FALSE_DRIFTS / width**2):
                parents[j] = earlier[drifts.argmax()]
                features = np.c_[powers[:, 0], z[:, earlier], z[:, parents[[j]]] * splines[:, 1:]]
                degrees = np.repeat([0, 1, 2], [1, len(earlier), len(slopes) - 1])
                weights, log_rest[:, j] = _fit(z[:, j], features, degrees, splines)
                shears[earlier, j], slopes[1:, j] = -weights[degrees == 1], weights[degrees == 2]
        scales, varying, left = (Splines.of(w, splines) for w in (log_scales, slopes, log_rest))
        return cls(basis, means, scales, shears, parents, varying, left)

    def residuals(self, u: Floats, x: Floats) -> tuple[Floats, Floats]:
        """Those of points `u`, of which each row of `x` has equally many; and the log dets."""
        splines, means = self.basis.splines(x), self.basis.powers(x) @ self.means
        log_scales, log_rest = self.log_scales.at(splines), self.log_rest.at(splines)
        z = (u.reshape(len(x), -1, u.shape[1]) - means[:, None]) * np.exp(-log_scales)
        rest = (z.reshape(u.shape) @ self.shears).reshape(z.shape)
        if self.slopes.weights.any():
            rest -= self.slopes.at(splines) * z[:, :, self.parents]
        log_det = -(log_scales + log_rest).sum(axis=(1, 2)).repeat(z.shape[1])
        return (rest * np.exp(-log_rest)).reshape(u.shape), log_det


class Line(NamedTuple):
    """The plainest rival to a `Trend`: linear means, and one covariance."""

    means: Floats
    whitener: Floats

    @classmethod
    def fit(cls, x: Floats, u: Floats) -> "Line":
        features = np.c_[np.ones(len(x)), x]
        means = np.asarray(np.linalg.lstsq(features, u)[0], np.float64)
        covariance = np.atleast_2d(np.cov((u - features @ means).T))
        ridge = np.diag(np.diag(covariance) * u.shape[1] / len(u) + 1e-12)
        return cls(means, np.linalg.inv(np.linalg.cholesky(covariance + ridge)).T)

    def residuals(self, u: Floats, x: Floats) -> tuple[Floats, Floats]:
        """As for a `Trend`."""
        means = (self.means[0] + x @ self.means[1:]).repeat(len(u) // len(x), axis=0)
        return (u - means) @ self.whitener, np.log(self.whitener.diagonal()).sum()


@dataclass(frozen=True, eq=False)
class Basis:
    """Both sets of features start with a constant. Each `term` names the factors of a monomial."""

    centre: Floats
    whitener: Floats
    terms: list[tuple[int, ...]]
    knots: Floats

    @classmethod
    def of(cls, x: Floats, degree: int = 3) -> "Basis":
        """The highest `degree` that the rows allow; failing that, squares alone, or lines."""
        (n, dim), most = x.shape, min(len(x) / _ROWS_PER_TERM, _MOST_TERMS)
        terms: list[tuple[int, ...]] = [(j, j) for j in range(dim) if dim <= most]
        for top in range(2, degree + 1):
            if math.comb(dim + top, top) - dim - 1 <= most:
                terms = [t for k in range(2, top + 1) for t in monomials(range(dim), k)]
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(x.T)))
        # The symmetric root keeps independent parameters apart, and their effects sparse.
        whitener = axes / np.sqrt(np.maximum(variances, 1e-12)) @ axes.T
        count = int(min(1.6 * n**0.25, min(most, _MOST_KNOTS) / dim)) // 2 * 2 + 1
        knots = np.quantile(x, np.arange(1, count + 1) / (count + 1), axis=0).T
        return cls(x.mean(axis=0), whitener, terms, knots)

    @property
    def degrees(self) -> np.ndarray:
        return np.array([0, *[1] * len(self.centre), *map(len, self.terms)])

    def powers(self, x: Floats) -> Floats:
        z = self.whitener @ (x - self.centre).T
        z, dim = z.clip(-_REACH, _REACH), x.shape[1]
        features = np.vstack([np.ones(len(x)), x.T, np.empty((len(self.terms), len(x)))])
        for values, term in zip(features[1 + dim :], self.terms, strict=True):
            np.multiply(z[term[0]], z[term[1]], out=values)
            for factor in term[2:]:
                values *= z[factor]
        return features.T

    def splines(self, x: Floats) -> Floats:
        bends = abs(x[:, :, None] - self.knots).reshape(len(x), -1)
        # Smooth terms too: a false kink in the likelihood counts once for each observation.
        curves = np.hypot(x - self.centre, 1), np.arcsinh(x - self.centre)
        return np.column_stack([np.ones(len(x)), x, *curves, bends])


def orthonormal(features: Floats) -> Floats:
    """A basis of the centred features, which is empty if they are too many for the rows."""
    return features[:, :0] if (basis := basis_of(features)) is None else basis


def explained(basis: Floats, values: Floats) -> Floats:
    """How much of each column lies in an orthonormal basis: chi-squared, if only by chance."""
    return ((basis.T @ z_scores(values)) ** 2).sum(axis=0)


def z_scores(values: Floats) -> Floats:
    return (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-300)


def _fit(u: Floats, powers: Floats, degrees: np.ndarray, splines: Floats) -> tuple[Floats, Floats]:
    """The two regressions in turn. Each degree has a penalty of its own."""
    even, log_scales = np.ones(len(u)), np.zeros(len(u))
    for step in range(_PASSES):
        mean, weights = np.zeros(len(degrees)), np.exp(-2 * log_scales)
        for degree in range(1, degrees.max() + 1):
            lower, own = degrees < degree, degrees == degree
            # What the lower degrees can express is left to them.
            known = powers[:, lower].T * weights
            overlap = np.linalg.lstsq(known @ powers[:, lower], known @ powers[:, own])[0]
            slopes = _line(powers[:, own] - powers[:, lower] @ overlap, u - powers @ mean, weights)
            mean[0] += slopes[0]
            mean[own] += slopes[1:]
            mean[lower] -= overlap @ slopes[1:]
        sizes = abs(u - powers @ mean) + 1e-12
        if step == 0:
            # For a normal variable, log |z| has mean -0.635.
            log_scales = splines @ _line(splines[:, 1:], np.log(sizes) + 0.635, even)
        # Fisher scoring for a Laplace law, which outliers move less than a normal one.
        ratios = np.minimum(sizes / np.exp(log_scales), 5) / 0.8
        gains = _line(splines[:, 1:], log_scales + ratios - 1, even)
        log_scales = splines @ gains
    return mean, gains


def _line(features: Floats, values: Floats, weights: Floats) -> Floats:
    """An intercept, then slopes."""
    shares = weights / weights.sum()
    centre, mean, roots = shares @ features, shares @ values, np.sqrt(shares)[:, None]
    slopes = regress((features - centre) * roots, (values - mean)[:, None] * roots, len(values))
    return np.r_[mean - centre @ slopes[:, 0], slopes[:, 0]]
