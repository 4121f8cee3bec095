"""Fitting a flow q to a density p that is known, up to a factor, at points drawn from a law m.

Maximum likelihood weights the score of point i by p_i / m_i. Here it is weighted by
(p_i - q_i) / m_i. The score has mean zero under q, so the second term is a control variate: it
keeps the gradient's mean, and takes its variance to zero as q reaches p.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from switchflow.arrays import Floats
from switchflow.flow import blocks
from switchflow.flow.control import Control
from switchflow.inference.funnels import Flow, Funnel
from switchflow.inference.points import Points, at_most_one
from switchflow.inference.weights import normalised
from switchflow.kernels.network import Batch, losses
from switchflow.sampler.noise import BASES
from switchflow.train.hyperparameters import SHARING, Hyperparameters
from switchflow.train.initialisation import Initialisation
from switchflow.train.loop import Schedule, optimise
from switchflow.train.network import Network
from switchflow.train.optimizer import Optimizer

_BATCH, _STEPS, _STRIDE = 256, 400, 100
# The soft threshold for each nat by which held-out points score worse, and the most such nats.
_SHRINK_PER_NAT, _WIDEST_GAP = 0.3, 0.5
# Nats by which a new initialisation must beat the old one for a new network to be tried.
_NEW_START = 0.05
# Beyond this many nats, held-out points are too noisy a reason to prefer a Gaussian.
_FAR = 0.3
# A network that is this much worse than a Gaussian has gone astray, and is given up.
_LOST = 2.0
# Nats by which an untrained funnel may trail the best initialisation, and still be drawn from.
_PLAUSIBLE = 1.0
# Nats that a funnel may lose at the held-out points, which seldom reach its neck, to follow that.
_NECK_SLACK = 0.2
_INITIALISING_POINTS = 6_000
_GAUSSIAN_STEPS, _GAUSSIAN_RATE = 12, 0.7
_LEAST_SPREAD = 1e-13


@dataclass(frozen=True, eq=False)
class Match:
    """A `flow` that takes p to about N(0, I), and KL(p, q) on held-out points.

    `funnels` are untrained ones that fit p fairly well.
    """

    flow: Flow
    divergence: float
    funnels: Sequence[Funnel] = ()


class Matcher:
    """Fits one flow after another. Each trains on from the last, unless a new one does better."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._training: _Training | None = None

    def fit(self, points: Points, enough: float, tails: float, is_same: bool) -> Match:
        """A Gaussian if it is close enough to p, or else the best flow.

        Args:
            enough: The nats that a Gaussian may lose.
            tails: The share of a trained flow that goes to p's tails.
            is_same: Whether p is that of the last fit.
        """
        identity = Control.identity(points.u.shape[1])
        gaussian = _gaussian(points.untilted().truncated(), identity)
        if gaussian.divergence < enough:
            return gaussian
        points = points.with_heavier_tails(tails).truncated()
        promises = {start: _promise(points, start) for start in self._starts(points)}
        (start, promise), old = min(promises.items(), key=lambda item: item[1]), self._training
        trainings = [old] if old else []
        if old and isinstance(old.start, Funnel) and old.start.is_like(start):
            # Its neck improves with every round, though the divergence hardly shows it.
            old.start = start
        elif old and not is_same:
            old.start = _standardised(points, old.start)
        if not old or promise < _promise(points, old.start) - _NEW_START:
            trainings.append(_Training(start, self._rng))
        matches = {training: training.run(points) for training in trainings}
        self._training, best = min(matches.items(), key=lambda item: item[1].divergence)
        if not best.divergence < gaussian.divergence + _LOST:
            self._training = None
            return gaussian
        best = gaussian if gaussian.divergence < min(best.divergence, _FAR) else best
        funnels = [each for each in promises if promises[each] < promise + _PLAUSIBLE]
        return replace(best, funnels=[each for each in funnels if isinstance(each, Funnel)])

    def _starts(self, points: Points) -> Iterator[Flow]:
        """Regressions to start a network from."""
        scaling = _standardised(points, Control.identity(dim := points.u.shape[1]))
        # Flatter weights show the splines more of a curved ridge.
        u, weights = self._thinned(points, points.log_weights / 2)
        start = Initialisation.fit(scaling(u), u[:, :0], weights, drift=np.empty((0, dim)))
        yield _standardised(points, scaling.then(start.control.at(np.empty(0))))
        # Heavier tails would favour a funnel's mouth, where every coordinate is large.
        plain = points.untilted().truncated()
        if funnel := Funnel.fit(*self._thinned(plain, plain.log_weights)):
            near = plain.typical(0.01)
            near = near[np.flatnonzero(~near.held_out)[-_INITIALISING_POINTS:]]
            refined = funnel.refined(near.u, near.log_density)
            is_sound = _promise(plain, refined) < _promise(plain, funnel) + _NECK_SLACK
            yield _standardised(plain, refined if is_sound else funnel)

    def _thinned(self, points: Points, log_weights: Floats) -> tuple[Floats, Floats]:
        """Fewer of the light points, which cost time and draw knots to them; and new weights."""
        p = points.shares(log_weights)
        chances = np.minimum(p * min(3 / float(p @ p), _INITIALISING_POINTS), 1)
        kept = self._rng.random(len(p)) < chances
        return points.u[kept], p[kept] / chances[kept]


def _promise(points: Points, start: Flow) -> float:
    return _gaussian(points, start).divergence


def _standardised(points: Points, start: Flow) -> Flow:
    """`start`, then a shift and a scale of each coordinate."""
    u, p = start(points.u), normalised(points.log_weights)
    spread = np.maximum(np.sqrt(p @ (u - p @ u) ** 2), _LEAST_SPREAD)
    return start.then(blocks.affine(np.diag(1 / spread), -(p @ u) / spread))


def _gaussian(points: Points, start: Flow) -> Match:
    """`start`, then the affine map that best standardises p, by natural-gradient steps."""
    points = points.moved(start)
    u, p = points.u, points.shares(points.log_weights)
    mean = p @ u
    covariance = (u - mean).T * p @ (u - mean)
    # Few points give a covariance that is too narrow in some directions.
    ridge = min(len(mean) * float(p @ p), 1) ** 4 + 1e-12
    variances = np.maximum(np.diag(covariance), _LEAST_SPREAD**2)
    factor = np.linalg.cholesky(covariance + ridge * np.diag(variances))
    best = np.inf, mean, factor
    for _ in range(_GAUSSIAN_STEPS):
        z = (u - mean) @ np.linalg.inv(factor).T
        log_q = BASES["normal"].log_density(z)
        log_q -= np.log(factor.diagonal()).sum()
        if not (divergence := points.divergences(log_q)[1]) < best[0] - 1e-4:
            break
        best = divergence, mean, factor
        signed = p - points.shares(log_q - points.log_mixture)
        values, axes = np.linalg.eigh(z.T * signed @ z)
        growth = axes * np.exp(_GAUSSIAN_RATE * values.clip(-1, 1)) @ axes.T
        mean = mean + _GAUSSIAN_RATE * factor @ (signed @ z)
        factor = factor @ np.linalg.cholesky(growth)
    whitener = np.tril(np.linalg.inv(best[2]))
    return Match(start.then(blocks.affine(whitener, -whitener @ best[1])), best[0])


class _Training:
    """A network behind the map `start`."""

    def __init__(self, start: Flow, rng: np.random.Generator) -> None:
        self.start, self._rng, self._shrink = start, rng, 0.003 * start.dim
        pieces = SHARING * max(4 * start.dim, 32)
        sizes = replace(Hyperparameters.for_table(_BATCH, start.dim), pieces=pieces)
        self._network = Network(start.dim, 0, sizes, rng)
        self._optimizer = Optimizer(self._network.parameters)

    def run(self, points: Points) -> Match:
        """Train on, and keep the weights that do best on the held-out points."""
        points, optimizer = points.moved(self.start), self._optimizer
        everything, parameters = _batch(points), optimizer.parameters
        optimizer.restart()
        log_q = self._log_q(everything)
        best, weights = points.divergences(log_q)[1], parameters.values.copy()
        for first in range(0, _STEPS, _STRIDE):
            batches, steps = self._batches(everything, points, log_q), range(first, first + _STRIDE)
            optimise(optimizer, self._objective, batches, Schedule(_STEPS), self._shrink, steps)
            with parameters.replaced_by(optimizer.average):
                log_q = self._log_q(everything)
            fitted, held_out = points.divergences(log_q)
            if not np.isfinite(fitted + held_out):
                break
            self._shrink = _SHRINK_PER_NAT * float(np.clip(held_out - fitted, 0, _WIDEST_GAP))
            if held_out < best:
                best, weights = held_out, optimizer.average.copy()
        parameters.values[:] = weights
        return Match(self.start.then(self._network.control().at(np.empty(0))), best)

    def _batches(
        self, everything: Batch, points: Points, log_q: Floats
    ) -> Iterator[tuple[Batch, Floats]]:
        """Points drawn from (p + q) / 2 and weighted to follow p, and their log intensity."""
        p = points.shares(points.log_weights)
        chances = p + points.shares(log_q - points.log_mixture)
        chances /= chances.sum()
        log_mixture = points.log_mixture + np.log(_BATCH * (1 - points.held_out.mean()))
        for rows in self._rng.choice(len(p), (_STRIDE, _BATCH), p=chances):
            weights = (p[rows] / chances[rows]).astype(np.float32)
            batch = Batch(*(array[rows] for array in everything))
            log_drawn = log_mixture[rows] + np.log(chances[rows])
            yield batch._replace(weights=weights / weights.mean()), log_drawn

    def _objective(self, step: tuple[Batch, Floats]) -> None:
        batch, log_drawn = step
        signed = batch.weights - _BATCH * np.exp(at_most_one(self._log_q(batch) - log_drawn))
        self._network.add_gradient(batch._replace(weights=signed.astype(np.float32)))

    def _log_q(self, batch: Batch) -> Floats:
        """Under the heavy-tailed noise that the gradient is taken for."""
        z, log_det, _ = self._network.noise(batch)
        with np.errstate(invalid="ignore"):
            values = (log_det - losses(z))[0] - len(z) * np.log(2 * np.pi) / 2
        return np.where(np.isfinite(values), values, -np.inf)


def _batch(points: Points) -> Batch:
    n = len(points.u)
    residuals = points.u.clip(-1e6, 1e6).astype(np.float32, order="C")[:, None]
    nothing, zeros = np.empty((n, 0), np.float32), np.zeros((n, 1), np.float32)
    return Batch(residuals, nothing, np.ones(n, np.float32), zeros, np.arange(n))
