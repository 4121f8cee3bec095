"""The one training loop.

    network = Network(dim, context_dim, hyperparameters, rng)
    optimizer = Optimizer(network.parameters)
    optimise(optimizer, network.add_gradient, batches, Schedule(steps=1000))
    network.parameters.values[:] = optimizer.average

To start warm, call `optimizer.restart()` and `optimise` again.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TypeVar

from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from switchflow.train.optimizer import Optimizer

B = TypeVar("B")

_WARM_UP = 0.05
_LEAST_WARM_UP = 20
_AVERAGING = 0.1


@dataclass(frozen=True)
class Schedule:
    """A linear warm-up, then a linear decay to the share `final_rate` of the step size.

    The soft threshold stays at `least_shrink` or above.
    """

    steps: int
    final_rate: float = 0.0
    least_shrink: float = 0.0

    def rate(self, step: int) -> float:
        """The share of the step size at that step, counted from 0."""
        warmed = (step + 1) / max(_WARM_UP * self.steps, _LEAST_WARM_UP)
        return min(warmed, 1 - (1 - self.final_rate) * step / self.steps)


def optimise(
    optimizer: Optimizer,
    objective: Callable[[B], object],
    batches: Iterator[B],
    schedule: Schedule,
    shrink: float = 0.0,
    steps: range | None = None,
) -> None:
    """Take the schedule's steps, or some of them, under the soft threshold `shrink`.

    `objective` adds a batch's gradient to the parameters'. Both it and the optimiser's step are
    kernels that release the GIL, so several loops can share the cores.
    """
    shrink = max(shrink, schedule.least_shrink)
    for step in range(schedule.steps) if steps is None else steps:
        objective(next(batches))
        optimizer.step(schedule.rate(step), shrink, 1 / (1 + _AVERAGING * (step + 1)))


_lock, _fits, _limits = threading.Lock(), list[None](), ExitStack()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread, from the first fit that starts to the last that ends.

    Its threads would change the rounding, and spin while they wait for cores that ours hold.
    """
    with _lock:
        if not _fits:
            _limits.enter_context(threadpool_limits(1, "blas"))
        _fits.append(None)
    try:
        yield
    finally:
        with _lock:
            _fits.pop()
            if not _fits:
                _limits.close()
