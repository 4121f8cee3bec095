"""Cross-validation for small tables, where a tenth of the rows is too few to judge by."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from switchflow.sampler.encodings.sides import Targets
from switchflow.train.batches import Matrices, random_ranks, shuffled_batches
from switchflow.train.hashing import Hashes
from switchflow.train.loop import train
from switchflow.train.network import Network
from switchflow.train.recipe import Recipe
from switchflow.train.referee import Noise, Referee
from switchflow.train.start import Start
from switchflow.train.trainer import SEEN_ROWS, Batch, Plan, Trainer

MAX_REHEARSED_ROWS = 1_500
_FOLDS = 6
# Folds are run until they have held out this many rows between them.
_JUDGING_ROWS = 450


class _Fold(Trainer):
    """A run that leaves the judging to the pool of folds."""

    reviewed: Noise | None = None

    @property
    def finished(self) -> bool:
        return self.reviewed is not None

    def review(self, held_out: Noise, seen: Noise) -> None:
        self.adapt(held_out, seen)
        self.reviewed = held_out

    def run_to_review(self, batches: Iterator[Batch]) -> Noise:
        self.reviewed = None
        train(self, batches, description=None)
        assert self.reviewed is not None
        return self.reviewed


def rehearse(
    rows: Matrices,
    keys: Hashes,
    targets: Targets,
    recipe: Recipe,
    rng: np.random.Generator,
    advance: Callable[[int], object],
) -> Plan:
    """Run `recipe` on folds in step, and judge them together. Equal `keys` share a fold.

    `advance` is told of the recipe's steps as they are run.
    """
    ranks = random_ranks(keys, rng)
    folds, wanted = ranks % _FOLDS, math.ceil(_JUDGING_ROWS * _FOLDS / (ranks.max() + 1))
    runs, batches, log_dets = [], [], []
    for fold in np.unique(folds)[:wanted]:
        training, judges = rows[folds != fold], rows[folds == fold]
        training = training[rng.permutation(len(training))]
        start = Start.fit(training.encoded(targets, rng), training.contexts, training.weights)
        network = Network(rows.x.shape[1], rows.contexts.shape[1], recipe, rng)
        reviewed = (part.batch(targets, start, rng) for part in (judges, training[:SEEN_ROWS]))
        runs.append(_Fold(network, recipe, next(reviewed), next(reviewed)))
        batches.append(shuffled_batches(training, targets, start, recipe.batch, rng))
        log_dets.append(start.log_det)

    def pooled(noises: list[Noise]) -> Noise:
        parts = (
            (z, log_det + shift, w) for (z, log_det, w), shift in zip(noises, log_dets, strict=True)
        )
        return Noise(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))

    best = untrained = pooled([run.noise(run.held_out) for run in runs])
    referee, shrinks = Referee(untrained, recipe.rows), {}
    while (done := runs[0].step) < recipe.steps and not referee.has_stalled(done, recipe.steps):
        noise = pooled([run.run_to_review(own) for run, own in zip(runs, batches, strict=True)])
        advance(runs[0].step - done)
        shrinks[runs[0].step] = float(np.mean([run.shrink for run in runs]))
        if referee.review(runs[0].step, noise):
            best = noise
    steps, noise = (referee.step, best) if referee.beats_start else (0, untrained)
    tails, nll = noise.calibrated(recipe.rows)
    return Plan(steps, shrinks, tails, noise.mean(nll)[0])
