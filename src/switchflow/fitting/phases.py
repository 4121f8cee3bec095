"""The phases of a fit. Each starts from the best weights so far, with large steps again."""

from collections.abc import Callable
from enum import IntEnum
from functools import lru_cache

import numpy as np

from switchflow.arrays import Mask
from switchflow.fitting.augmentation import Surrogate, augmented, redrawn_columns
from switchflow.kernels.threads import in_threads
from switchflow.train.dataset import Lots
from switchflow.train.loop import Schedule
from switchflow.train.run import Run
from switchflow.train.trainer import Trainer

_FIRST_SHARE = 0.5
_LATER_SHARE = 0.7
# From this many rows on, an initialisation that the first phase cannot beat is the answer.
_CONVINCING_ROWS = 5_000
# After training on this many rows, new contexts are drawn again.
_ROWS_PER_DRAWING = 600_000


class Phase(IntEnum):
    """`FIRST` on the rows; `AUGMENTED` with a surrogate's rows too; failing that, `REPEAT`."""

    FIRST, AUGMENTED, REPEAT = range(3)


def train_in_phases(
    trainer: Trainer,
    stream: Lots | None = None,
    stop: Callable[[], bool] = lambda: False,
    after_steps: Callable[[Trainer], object] = lambda _: None,
) -> bool:
    """Run what is left of the phases, unless `stop()` holds first. A `stream` has just one."""
    sizes = trainer.sizes

    def train(share: float, final_rate: float, batch: int, lots: list[Lots] | None = None) -> bool:
        schedule = Schedule(max(round(share * sizes.steps), 1), final_rate)
        # The first phase is too short to give up on.
        patience = np.inf if trainer.phase == Phase.FIRST and not stream else 0.5
        return trainer.train(schedule, batch, lots, patience, stop, after_steps)

    if stream:
        return train(1, sizes.final_rate, sizes.batch, [stream])
    redrawn = redrawn_columns(trainer.model.training)
    if trainer.phase == Phase.FIRST:
        if not train(_FIRST_SHARE, sizes.final_rate, sizes.batch):
            return False
        if not trainer.stopping.trained and (sizes.rows >= _CONVINCING_ROWS or not redrawn.any()):
            return True
        trainer.begin(Phase.AUGMENTED if redrawn.any() else Phase.REPEAT)
    if trainer.phase == Phase.AUGMENTED:
        # With rows to spare, the noise of the steps does no good, and a small table can use more.
        share = _LATER_SHARE * max(10_000 / sizes.rows, 1) ** 0.15
        if not train(share, 0, 2 * sizes.batch, _augmented(trainer, redrawn, stop)):
            return False
        if trainer.stopping.improved or not trainer.stopping.trained:
            return True
        trainer.begin(Phase.REPEAT)
    return train(_LATER_SHARE, sizes.final_rate, sizes.batch)


def _augmented(trainer: Trainer, redrawn: Mask, stop: Callable[[], bool]) -> list[Lots]:
    """A fold has a surrogate that never saw its validation rows. A model beside them has all."""
    sizes, folds = trainer.sizes, trainer.folds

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

        return lambda index, size: drawn(index * size // _ROWS_PER_DRAWING)(index, size)

    surrogates = in_threads(surrogate, folds)
    return [lots(run) for run in trainer.runs]
