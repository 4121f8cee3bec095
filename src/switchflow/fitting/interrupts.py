"""Ctrl-C and SIGTERM during a fit: held back to the end of a step, and never swallowed."""

import signal
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from switchflow.sampler.loading import Model

# Launchers pass on a signal that their children were sent too. A later one means "at once".
_ECHO_SECONDS = 2.0


class Interrupted(KeyboardInterrupt):
    """A fit was stopped by the signal `number`. `model` is the best one so far, if there is any."""

    def __init__(self, number: int, model: "Model | None" = None) -> None:
        super().__init__(number, model)
        self.number, self.model = number, model

    def __str__(self) -> str:
        if self.model is None:
            return "the run was stopped before it had a model"
        return (
            f"the fit was stopped after {self.model.record['steps']:,} steps; its best model so "
            "far is this exception's `model` (at a prompt, `sys.last_value.model`)"
        )


class Held:
    """The signal that is being held back, or 0."""

    def __init__(self) -> None:
        self.number, self._since = 0, 0.0

    def receive(self, number: int, _frame: object) -> None:
        if not self.number:
            self.number, self._since = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._since > _ECHO_SECONDS:
            raise KeyboardInterrupt


@contextmanager
def held_back() -> Iterator[Held]:
    """Note the signals that would end the work. Where the caller has a handler, that stays."""
    held = Held()
    with _handling(held.receive, (signal.SIG_DFL, signal.default_int_handler, _interrupt)):
        yield held


@contextmanager
def raised() -> Iterator[None]:
    """Let SIGTERM raise `Interrupted` as Ctrl-C does, where it would end the process."""
    with _handling(_interrupt, (signal.SIG_DFL, signal.default_int_handler)):
        yield


def deliver(number: int, model: "Model") -> NoReturn:
    """Act on a signal that was held back: end the process if it would have, or else raise."""
    if signal.getsignal(number) == signal.SIG_DFL:
        signal.raise_signal(number)
    raise Interrupted(number, model)


def _interrupt(number: int, _frame: object) -> NoReturn:
    raise Interrupted(number)


@contextmanager
def _handling(handler: Callable[[int, Any], None], replaced: Collection[object]) -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) in replaced:
                    stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
