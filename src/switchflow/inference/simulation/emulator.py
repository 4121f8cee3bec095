"""Flows of a simulator's outputs y given its parameters x, each with rows that it never saw."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from switchflow.arrays import Floats, Integers, Mask
from switchflow.data.rows import Rows
from switchflow.fitting.clustered import drift_of_clusters
from switchflow.flow.conditional import ConditionalControl
from switchflow.inference.simulation.encodings import choose_encodings
from switchflow.inference.simulation.trend import Line, Trend
from switchflow.kernels.threads import for_each_chunk, in_threads
from switchflow.sampler.distribution import even_points
from switchflow.sampler.encodings.columns import Target
from switchflow.sampler.encodings.sides import ContextColumns, TargetColumns
from switchflow.sampler.noise import BASES
from switchflow.train.dataset import Dataset
from switchflow.train.hyperparameters import Hyperparameters
from switchflow.train.loop import Schedule
from switchflow.train.run import Run
from switchflow.train.trainer import Trainer

_NORMAL = BASES["normal"]
# Bins below this share of a column's spread are scored at their centres; others at so many points.
_NARROW_BIN, _BIN_POINTS = 0.55, 8
# An output with no noise has no density. With this share of its spread, each round narrows it.
_LEAST_NOISE = 0.004
_ENTROPY_DRAWS = 64
_CHUNK_POINTS = 2**13


class Encoded(NamedTuple):
    """k rows on the flow's side: (k, K, c) points `u` in their bins, and (k, K) log Jacobians."""

    u: Floats
    log_jacobian: Floats

    def take(self, rows: Integers) -> "Encoded":
        return Encoded(self.u[rows], self.log_jacobian[rows])

    def blurred(self, rng: np.random.Generator) -> "Encoded":
        """With the noise that a fit adds, and that a posterior's draws therefore allow for."""
        return Encoded(self.u + _LEAST_NOISE * rng.standard_normal(self.u.shape), self.log_jacobian)


@dataclass(frozen=True, eq=False)
class Emulator:
    """p(y | x), as one or more members. Each has a trend, then a flow from its residuals to noise.

    A member gives three densities: its flow's, its trend's with normal noise, and its line's.
    """

    targets: TargetColumns
    givens: ContextColumns
    lines: Sequence[Line]
    trends: Sequence[Trend]
    flows: Sequence[ConditionalControl]

    @classmethod
    def fit(
        cls, x: Floats, y: Floats, held: Sequence[Mask], effort: float, rng: np.random.Generator
    ) -> "Emulator":
        """One flow for each mask of `held` rows. They stop early together."""
        (targets, givens), seed = choose_encodings(x, y, rng), int(rng.integers(2**62))
        sizes = Hyperparameters.for_table(float((~held[0]).sum()), y.shape[1], effort)
        contexts, wide = givens.encode(x), _has_wide_bins(targets)
        # Wide bins are filled anew at each step, so those columns stay as they are.
        u = targets.encode(y, rng.uniform(1e-9, 1, (len(y), len(targets.bins))))[0]
        u += _LEAST_NOISE * rng.standard_normal(u.shape)
        left = [c if w else Target(c.name, ()) for c, w in zip(targets.columns, wide, strict=True)]
        trends = in_threads(lambda h: Trend.fit(contexts[~h], u[~h], ~wide), held)

        def run(k: int) -> Run:
            residuals = np.where(wide, y, trends[k].residuals(u, contexts)[0])
            columns = dict(zip(givens.names + targets.names, (*x.T, *residuals.T), strict=True))
            every = Rows(columns, np.ones(len(x)), np.arange(len(x)))
            rows = Dataset.of(every, TargetColumns(left), givens)
            drift = drift_of_clusters(rows, held[k])
            return Run(rows[~held[k]], rows[held[k]], sizes, seed + k, drift=drift)

        runs = in_threads(run, range(len(held)))
        trainer = Trainer(runs[0], runs, sizes)
        schedule, patience = Schedule(sizes.steps, sizes.final_rate), 0.5 / max(effort, 1)
        trainer.train(schedule, sizes.batch, patience=patience, description=None)
        flows = []
        for trainer.model in runs:
            flows.append(trainer.finish()[0].reversed)
        lines = [Line.fit(contexts[~h], u[~h]) for h in held]
        return cls(targets, givens, lines, trends, flows)

    def encode(self, y: Floats) -> Encoded:
        """Rows as `log_densities` takes them."""
        bins = len(self.targets.bins)
        wide = _has_wide_bins(self.targets).any()
        places = even_points(_BIN_POINTS, bins) if wide else np.full((1, bins), 0.5)
        with np.errstate(all="ignore"):
            u, log_jacobian = self.targets.encode(
                y.repeat(len(places), axis=0), np.tile(places, (len(y), 1))
            )
        shape = len(y), len(places)
        return Encoded(u.reshape(*shape, -1), log_jacobian.reshape(shape))

    def log_densities(self, member: int, rows: Encoded, x: Floats) -> Floats:
        """One member's three log p(y_k | x_i), as (3, len(x), k)."""
        points, values = rows.u.reshape(-1, rows.u.shape[2]), np.empty((3, len(x), len(rows.u)))

        def work(start: int, stop: int) -> None:
            count = stop - start
            terms = self._log_densities(member, np.tile(points, (count, 1)), x[start:stop])
            values[:, start:stop] = _log_mean(
                terms.reshape(3, count, len(rows.u), -1) + rows.log_jacobian
            )

        for_each_chunk(work, len(x), max(_CHUNK_POINTS // len(points), 1))
        return values

    def log_chances(self, member: int, x: Floats) -> Floats:
        """Where the one output is 0 or 1: the log of the chance of a 1 at each x."""
        edge = self.targets.encode(np.ones((1, 1)), 0.0)[0]
        points, edges = np.tile(edge, (len(x), 1)), np.arange(len(x) + 1)
        return log_ndtr(-self.flows[member].move(points, self.givens.encode(x), edges)[0][:, 0])

    def surprises(self, member: int, rows: Encoded, x: Floats) -> Floats:
        """How much less dense each row is than the flow's own draws are, on the flow's side.

        Each of `x` has equally many of the rows, in turn. The result has a row for each.
        """
        shares = rows.log_jacobian - _log_mean(rows.log_jacobian)[:, None]
        terms = self._log_densities(member, rows.u.reshape(-1, rows.u.shape[2]), x)[0]
        z = _NORMAL.quantile(even_points(_ENTROPY_DRAWS, rows.u.shape[2]))
        edges = np.arange(len(x) + 1) * len(z)
        forward, contexts = self.flows[member].reversed, self.givens.encode(x)
        log_det = forward.move(np.tile(z, (len(x), 1)), contexts, edges, with_log_det=True)[1]
        usual = _NORMAL.log_density(z).mean() - log_det.reshape(len(x), -1).mean(axis=1)
        usual += self.trends[member].residuals(np.zeros((len(x), z.shape[1])), contexts)[1]
        own = _log_mean(terms.reshape(shares.shape) + shares).reshape(len(x), -1)
        return np.minimum(usual[:, None] - own, 1e100)

    def _log_densities(self, member: int, u: Floats, x: Floats) -> Floats:
        """At encoded points, of which each row of `x` has equally many."""
        edges = np.arange(len(x) + 1) * (len(u) // len(x))
        with np.errstate(all="ignore"):
            residuals, first = self.trends[member].residuals(u, contexts := self.givens.encode(x))
            z, log_det = self.flows[member].move(residuals, contexts, edges, with_log_det=True)
            maps = (
                (z, log_det + first),
                (residuals, first),
                self.lines[member].residuals(u, contexts),
            )
            values = np.array([_NORMAL.log_density(noise) + log_det for noise, log_det in maps])
        return np.where(np.isfinite(values), values, -np.inf)


def _log_mean(terms: Floats) -> Floats:
    return np.logaddexp.reduce(terms, axis=-1) - np.log(terms.shape[-1])


def _has_wide_bins(targets: TargetColumns) -> Mask:
    return np.array([column.bin_width() > _NARROW_BIN for column in targets.columns])
