"""One training step, and the reviews that adapt the regularisation and keep the best weights."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from switchflow.flow.conditional import ConditionalControl
from switchflow.train import tails
from switchflow.train.network import Network
from switchflow.train.optimizer import Optimizer
from switchflow.train.recipe import Recipe
from switchflow.train.referee import Noise, Referee
from switchflow.train.rounds import Plan, Round

SEEN_ROWS = 2_048
"""The most training rows to give a trainer as `seen`."""

_REVIEWS = 12
_WARM_UP = 0.05
_LEAST_WARM_UP = 20
_AVERAGING = 0.1
# The soft threshold, in steps, for each nat by which held-out rows score worse than seen ones.
_SHRINK_PER_NAT = 0.1
# From this many targets on it grows, up to twofold, as the weights that each row must fix do.
_FEW_TARGETS = 5
# Nats per row that setting the smallest weights to zero may cost. Zeros cost no time to evaluate.
_PRUNING_PRICE = 0.002
# From these points of a round on, that share of the pieces' weights is zero, and the rest adapt.
_THINNING = {0.2: 0.15, 0.35: 0.3, 0.5: 0.45}
_SCORED_AT_ONCE = 512


class Batch(NamedTuple):
    """Rows for the network. Over the whole table the weights have mean 1.

    A row has K `residuals`, (B, K, d): one, or several places in the cell of its repeated values.
    Its likelihood is their mean density, each times the exponential of its `log_factors`, (B, K).
    """

    residuals: Tensor
    contexts: Tensor
    weights: Tensor
    log_factors: Tensor


class Trainer:
    """Trains `network`. `held_out` rows judge it, and `seen` rows show how far it overfits.

    With a `plan` nothing is left to judge, and `held_out` may be the `seen` rows.

    Attributes:
        recipe: That of the current `round`.
        step: The steps taken in all rounds.
    """

    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        held_out: Batch,
        seen: Batch,
        plan: Plan | None = None,
        first: Round = Round.ONLY,
    ) -> None:
        self.network, self.plan, self._whole_recipe = network, plan, recipe
        self.held_out, self.seen = held_out, seen
        self.optimizer = Optimizer(network.groups())
        self.step = 0
        self.referee = Referee(self.noise(held_out), recipe.rows)
        self._start_weights = self.optimizer.weights.clone()
        self._best_weights = self.optimizer.weights.clone()
        self.begin(first)

    @property
    def round_step(self) -> int:
        """The steps taken in this round."""
        return self.step - self._earlier_steps

    @property
    def finished(self) -> bool:
        """Whether this round is over."""
        if self.plan:
            leg = self.plan.legs.get(self.round)
            return leg is None or self.round_step >= leg.steps
        return self.round.is_over(self.round_step, self.recipe.steps, self.referee)

    def next_round(self, can_imagine: bool) -> Round | None:
        """The round to `begin` once this one is over, if any."""
        if self.plan:
            return next((later for later in self.plan.legs if later > self.round), None)
        return self.round.next(self.referee, can_imagine)

    def begin(self, new: Round) -> None:
        """Go back to the best weights, and start a round from there."""
        self.round, self.recipe = new, new.recipe(self._whole_recipe)
        self._earlier_steps, self.shrink = self.step, 0.0
        self.optimizer.weights.copy_(self._best_weights)
        self.optimizer.average.copy_(self._best_weights)
        self.optimizer.thaw()
        self.referee.begin_round()

    def accumulate(self, batch: Batch) -> None:
        """Add the gradient of the batch's mean loss to `optimizer.gradient`."""
        z, log_det = self.network(batch.residuals, batch.contexts)
        shares = batch.weights[None] / len(batch.weights)
        if len(log_det) > 1:
            fits = log_det.detach() + batch.log_factors.T - tails.loss(z.detach()).sum(dim=0)
            shares = shares * fits.softmax(dim=0)
        pulls = tails.loss_gradient(z.detach()).mul_(shares), -shares
        torch.autograd.backward((z, log_det), pulls)

    def advance(self) -> None:
        """Take one step along the accumulated gradient, and review where that is due."""
        self.step += 1
        step, steps = self.round_step, self.recipe.steps
        decayed = 1 - (1 - self.recipe.final_rate) * (step - 1) / steps
        rate = min(step / max(_WARM_UP * steps, _LEAST_WARM_UP), decayed)
        self.optimizer.step(rate, self.shrink, averaging=1 / (1 + _AVERAGING * step))
        for point, share in _THINNING.items():
            if step == int(point * steps) >= _LEAST_WARM_UP:
                self.optimizer.thin(share)
        if self.plan:
            self.shrink = self.plan.legs[self.round].shrinks.get(step, self.shrink)
            self.keep()
        elif step == steps or step % max(steps // _REVIEWS, 20) == 0:
            with self._using(self.optimizer.average):
                self.review(self.noise(self.held_out), self.noise(self.seen))

    def review(self, held_out: Noise, seen: Noise) -> None:
        """Adapt to how the averaged weights do, and keep them if they are the best so far."""
        self.adapt(held_out, seen)
        if self.referee.review(self.round_step, held_out):
            self.keep()

    def keep(self) -> None:
        """Take the averaged weights as the best so far."""
        self._best_weights.copy_(self.optimizer.average)

    def adapt(self, held_out: Noise, seen: Noise) -> None:
        """Shrink harder the worse new rows score than seen ones, beyond what chance explains."""
        (new, new_error), (old, old_error) = _loss(held_out), _loss(seen)
        if np.isfinite(gap := new - old - np.hypot(new_error, old_error)):
            per_nat = _SHRINK_PER_NAT * np.clip(len(held_out.z) / _FEW_TARGETS, 1, 2)
            self.shrink = float(per_nat * np.clip(gap, 0, 3))

    def finish(self) -> tuple[ConditionalControl, float]:
        """Give the network its best weights; return its map to noise, and the held-out NLL."""
        trained = self.step > 0 if self.plan else self.referee.beats_start
        self.optimizer.weights.copy_(self._best_weights)
        if not (trained and self._prune()):
            self.optimizer.weights.copy_(self._start_weights)
        noise = self.noise(self.held_out)
        widening, nll = noise.calibrated(self.recipe.rows)
        control = self.network.control()
        widening = self.plan.tails if self.plan else widening
        return control.then(widening.control(control.pieces.dim)), noise.mean(nll)[0]

    def state(self) -> dict[str, np.ndarray]:
        """A copy of everything that training changes, for a checkpoint."""
        counts = [self.round, self.step, self._earlier_steps, self.optimizer.steps]
        progress = [*counts, self.shrink, *self.referee.state]
        arrays = {name: tensor.numpy().copy() for name, tensor in self._tensors().items()}
        return arrays | {"progress": np.array(progress, dtype=np.float64)}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Go on from the `state` of a trainer that was made with the same arguments."""
        counts, (self.shrink, *self.referee.state) = np.split(state["progress"], [4])
        current, self.step, self._earlier_steps, self.optimizer.steps = map(int, counts)
        self.round = Round(current)
        self.recipe = self.round.recipe(self._whole_recipe)
        for name, tensor in self._tensors().items():
            tensor.copy_(torch.from_numpy(state[name]).view_as(tensor))

    @torch.no_grad()
    def noise(self, rows: Batch) -> Noise:
        """What the network, as it stands, makes of some rows."""
        parts = zip(*(tensor.split(_SCORED_AT_ONCE) for tensor in rows[:2]), strict=True)
        self.network.eval()
        z, log_det = zip(*(self.network(*part) for part in parts), strict=True)
        self.network.train()
        tensors = (
            torch.cat(z, dim=-1),
            torch.cat(log_det, dim=-1) + rows.log_factors.T,
            rows.weights,
        )
        return Noise(*(tensor.double().numpy() for tensor in tensors))

    def _tensors(self) -> dict[str, Tensor]:
        return self.optimizer.state() | {"best": self._best_weights}

    def _prune(self) -> bool:
        """Set the smallest weights to zero. Returns whether the network gives finite scores."""
        weights, rates = self.optimizer.weights, self.optimizer.rates
        allowed = _loss(self.noise(self.seen))[0] + _PRUNING_PRICE
        for steps in (2.0, 1.0, 0.5, 0.25, 0.12, 0.06, 0.03):
            pruned = weights * (weights.abs() >= steps * rates)
            with self._using(pruned):
                score = _loss(self.noise(self.seen))[0]
            if score <= allowed:
                weights.copy_(pruned)
                break
        return bool(np.isfinite(allowed))

    @contextmanager
    def _using(self, weights: Tensor) -> Iterator[None]:
        current = self.optimizer.weights.clone()
        self.optimizer.weights.copy_(weights)
        try:
            yield
        finally:
            self.optimizer.weights.copy_(current)


def _loss(noise: Noise) -> tuple[float, float]:
    """The mean training loss and its standard error, or NaN where the network overflowed."""
    with np.errstate(invalid="ignore"):
        return noise.mean(noise.nll(tails.loss(torch.from_numpy(noise.z)).sum(dim=0).numpy()))
