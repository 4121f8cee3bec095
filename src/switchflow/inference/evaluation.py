"""Calling the user's function on many points, here or on an executor, and losing no result."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, as_completed, wait
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from switchflow.arrays import Floats, Integers
from switchflow.flow.model_file import Arrays
from switchflow.inference.checkpoints import Calls

POINTWISE = "if it takes one point at a time, pass vectorized=False, or --pointwise"
_CHUNK = 32


def check_executor(executor: object) -> None:
    if not (executor is None or isinstance(executor, Executor)):
        raise TypeError(
            "executor must be a concurrent.futures.Executor, such as ProcessPoolExecutor() or "
            f"a Dask client's get_executor(), not {executor!r}"
        )


def usual_chunk(dim: int, vectorized: bool) -> int:
    # A function of one point could mistake a square array for one, and return the right shape.
    return _CHUNK + (dim == _CHUNK) if vectorized else 1


class CallError(ValueError):
    """The user's function failed at `point`. `calls` has every call that succeeded."""

    def __init__(self, message: str, point: Floats, calls: Calls) -> None:
        super().__init__(message)
        self.point, self.calls = point, calls

    def __reduce__(self) -> tuple[Any, ...]:
        return CallError, (str(self), self.point, self.calls)


class BadValue(Exception):
    """What a function returned for some points is not allowed. It reads on from its name."""


class BadShape(BadValue):
    """The same, where no single point is to blame."""


@dataclass(frozen=True)
class Evaluator:
    """Evaluates `function`, which checks its own results, on `chunk` points at a time.

    The chunks do not depend on the `executor`, so neither does the function's rounding.

    Attributes:
        label: What errors call the function.
        names: What they call the parameters.
        calls: What they carry.
        hint: What they add if no call has succeeded.
    """

    function: Callable[[Floats], Floats]
    label: str
    names: Sequence[str]
    calls: Calls
    chunk: int
    executor: Executor | None = None
    hint: str = ""

    def fill(self, batch: Arrays, advance: Callable[[int], object] = lambda _: None) -> None:
        """Evaluate the batch's `x` that are not `done`, into its `values`, as results arrive."""
        chunks = np.split(
            np.arange(len(batch["x"])), range(self.chunk, len(batch["x"]), self.chunk)
        )
        lacking = [rows[~batch["done"][rows]] for rows in chunks]
        if not (failure := self._run(batch, [rows for rows in lacking if len(rows)], advance)):
            return
        rows, error = failure
        if len(rows) > 1 and not isinstance(error, BadShape | BrokenExecutor):
            rows, error = self._run(batch, list(rows[:, None]), advance) or failure
        raise self.error(batch["x"][rows], error) from error

    def error(self, x: Floats, error: Exception) -> CallError:
        """For a failure at the points `x`."""
        point = x[0].copy()
        place = ", ".join(f"{k} = {v!r}" for k, v in zip(self.names, point.tolist(), strict=True))
        where = place if len(x) == 1 else f"{len(x)} points, of which the first is {place}"
        what = str(error) if isinstance(error, BadValue) else f"raised {error!r}"
        hint = f"; {self.hint}" if self.hint and not len(self.calls) else ""
        message = f"{self.label} {what} at {where}{hint}"
        return CallError(message, point, self.calls)

    def _run(
        self, batch: Arrays, chunks: list[Integers], advance: Callable[[int], object]
    ) -> tuple[Integers, Exception] | None:
        """Stop at a failure, and return the first chunk that had one."""
        failures: list[tuple[Integers, Exception]] = []
        for rows, result in self._results(batch["x"], chunks, lambda: bool(failures)):
            try:
                batch["values"][rows] = result()
            except Exception as error:
                failures.append((rows, error))
            else:
                batch["done"][rows] = True
                advance(len(rows))
        return min(failures, key=lambda failure: failure[0][0], default=None)

    def _results(
        self, x: Floats, chunks: list[Integers], has_failed: Callable[[], bool]
    ) -> Iterator[tuple[Integers, Callable[[], Floats]]]:
        if self.executor is None:
            yield from ((r, partial(self.function, x[r])) for r in chunks if not has_failed())
            return
        jobs = {self._submit(self.executor, x[rows]): rows for rows in chunks}
        try:
            for job in as_completed(list(jobs)):
                yield jobs.pop(job), job.result
                if has_failed():
                    break
        finally:
            running = [job for job in jobs if not job.cancel()]
        wait(running)
        yield from ((jobs[job], job.result) for job in running)

    def _submit(self, executor: Executor, x: Floats) -> Future[Floats]:
        """A pool whose worker has died refuses tasks. That fails as a call does, and loses none."""
        try:
            return executor.submit(self.function, x)
        except Exception as error:
            refused: Future[Floats] = Future()
            refused.set_exception(error)
            return refused
