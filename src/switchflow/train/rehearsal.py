"""Cross-validation for small tables, where a tenth of the rows is too few to judge by."""

import math
from collections.abc import Callable

import numpy as np

from switchflow.arrays import Mask
from switchflow.progress import progress
from switchflow.sampler.encodings.sides import Targets
from switchflow.train.batches import Matrices, random_ranks, shuffled_batches, start_on
from switchflow.train.hashing import Hashes
from switchflow.train.loop import train
from switchflow.train.network import Network
from switchflow.train.recipe import Recipe
from switchflow.train.referee import Noise, Referee
from switchflow.train.rounds import Leg, Plan, Round
from switchflow.train.surrogate import with_imagined
from switchflow.train.trainer import Trainer

MAX_REHEARSED_ROWS = 1_500
_FOLDS = 6
# Folds are run until they have held out this many rows between them.
_JUDGING_ROWS = 450


class _Fold(Trainer):
    """A run that leaves the judging to the pool of folds."""

    def __init__(
        self,
        training: Matrices,
        judges: Matrices,
        targets: Targets,
        recipe: Recipe,
        rng: np.random.Generator,
    ) -> None:
        self.training, self.targets, self.rng = training, targets, rng
        self.start, seen = start_on(training, targets, rng)
        network = Network(training.x.shape[1], training.width, recipe, rng)
        super().__init__(network, recipe, judges.batch(targets, self.start, rng), seen)
        self.reviewed: Noise | None = self.noise(self.held_out)

    @property
    def finished(self) -> bool:
        return self.reviewed is not None

    def review(self, held_out: Noise, seen: Noise) -> None:
        self.adapt(held_out, seen)
        self.reviewed = held_out

    def begin_on(self, new: Round, rows: Matrices) -> None:
        self.begin(new)
        self._batches = shuffled_batches(
            rows, self.targets, self.start, self.recipe.batch, self.rng
        )

    def run_to_review(self) -> None:
        self.reviewed = None
        train(self, self._batches, description=None)


def rehearse(
    rows: Matrices,
    keys: Hashes,
    targets: Targets,
    redrawn: Mask,
    recipe: Recipe,
    rng: np.random.Generator,
) -> Plan:
    """Run the rounds on folds in step, and judge them together. Equal `keys` share a fold."""
    ranks = random_ranks(keys, rng)
    places, wanted = ranks % _FOLDS, math.ceil(_JUDGING_ROWS * _FOLDS / (ranks.max() + 1))
    folds = [
        _Fold(rows[places != place], rows[places == place], targets, recipe, rng)
        for place in np.unique(places)[:wanted]
    ]
    best = untrained = _pooled(folds)
    referee, legs = Referee(untrained, recipe.rows), {}
    current: Round | None = Round.FIRST
    while current is not None:
        with progress("Cross-validating", current.recipe(recipe).steps) as advance:
            for fold in folds:
                own = fold.training
                if current is Round.IMAGINED:
                    own = with_imagined(own, redrawn, recipe, rng)
                fold.begin_on(current, own)
            leg, noise = _run_round(folds, referee, advance)
        if noise is not None:
            legs[current], best = leg, noise
        current = current.next(referee, bool(redrawn.any()))
    if not referee.beats_start:
        legs, best = {}, untrained
    tails, nll = best.calibrated(recipe.rows)
    return Plan(legs, tails, best.mean(nll)[0])


def _run_round(
    folds: list[_Fold], referee: Referee, advance: Callable[[int], object]
) -> tuple[Leg, Noise | None]:
    """Where the round did best, and its noise there, if that beats all earlier rounds."""
    referee.begin_round()
    steps, shrinks, best = folds[0].recipe.steps, {}, None
    while not folds[0].round.is_over(done := folds[0].round_step, steps, referee):
        for fold in folds:
            fold.run_to_review()
        step, noise = folds[0].round_step, _pooled(folds)
        advance(step - done)
        shrinks[step] = float(np.mean([fold.shrink for fold in folds]))
        if referee.review(step, noise):
            best = noise
            for fold in folds:
                fold.keep()
    return Leg(referee.step, shrinks), best


def _pooled(folds: list[_Fold]) -> Noise:
    """The folds' last reviews as one, in the encoded targets' units."""
    parts = [
        noise._replace(log_det=noise.log_det + fold.start.log_det)
        for fold in folds
        if (noise := fold.reviewed) is not None
    ]
    return Noise(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))
