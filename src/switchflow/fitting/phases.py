"""The phases of a fit. Each starts from the best weights so far, with large steps again."""

from collections.abc import Callable
from dataclasses import replace
from enum import IntEnum
from functools import lru_cache

import numpy as np

from switchflow.arrays import Mask
from switchflow.fitting.augmentation import Surrogate, augmented, redrawn_columns
from switchflow.kernels.threads import in_threads
from switchflow.train.dataset import Lots
from switchflow.train.hyperparameters import Hyperparameters
from switchflow.train.loop import Schedule
from switchflow.train.run import Run
from switchflow.train.trainer import Trainer

_FIRST_SHARE = 0.5
_LATER_SHARE = 0.7
_USUAL_EFFORT = 2
# Nats per row by which a phase shows that its kind of training pays.
_CLEAR_GAIN = 0.04
_EXTRA_SHARE, _EXTRA_FINAL_RATE = 1.5, 0.1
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


def train_in_phases(
    trainer: Trainer,
    stream: Lots | None = None,
    stop: Callable[[], bool] = lambda: False,
    after_steps: Callable[[Trainer], object] = lambda _: None,
) -> bool:
    """Run what is left of the phases, unless `stop()` holds first. A `stream` has just one."""
    sizes = trainer.sizes

    def train(steps: float, final_rate: float, batch: int, lots: list[Lots] | None = None) -> bool:
        # The first phase is too short to give up on.
        patience = np.inf if trainer.phase == Phase.FIRST and not stream else 0.5
        schedule = Schedule(max(round(steps), 1), final_rate)
        return trainer.train(schedule, batch, lots, patience, stop, after_steps)

    def train_later(own: Hyperparameters, augment: Phase, repeat: Phase) -> bool:
        if trainer.phase < augment:
            hurdle = trainer.luck if augment == Phase.LONG_AUGMENTED else 0.0
            trainer.begin(augment if redrawn.any() else repeat, hurdle)
        if trainer.phase == augment:
            # With rows to spare, the noise of the steps does no good. A small table can use more.
            share = _LATER_SHARE * max(10_000 / sizes.rows, 1) ** 0.15
            lots = _augmented(trainer, own, redrawn, stop)
            if not train(share * own.steps, 0, 2 * sizes.batch, lots):
                return False
            if trainer.stopping.gain > _CLEAR_GAIN or not trainer.stopping.trained:
                return True
            # More passes over the rows overfit more, yet often win narrowly by luck.
            trainer.begin(repeat, hurdle=trainer.luck)
        is_over = trainer.phase > repeat
        return is_over or train(_LATER_SHARE * own.steps, sizes.final_rate, sizes.batch)

    if stream:
        return train(sizes.steps, sizes.final_rate, sizes.batch, [stream])
    redrawn, is_long = redrawn_columns(trainer.model.training), sizes.effort > _USUAL_EFFORT
    usual = replace(sizes, steps=round(sizes.steps / sizes.effort)) if is_long else sizes
    if trainer.phase == Phase.FIRST:
        if not train(_FIRST_SHARE * usual.steps, sizes.final_rate, sizes.batch):
            return False
        is_settled = sizes.rows >= _CONVINCING_ROWS or not redrawn.any()
        if is_settled and not (trainer.stopping.trained or is_long):
            return True
    if not train_later(usual, Phase.AUGMENTED, Phase.REPEAT):
        return False
    if is_long:
        return train_later(sizes, Phase.LONG_AUGMENTED, Phase.LONG_REPEAT)
    # A table that is too large for folds, and still repays training, has more detail to give.
    has_more = trainer.stopping.gain > _CLEAR_GAIN and len(trainer.runs) == 1
    if trainer.phase == Phase.REPEAT and has_more:
        trainer.begin(Phase.EXTRA)
    if trainer.phase != Phase.EXTRA:
        return True
    return train(_EXTRA_SHARE * sizes.steps, max(sizes.final_rate, _EXTRA_FINAL_RATE), sizes.batch)


def _augmented(
    trainer: Trainer, sizes: Hyperparameters, redrawn: Mask, stop: Callable[[], bool]
) -> list[Lots]:
    """A fold has a surrogate that never saw its validation rows. A model beside them has all."""
    folds = trainer.folds

    def surrogate(fold: Run) -> Surrogate:
        return Surrogate(
            fold.training, redrawn, sizes, np.random.default_rng([fold.seed, 0, 1]), stop
        )

    def lots(run: Run) -> Lots:
        own = [surrogates[folds.index(run)]] if run in folds else surrogates

        @lru_cache(1)
        def drawn(count: int) -> Lots:
            rng = np.random.default_rng([run.seed, count, 2, 1])
            return augmented(run.training, own, sizes, rng).shuffled(run.seed + count)

        lasts = max(_ROWS_PER_DRAWING, _PASSES_PER_DRAWING * len(run.training))
        return lambda index, size: drawn(index * size // lasts)(index, size)

    surrogates = in_threads(surrogate, folds)
    return [lots(run) for run in trainer.runs]
