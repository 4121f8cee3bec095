"""The phases of a fit. Each starts from the best weights so far, with large steps again."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import IntEnum
from functools import lru_cache

import numpy as np

from switchflow.arrays import Mask
from switchflow.fitting.augmentation import Surrogate, augmented, redrawn_columns
from switchflow.kernels.threads import in_threads
from switchflow.train.classifier import LabelRun
from switchflow.train.dataset import Lots
from switchflow.train.hyperparameters import Hyperparameters
from switchflow.train.loop import Schedule
from switchflow.train.run import Run
from switchflow.train.trainer import Trainer

# The phases' lengths, as shares of the steps.
_FIRST_SHARE, _EARLY_SHARE = 0.5, 0.2
_LATER_SHARE = 0.7
_AUGMENTED_SHARE = 1.0
_USUAL_EFFORT = 2
# Nats per row by which a phase shows that its kind of training pays.
_CLEAR_GAIN = 0.04
_EXTRA_SHARE, _EXTRA_FINAL_RATE = 1.5, 0.1
# The soft threshold on rows that are mostly noise. That which follows the overfit comes too late.
_NOISY_SHRINK = 0.25
# From this many rows on, an initialisation that the first phase cannot beat is the answer.
_CONVINCING_ROWS = 5_000
# New contexts are drawn again after training on this many rows, and as many passes over the table.
_ROWS_PER_DRAWING, _PASSES_PER_DRAWING = 600_000, 12


class Phase(IntEnum):
    """`FIRST` on the rows; `AUGMENTED` with a surrogate's too; failing that, `REPEAT` and `EXTRA`.

    Longer training overfits more, and may end worse. So a fit of great effort first takes these at
    their usual length, and has that model to fall back on in the two long ones.
    """

    FIRST, AUGMENTED, REPEAT, EXTRA, LONG_AUGMENTED, LONG_REPEAT = range(6)


_AUGMENTING = Phase.AUGMENTED, Phase.LONG_AUGMENTED


def leader(rivals: Sequence[Trainer]) -> Trainer:
    """The one that has gone on; or the first, unless another beats it by more than luck."""
    return min(rivals, key=lambda t: (-t.phase, t.stopping.best + t.luck * (t is not rivals[0])))


def train_in_phases(
    rivals: Sequence[Trainer],
    stream: Lots | None,
    stop: Callable[[], bool],
    after_steps: Callable[[], object],
) -> bool:
    """Run what is left of the phases, unless `stop()` holds first.

    The `rivals` take the first in turn, and their `leader` the rest. A `stream` has rows enough
    for the last and largest of them, and just one phase.
    """
    sizes, redrawn = rivals[0].sizes, redrawn_columns(rivals[0].model.training)
    if stream:
        schedule = Schedule(sizes.steps, sizes.final_rate)
        return rivals[-1].train(schedule, sizes.batch, [stream], 0.5, stop, after_steps)

    def train(trainer: Trainer) -> bool:
        phase, lots, batch = Phase(trainer.phase), None, sizes.batch
        if phase in _AUGMENTING:
            lots, batch = _augmented(trainer, redrawn, stop), 2 * batch
        # The first phase is too short to give up on.
        patience = np.inf if phase == Phase.FIRST else 0.5
        return trainer.train(_schedule(trainer), batch, lots, patience, stop, after_steps)

    for trainer in rivals:
        if not train(trainer):
            return False
        if trainer.phase > Phase.FIRST or _is_exhausted(trainer):
            break
    trainer = leader(rivals)
    # A label's network is restrained from the start.
    if trainer.phase == Phase.FIRST and not isinstance(trainer.model, LabelRun):
        trainer.stopping.is_noisy = _has_overfitted_early(trainer)
    while phase := _next_phase(trainer, bool(redrawn.any())):
        trainer.begin(phase, _hurdle(phase, trainer))
        if not train(trainer):
            return False
    return True


def _has_overfitted_early(trainer: Trainer) -> bool:
    sizes, stopping = trainer.sizes, trainer.stopping
    is_early = stopping.last_gain < _EARLY_SHARE * sizes.steps / max(sizes.effort, 1)
    return is_early and stopping.relapse > trainer.luck


def _is_exhausted(trainer: Trainer) -> bool:
    """Whether the first phase learnt nothing or soon overfitted, as a larger network would."""
    is_spent = _has_overfitted_early(trainer) or not trainer.stopping.trained
    return is_spent and trainer.sizes.effort <= _USUAL_EFFORT


def _next_phase(trainer: Trainer, can_augment: bool) -> Phase | None:
    phase, sizes, stopping = trainer.phase, trainer.sizes, trainer.stopping
    is_long = sizes.effort > _USUAL_EFFORT
    if phase == Phase.FIRST:
        if can_augment and (stopping.trained or is_long or sizes.rows < _CONVINCING_ROWS):
            return Phase.AUGMENTED
        return Phase.REPEAT if stopping.is_noisy or not _is_exhausted(trainer) else None
    if phase in _AUGMENTING and stopping.trained and stopping.gain < trainer.luck:
        return Phase(phase + 1)
    if is_long and phase < Phase.LONG_AUGMENTED:
        return Phase.LONG_AUGMENTED if can_augment else Phase.LONG_REPEAT
    # A table that is too large for folds, and still repays training, has more detail to give.
    has_more = stopping.gain > _CLEAR_GAIN and len(trainer.runs) == 1 and not stopping.is_noisy
    return Phase.EXTRA if phase == Phase.REPEAT and has_more else None


def _hurdle(phase: Phase, trainer: Trainer) -> float:
    """Validation rows are few, so they overrule what is usually true only by a margin."""
    if phase in _AUGMENTING:
        # A fit that overfits wants new rows, and its best score is the luckiest of many.
        has_overfitted = trainer.stopping.trained and trainer.stopping.relapse > trainer.luck
        return -trainer.luck / 2 if has_overfitted else 0.0
    # More passes over the rows overfit more, yet often win narrowly by luck.
    is_favoured = trainer.phase == Phase.FIRST or phase == Phase.EXTRA or trainer.stopping.is_noisy
    return 0.0 if is_favoured else trainer.luck


def _usual(sizes: Hyperparameters) -> Hyperparameters:
    is_long = sizes.effort > _USUAL_EFFORT
    return replace(sizes, steps=round(sizes.steps / sizes.effort)) if is_long else sizes


def _schedule(trainer: Trainer) -> Schedule:
    phase, sizes = trainer.phase, trainer.sizes
    steps = sizes.steps if phase >= Phase.LONG_AUGMENTED else _usual(sizes).steps
    share, final_rate = _FIRST_SHARE if phase == Phase.FIRST else _LATER_SHARE, sizes.final_rate
    if phase in _AUGMENTING:
        # With rows to spare, the noise of the steps does no good. A small table can use more.
        share, final_rate = _AUGMENTED_SHARE * max(10_000 / sizes.rows, 1) ** 0.15, 0.0
    elif phase == Phase.EXTRA:
        share, final_rate = _EXTRA_SHARE, max(final_rate, _EXTRA_FINAL_RATE)
    is_shrunk = trainer.stopping.is_noisy and phase not in (Phase.FIRST, *_AUGMENTING)
    return Schedule(max(round(share * steps), 1), final_rate, _NOISY_SHRINK * is_shrunk)


def _augmented(trainer: Trainer, redrawn: Mask, stop: Callable[[], bool]) -> list[Lots]:
    """A fold has surrogates that never saw its validation rows. A model beside them has all.

    A longer surrogate would overfit, so great effort buys more of them, whose errors average out.
    """
    folds, sizes = trainer.folds, _usual(trainer.sizes)
    each = round(sizes.effort) if trainer.phase == Phase.LONG_AUGMENTED else 1

    def surrogate(job: tuple[Run, int]) -> Surrogate:
        rng = np.random.default_rng([job[0].seed, job[1], 1])
        return Surrogate(job[0].training, redrawn, sizes, rng, stop)

    def lots(run: Run) -> Lots:
        own = surrogates[folds.index(run) :: len(folds)] if run in folds else surrogates

        @lru_cache(1)
        def drawn(count: int) -> Lots:
            rng = np.random.default_rng([run.seed, count, 2, 1])
            return augmented(run.training, own, sizes, rng, each).shuffled(run.seed + count)

        lasts = max(_ROWS_PER_DRAWING, _PASSES_PER_DRAWING * len(run.training))
        return lambda index, size: drawn(index * size // lasts)(index, size)

    surrogates = in_threads(surrogate, [(fold, k) for k in range(each) for fold in folds])
    return [lots(run) for run in trainer.runs]
