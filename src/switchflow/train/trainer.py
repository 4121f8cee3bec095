"""One training step, and the reviews that adapt the regularisation and keep the best weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from switchflow.arrays import Floats
from switchflow.flow.conditional import ConditionalControl
from switchflow.train import tails
from switchflow.train.network import Network
from switchflow.train.optimizer import Optimizer
from switchflow.train.recipe import Recipe
from switchflow.train.tails import Tails

_REVIEWS = 20
_WARM_UP = 0.05
# The share of the steps without a better held-out score after which training stops.
_PATIENCE = 0.5
# The soft threshold, in steps, for each nat by which held-out rows score worse than seen ones.
_SHRINK_PER_NAT = 0.1
# Nats per row that setting the smallest weights to zero may cost. Zeros cost no time to evaluate.
_PRUNING_PRICE = 0.002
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
        self._start_weights = self.optimizer.weights.clone()
        self._start_nll = self._calibrated(*self._noise(held_out))[1]
        self.best_weights, self.best_step = self._start_weights, 0
        self.best_score = _mean(self._start_nll, held_out)[0]

    @property
    def finished(self) -> bool:
        stalled = self.step - self.best_step > _PATIENCE * self.recipe.steps + 20
        return self.step >= self.recipe.steps or stalled

    def accumulate(self, batch: Batch) -> None:
        """Add the gradient of the batch's mean loss to `optimizer.gradient`."""
        z, log_det = self.network(batch.residuals, batch.contexts)
        shares = batch.weights / len(batch.weights)
        pulls = tails.loss_gradient(z.detach()).mul_(shares), -shares
        torch.autograd.backward((z, log_det), pulls)

    def advance(self) -> None:
        """Take one step along the accumulated gradient, and review where that is due."""
        self.step, steps = self.step + 1, self.recipe.steps
        decayed = 1 - (1 - self.recipe.final_rate) * (self.step - 1) / steps
        rate = min(self.step / max(_WARM_UP * steps, 20), decayed)
        self.optimizer.step(rate, self.shrink, averaging=1 / (1 + 0.06 * self.step))
        if self.step == steps or self.step % max(steps // _REVIEWS, 20) == 0:
            self._review()

    def finish(self) -> tuple[ConditionalControl, float]:
        """Give the network its best weights; return its map to noise, and the held-out NLL."""
        self.optimizer.weights.copy_(self.best_weights)
        gain, error = _mean(
            self._start_nll - self._calibrated(*self._noise(self.held_out))[1], self.held_out
        )
        # The best of many reviews beats an exact start a little by chance.
        if gain < min(error, 0.05):
            self.optimizer.weights.copy_(self._start_weights)
        else:
            self._prune()
        widening, nll = self._calibrated(*self._noise(self.held_out))
        control = self.network.control()
        return control.then(widening.control(control.pieces.dim)), _mean(nll, self.held_out)[0]

    def _review(self) -> None:
        with self._using(self.optimizer.average):
            noise = self._noise(self.held_out)
            seen, seen_error = _mean(_loss(*self._noise(self.seen)), self.seen)
        new, new_error = _mean(_loss(*noise), self.held_out)
        if not np.isfinite(new + seen):
            return
        gap = new - seen - np.hypot(seen_error, new_error)
        self.shrink = _SHRINK_PER_NAT * float(np.clip(gap, 0, 3))
        score = _mean(self._calibrated(*noise)[1], self.held_out)[0]
        if score < self.best_score:
            self.best_weights = self.optimizer.average.clone()
            self.best_step, self.best_score = self.step, score

    def _prune(self) -> None:
        weights, rates = self.optimizer.weights, self.optimizer.rates
        allowed = _mean(_loss(*self._noise(self.seen)), self.seen)[0] + _PRUNING_PRICE
        for steps in (2.0, 1.0, 0.5, 0.25, 0.12, 0.06, 0.03):
            pruned = weights * (weights.abs() >= steps * rates)
            with self._using(pruned):
                score = _mean(_loss(*self._noise(self.seen)), self.seen)[0]
            if score <= allowed:
                weights.copy_(pruned)
                return

    def _calibrated(self, z: Tensor, log_det: Tensor) -> tuple[Tails, Floats]:
        """The tails that suit the held-out rows' noise, and each row's NLL under them."""
        noise, weights = z.double().numpy(), self.held_out.weights.double().numpy()
        widening = Tails.choose(noise, weights, self.recipe.rows)
        return widening, widening.nll(noise) - log_det.numpy()

    @contextmanager
    def _using(self, weights: Tensor) -> Iterator[None]:
        current = self.optimizer.weights.clone()
        self.optimizer.weights.copy_(weights)
        try:
            yield
        finally:
            self.optimizer.weights.copy_(current)

    @torch.no_grad()
    def _noise(self, rows: Batch) -> tuple[Tensor, Tensor]:
        parts = zip(*(tensor.split(_SCORED_AT_ONCE) for tensor in rows[:2]), strict=True)
        self.network.eval()
        z, log_det = zip(*(self.network(*part) for part in parts), strict=True)
        self.network.train()
        return torch.cat(z, dim=1), torch.cat(log_det)


def _loss(z: Tensor, log_det: Tensor) -> Floats:
    return (tails.loss(z).sum(dim=0) - log_det).double().numpy()


def _mean(values: Floats, rows: Batch) -> tuple[float, float]:
    """The weighted mean of a value for each row, and its standard error."""
    shares = rows.weights.double().numpy() / float(rows.weights.double().sum())
    mean = float(shares @ values)
    return mean, float(np.linalg.norm(shares * (values - mean)))
