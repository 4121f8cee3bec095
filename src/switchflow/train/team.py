"""The processes that share one fit: one alone, or the workers that `torchrun` started."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from switchflow.progress import progress

T = TypeVar("T")

# A worker that dies closes its sockets and is missed at once. These are for a machine that falls
# silent: no step takes minutes, but one worker may read for hours longer than another.
_STEP_TIMEOUT = timedelta(minutes=5)
_READING_TIMEOUT = timedelta(hours=12)


class WorkerLostError(ConnectionError):
    """Another worker of a distributed fit died or fell silent."""


class Team:
    """A process alone. Every worker of a larger team must make the same calls in the same order."""

    rank, size = 0, 1

    @property
    def leads(self) -> bool:
        """Whether this is the one worker that decides and writes."""
        return self.rank == 0

    @contextmanager
    def progress(self, description: str, total: int | None = None) -> Iterator[Callable[..., None]]:
        """A progress bar that only the leader shows."""
        with progress(description, total) as advance:
            yield advance if self.leads else lambda *_: None

    def each(self, work: Callable[[], T]) -> list[T]:
        """Every worker's result, by rank. Bad input that one of them meets is raised in all."""
        return [work()]

    def led(self, work: Callable[[], T]) -> T:
        """The result of work that only the leader does."""
        return work()

    def add_up(self, gradient: Tensor, halting: bool) -> bool:
        """Sum the gradient over the workers, and tell whether any of them is halting."""
        return halting

    def align(self, weights: Tensor) -> None:
        """Give every worker the leader's weights."""


ALONE = Team()


class _Workers(Team):
    def __init__(self) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        with self._in_contact():
            self.groups = self._reading, self._stepping = [
                dist.new_group(backend="gloo", timeout=timeout)
                for timeout in (_READING_TIMEOUT, _STEP_TIMEOUT)
            ]

    def each(self, work: Callable[[], T]) -> list[T]:
        results: list[Any] = [None] * self.size
        own = _outcome(work)
        with self._in_contact():
            dist.all_gather_object(results, own, self._reading)
        return _unless_failed(results)

    def led(self, work: Callable[[], T]) -> T:
        # Gathering would set aside room for the leader's result once for each worker.
        results: list[Any] = [_outcome(work) if self.leads else None]
        with self._in_contact():
            dist.broadcast_object_list(results, 0, self._reading)
        return _unless_failed(results)[0]

    def add_up(self, gradient: Tensor, halting: bool) -> bool:
        # The flag rides along, since a message costs more than its bytes do.
        message = torch.cat([gradient, gradient.new_full((1,), halting)])
        with self._in_contact():
            dist.all_reduce(message, group=self._stepping)
        gradient.copy_(message[:-1])
        return bool(message[-1])

    def align(self, weights: Tensor) -> None:
        with self._in_contact():
            dist.broadcast(weights, 0, self._stepping)

    @contextmanager
    def _in_contact(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise WorkerLostError(
                f"worker {self.rank} of {self.size} lost contact with another worker"
            ) from error


def _outcome(work: Callable[[], T]) -> T | Exception:
    try:
        return work()
    except (ValueError, OSError) as error:
        return error


def _unless_failed(results: list[T]) -> list[T]:
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


@contextmanager
def joined_team(distributed: bool) -> Iterator[Team]:
    """The workers of `torch.distributed` if there are several, or else this process alone."""
    if distributed and not dist.is_initialized() and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        _start_process_group()
    if not (distributed and dist.is_initialized() and dist.get_world_size() > 1):
        yield ALONE
        return
    team = _Workers()
    try:
        yield team
    finally:
        for group in team.groups:
            dist.destroy_process_group(group)


def _start_process_group() -> None:
    """It lasts until the exit, since a second one would find the first one's stale addresses."""
    try:
        store, rank, size = next(dist.rendezvous("env://"))
        # So would the workers of a restart, because torchrun's store outlives them.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        store = dist.PrefixStore(f"switchflow/{attempt}", store)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
    except RuntimeError as error:
        raise ConnectionError(f"the workers could not reach each other: {error}") from error
    atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
