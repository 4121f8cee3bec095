"""One training step, and the reviews that adapt the regularisation and keep the best weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from switchflow.train.network import Network
from switchflow.train.optimizer import Optimizer
from switchflow.train.recipe import Recipe

REVIEWS = 30
_WARM_UP = 0.05
_SCORED_AT_ONCE = 512


class Batch(NamedTuple):
    """Rows for the network. Over the whole table the weights have mean 1."""

    residuals: Tensor
    contexts: Tensor
    weights: Tensor


class Trainer:
    """Trains `network`. `held_out` rows judge it, and `seen` rows show how far it overfits."""

    def __init__(self, network: Network, recipe: Recipe, held_out: Batch, seen: Batch) -> None:
        self.network, self.recipe, self.held_out, self.seen = network, recipe, held_out, seen
        self.optimizer = Optimizer(network.groups())
        self.step, self.shrink = 0, 0.0
        self.best_weights, self.best_score = self.optimizer.weights.clone(), self._score(held_out)
        # What the two sets differ by before training is chance, not overfitting.
        self._chance_gap = self.best_score - self._score(seen)

    @property
    def finished(self) -> bool:
        return self.step >= self.recipe.steps

    def accumulate(self, batch: Batch) -> None:
        """Add the gradient of the batch's mean loss to `optimizer.gradient`."""
        self.network(batch.residuals, batch.contexts).backward(batch.weights / len(batch.weights))

    def advance(self) -> None:
        """Take one step along the accumulated gradient, and review where that is due."""
        self.step, steps = self.step + 1, self.recipe.steps
        rate = min(self.step / (_WARM_UP * steps), (steps + 1 - self.step) / steps)
        self.optimizer.step(rate, self.shrink, averaging=1 / (1 + 0.05 * self.step))
        if self.finished or self.step % max(steps // REVIEWS, 20) == 0:
            self._review()

    def keep_best(self) -> None:
        """Leave the network with the weights that scored best on the held-out rows."""
        self.optimizer.weights.copy_(self.best_weights)

    def _review(self) -> None:
        with self._averaged():
            score = self._score(self.held_out)
            gap = score - self._score(self.seen) - self._chance_gap
        if np.isfinite(gap):
            self.shrink = float(np.clip(gap, 0, 3) * self.recipe.rows**-0.25)
        if score < self.best_score:
            self.best_weights, self.best_score = self.optimizer.average.clone(), score

    @contextmanager
    def _averaged(self) -> Iterator[None]:
        current = self.optimizer.weights.clone()
        self.optimizer.weights.copy_(self.optimizer.average)
        try:
            yield
        finally:
            self.optimizer.weights.copy_(current)

    @torch.no_grad()
    def _score(self, rows: Batch) -> float:
        parts = zip(*(tensor.split(_SCORED_AT_ONCE) for tensor in rows[:2]), strict=True)
        self.network.eval()
        losses = torch.cat([self.network(*part) for part in parts])
        self.network.train()
        return float(losses @ rows.weights / rows.weights.sum())
