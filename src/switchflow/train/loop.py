"""The training loop, and the settings of PyTorch that it needs.

with training_mode():
    trainer = Trainer(Network(...), ...)
    train(trainer, batches)
    control, nll = trainer.finish()
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from switchflow.train.team import ALONE, Team
from switchflow.train.trainer import Batch, Trainer

# Processors of two kinds round differently, so workers' copies of the weights can drift apart.
_ALIGN_EVERY = 50


def train(
    trainer: Trainer,
    batches: Iterator[Batch],
    *,
    description: str | None = "Fitting",
    team: Team = ALONE,
    after_step: Callable[[], object] = lambda: None,
    stop: Callable[[], bool] = lambda: False,
) -> None:
    """Step until the trainer has finished its round, or until `stop()` holds for some worker.

    Call it in `training_mode`. Without a `description` there is no progress bar.
    """
    optimizer = trainer.optimizer
    with team.progress(description or "", trainer.recipe.steps) as advance:
        shown = 0
        while True:
            halting = (team.leads and trainer.finished) or stop()
            if not halting:
                trainer.accumulate(next(batches))
            if team.add_up(optimizer.gradient, halting):
                break
            trainer.advance()
            if trainer.step % _ALIGN_EVERY == 0:
                team.align(optimizer.weights)
            after_step()
            if description:
                advance(trainer.round_step - shown)
                shown = trainer.round_step
    optimizer.gradient.zero_()


@contextmanager
def training_mode() -> Iterator[None]:
    """Gradients on, float32, and one thread, whatever the caller has set; all is put back after.

    A step's matrices are too small to gain much from threads, and where other processes hold the
    cores, threads that spin while they wait for each other make it many times slower.
    """
    with ExitStack() as stack:
        if (threads := torch.get_num_threads()) > 1:
            torch.set_num_threads(1)
            stack.callback(torch.set_num_threads, threads)
        stack.enter_context(_PROCESS_SETTINGS)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autocast("cpu", enabled=False))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        yield


class _ProcessSettings:
    """What holds for all threads: the first fit to start sets it, and the last one restores it."""

    def __init__(self) -> None:
        self._lock, self._fits, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._fits:
                self._undo.enter_context(threadpool_limits(1, "blas"))
                self._undo.callback(torch.set_default_dtype, torch.get_default_dtype())
                torch.set_default_dtype(torch.float32)
            self._fits += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._fits -= 1
            if not self._fits:
                self._undo.close()


_PROCESS_SETTINGS = _ProcessSettings()
