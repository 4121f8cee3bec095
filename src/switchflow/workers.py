"""The processes that share one fit: one alone, or the workers that `torchrun` started."""

import atexit
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np

from switchflow.extras import extra
from switchflow.progress import progress

T = TypeVar("T")

# A worker that dies closes its sockets and is missed at once. These are for a machine that falls
# silent: no few steps take minutes, but one worker may read for hours longer than another.
_STEP_TIMEOUT = timedelta(minutes=5)
_READING_TIMEOUT = timedelta(hours=12)


class WorkerLostError(ConnectionError):
    """Another worker of a distributed fit died or fell silent."""


class ProcessGroup:
    """A process alone. Every worker of a larger group makes the same calls in the same order."""

    rank, size = 0, 1

    @contextmanager
    def progress(self, description: str | None, total: int | None = None) -> Iterator[Any]:
        """A progress bar that only rank 0 shows, and only if it has a description."""
        with progress(description or "", total) as advance:
            yield advance if description and not self.rank else lambda *_: None

    def all_gather(self, work: Callable[[], T]) -> list[T]:
        """Every worker's result, by rank. Bad input that one of them meets is raised in all."""
        return [work()]

    def from_rank_zero(self, work: Callable[[], T]) -> T:
        """The result of work that only rank 0 does."""
        return work()

    def average(self, vectors: Sequence[np.ndarray]) -> None:
        """Replace each vector by its mean over the workers."""

    def any(self, holds: bool) -> bool:
        """Whether it holds for some worker."""
        self.average([flag := np.array([holds], np.float32)])
        return bool(flag[0])


ALONE = ProcessGroup()
_retired: list[Any] = []


class _Workers(ProcessGroup):
    def __init__(self, dist: Any) -> None:
        self._dist, self.rank, self.size = dist, dist.get_rank(), dist.get_world_size()
        self.groups = self._reading, self._stepping = [
            self._call(dist.new_group, backend="gloo", timeout=timeout)
            for timeout in (_READING_TIMEOUT, _STEP_TIMEOUT)
        ]

    def all_gather(self, work: Callable[[], T]) -> list[T]:
        results: list[Any] = [None] * self.size
        self._call(self._dist.all_gather_object, results, _outcome(work), self._reading)
        return _unless_failed(results)

    def from_rank_zero(self, work: Callable[[], T]) -> T:
        # Gathering would set aside room for the result once for each worker.
        results: list[Any] = [None if self.rank else _outcome(work)]
        self._call(self._dist.broadcast_object_list, results, 0, self._reading)
        return _unless_failed(results)[0]

    def average(self, vectors: Sequence[np.ndarray]) -> None:
        from torch import from_numpy

        # A message costs more than its bytes do.
        message = np.stack(vectors) / np.float32(self.size)
        self._call(self._dist.all_reduce, from_numpy(message), group=self._stepping)
        for vector, mean in zip(vectors, message, strict=True):
            vector[:] = mean

    def _call(self, collective: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
        try:
            return collective(*arguments, **keywords)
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
def process_group(distributed: bool) -> Iterator[ProcessGroup]:
    """The workers of `torch.distributed` if there are several, or else this process alone."""
    dist = sys.modules.get("torch.distributed")
    if distributed and not (dist and dist.is_initialized()):
        dist = _started() if int(os.environ.get("WORLD_SIZE", 1)) > 1 else None
    if not (distributed and dist and dist.get_world_size() > 1):
        yield ALONE
        return
    workers = _Workers(dist)
    try:
        yield workers
        # Freeing a group right after its last message can deadlock: PyTorch 2.6 holds the GIL while
        # it joins a thread that needs it to free that message.
        _retired[:] = workers.groups
    finally:
        for group in workers.groups:
            dist.destroy_process_group(group)


def _started() -> Any:
    """It lasts until the exit, since a second group would find the first one's stale addresses."""
    with extra("torch", "torch"):
        import torch.distributed as dist
    try:
        store, rank, size = next(dist.rendezvous("env://"))
        # So would the workers of a restart, because torchrun's store outlives them.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        store = dist.PrefixStore(f"switchflow/{attempt}", store)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
    except RuntimeError as error:
        raise ConnectionError(f"the workers could not reach each other: {error}") from error
    atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    return dist
