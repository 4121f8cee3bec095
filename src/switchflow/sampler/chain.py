"""Targets among which are labels: p(l1 | y) p(l2 | y, l1) ... p(numbers | y, l1, l2, ...).

A label's factor is a control that translates the origin to its log odds, so its probabilities are
exact. Each label is then a category in the context of the factors after it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from switchflow.arrays import Floats, Integers, Mask
from switchflow.flow.conditional import ConditionalControl
from switchflow.kernels.threads import for_each_chunk
from switchflow.sampler.distribution import Distribution
from switchflow.sampler.encodings.sides import ContextColumns
from switchflow.sampler.noise import BLOCK
from switchflow.sampler.summary import in_chunks
from switchflow.tables.table import listed

MOST_COMBINATIONS = 512
"""A label's own probabilities are summed over all the earlier labels' combinations, up to these."""


def log_odds(flow: ConditionalControl, inputs: Floats) -> Floats:
    """Where a label's control takes the origin, at each of those encoded contexts."""
    origin = np.zeros((len(inputs), flow.pieces.dim))
    return flow.move(origin, inputs, np.arange(len(inputs) + 1))[0]


def log_shares(log_odds: Floats) -> Floats:
    """The log softmax of each row."""
    below = log_odds - log_odds.max(axis=1, keepdims=True)
    return below - np.log(np.exp(below).sum(axis=1, keepdims=True))


class Factor(NamedTuple):
    """The label that is target number `place`."""

    place: int
    flow: ConditionalControl
    givens: ContextColumns

    def log_shares(self, y: Floats) -> Floats:
        return log_shares(log_odds(self.flow, self.givens.encode(y)))


class _Branches(NamedTuple):
    """The distinct contexts that some points have with their labels so far, and each point's."""

    y: Floats
    owners: Integers

    def by(self, codes: Integers, count: int) -> "_Branches":
        """With one more label, of `count` kinds."""
        keys, taken = self.owners * count + codes, np.zeros(len(self.y) * count, dtype=bool)
        taken[keys] = True
        rows, own = np.divmod(np.flatnonzero(taken), count)
        return _Branches(np.column_stack([self.y[rows], own]), taken.cumsum()[keys] - 1)

    @property
    def by_point(self) -> Floats:
        return self.y if len(self.y) == 1 else self.y[self.owners]


@dataclass(frozen=True, eq=False)
class Chain(Distribution):
    """A label is held as its code, and drawn from its own coordinate of the noise."""

    factors: tuple[Factor, ...]
    numbers: Distribution | None

    @property
    def dim(self) -> int:
        return len(self.targets.columns)

    @cached_property
    def places(self) -> tuple[list[int], list[int]]:
        """Those of the labels among the targets, and those of the numbers."""
        labels = [factor.place for factor in self.factors]
        return labels, [j for j in range(self.dim) if j not in labels]

    def shares(self, y: Floats) -> list[Floats]:
        """For each label, the (m, labels) probabilities whatever the other targets are."""
        paths = min(prod(f.flow.pieces.dim for f in self.factors[:-1]), MOST_COMBINATIONS)
        return in_chunks(self._shares, y, self._chunk(True) // paths)

    def _shares(self, y: Floats) -> list[Floats]:
        """Each context has some paths through the labels: all, or else a systematic sample."""
        tree, found = _Branches(y, np.arange(len(y))), []
        chances: Floats = np.ones((len(y), 1))
        for factor in self.factors:
            shares, count = np.exp(factor.log_shares(tree.y)), factor.flow.pieces.dim
            owners = tree.owners.reshape(chances.shape)
            steps = chances[:, :, None] * shares[owners]
            found.append(steps.sum(axis=1))
            if factor is self.factors[-1]:
                break
            steps = steps.reshape(len(y), chances.shape[1] * count)
            if steps.shape[1] <= MOST_COMBINATIONS:
                chosen, chances = np.indices(steps.shape)[1], steps
            else:
                levels = (np.arange(MOST_COMBINATIONS) + 0.5) / MOST_COMBINATIONS
                chances = np.full((len(y), MOST_COMBINATIONS), 1 / MOST_COMBINATIONS)
                places = [row[:-1].searchsorted(levels) for row in steps.cumsum(axis=1)]
                chosen = np.array(places, np.int64).reshape(chances.shape)
            paths, codes = np.divmod(chosen, count)
            owners = np.take_along_axis(owners, paths, axis=1)
            tree = _Branches(tree.y, owners.ravel()).by(codes.ravel(), count)
        return found

    def decoded(self, z: Floats, y: Floats, edges: Integers, out: Floats) -> None:
        tree = _Branches(y, np.arange(len(y)).repeat(np.diff(edges)))
        for factor in self.factors:
            fences = np.exp(factor.log_shares(tree.y)).cumsum(axis=1)[:, :-1]
            codes = (fences[tree.owners] < self.base.cdf(z[:, [factor.place]])).sum(axis=1)
            out[:, factor.place], tree = codes, tree.by(codes, factor.flow.pieces.dim)
        if self.numbers:
            cells = tree.owners.argsort(kind="stable")[:, None], self.places[1]
            edges, drawn = np.r_[0, np.bincount(tree.owners).cumsum()], z[cells]
            self.numbers.decoded(z[cells], tree.y, edges, drawn)
            out[cells] = drawn

    def broken(self, x: Floats, y: Floats) -> Mask:
        cells, (labels, numbers) = np.zeros(x.shape, dtype=bool), self.places
        if self.numbers and self.targets.has_inferred_limit:
            y = np.hstack([np.broadcast_to(y, (len(x), y.shape[1])), x[:, labels]])
            cells[:, numbers] = self.numbers.broken(x[:, numbers], y)
        return cells

    def _log_prob(self, x: Floats, y: Floats) -> Floats:
        owners = np.arange(len(x)) % len(y)
        return self._score(x, _Branches(y, owners), Distribution.log_prob)

    def log_density_at_centres(self, x: Floats, y: Floats, repeats: int) -> Floats:
        scores, owners = np.empty(len(x)), np.arange(len(x)) // repeats

        def work(start: int, stop: int) -> None:
            first, last = owners[start], owners[stop - 1]
            tree = _Branches(y[first : last + 1], owners[start:stop] - first)
            scores[start:stop] = self._score(
                x[start:stop], tree, lambda model, x, y: model.log_density_at_centres(x, y, 1)
            )

        for_each_chunk(work, len(x), BLOCK)
        return scores

    def _score(
        self, x: Floats, tree: _Branches, of_numbers: Callable[[Any, Floats, Floats], Floats]
    ) -> Floats:
        scores = np.zeros(len(x))
        for factor in self.factors:
            codes = x[:, factor.place].astype(np.int64)
            scores += np.where(codes < 0, -np.inf, factor.log_shares(tree.y)[tree.owners, codes])
            tree = tree.by(codes.clip(0), factor.flow.pieces.dim)
        if self.numbers:
            scores += of_numbers(self.numbers, x[:, self.places[1]], tree.by_point)
        return scores

    def cdf(self, x: Floats, y: Floats) -> Floats:
        self._require_numbers("a distribution function")
        return self._without_labels(super().cdf(x, y))

    def quantile(self, q: Floats, y: Floats) -> Floats:
        self._require_numbers("quantiles")
        return self._without_labels(super().quantile(q, y))

    def _require_numbers(self, what: str) -> None:
        if not self.numbers:
            raise ValueError(
                f"labels have no order, so {listed(self.targets.names)} cannot have {what}: "
                f"summary gives the probabilities"
            )

    def _without_labels(self, values: Floats) -> Floats:
        values[..., self.places[0]] = np.nan
        return values
