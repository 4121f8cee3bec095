"""Running the user's simulator: a run that fails is a result, and none is run twice."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from switchflow.arrays import Floats
from switchflow.data.hashing import hash_rows
from switchflow.flow.model_file import Arrays
from switchflow.inference.checkpoints import Calls
from switchflow.inference.evaluation import BadShape, BadValue, Evaluator
from switchflow.inference.simulation.tables import as_matrix
from switchflow.sampler.simulated import Simulations

# After this many exceptions in a row, the simulator is broken, and not failing here and there.
_PATIENCE = 40


class _Raised(Exception):
    """The simulator's own exception, as text: not every exception can leave another process."""


@dataclass(frozen=True)
class Checked:
    """A simulator of (n, d) points that returns (n, `width`) numbers, or raises.

    If it has an argument `rng`, that gets a generator which the `seed` and the points fix.
    """

    function: Callable[..., Any]
    vectorized: bool
    width: int
    names: Sequence[str] | None
    seed: int

    def __call__(self, x: Floats) -> Floats:
        options = {}
        if takes_rng(self.function):
            options["rng"] = np.random.default_rng([self.seed, int(hash_rows(x.T)[0])])
        try:
            results = [self.function(part, **options) for part in ([x] if self.vectorized else x)]
        except Exception as error:
            raise _Raised(repr(error)) from error
        return np.vstack([self._rows(each, len(x) // len(results)) for each in results])

    def _rows(self, result: Any, count: int) -> Floats:
        try:
            y = as_matrix(result, "the result", self.names)
        except (TypeError, ValueError) as error:
            raise BadValue(f"returned what cannot be read ({error})") from error
        if count == 1 and y.size == 1 and np.isnan(y).all():
            return np.full((1, self.width), np.nan)
        is_flat = y.ndim < 2 and 1 in (count, self.width) and y.size == count * self.width
        if y.shape != (count, self.width) and not is_flat:
            wanted = (count, self.width) if self.vectorized else (self.width,)
            hint = " (k observations of one number have shape (k, 1))" * (y.size == count)
            raise BadShape(f"returned shape {y.shape}, where observed asks for {wanted}{hint},")
        return y.reshape(count, self.width)


def takes_rng(function: Callable[..., Any]) -> bool:
    try:
        return "rng" in inspect.signature(function).parameters
    except ValueError:
        # A compiled function may have no signature.
        return False


def new_batch(x: Floats, width: int) -> Arrays:
    """A round as a checkpoint holds it. `raised` is the size of the call that raised, or 0."""
    flags = {"done": np.zeros(len(x), bool), "raised": np.zeros(len(x), np.int64)}
    return {"x": x, "values": np.full((len(x), width), np.nan), **flags}


def simulations_of(calls: Calls) -> Simulations:
    """All but the points of a call that raised among several, since any may have been to blame."""
    known = np.concatenate([each["raised"][each["done"]] <= 1 for each in calls.rounds])
    return Simulations(calls.x[known], calls.values[known])


class Runner(Evaluator):
    """Once the simulator has raised an exception, it is given one point at a time."""

    def fill(self, batch: Arrays, advance: Callable[[int], object] = lambda _: None) -> None:
        while not batch["done"].all():
            self._fill_until_first_exception(batch, advance)

    def _fill_until_first_exception(self, batch: Arrays, advance: Callable[[int], object]) -> None:
        size = 1 if any(each["raised"].any() for each in self.calls.rounds) else self.chunk
        every = np.split(np.arange(len(batch["x"])), range(size, len(batch["x"]), size))
        chunks = [rows[~batch["done"][rows]] for rows in every if not batch["done"][rows].all()]
        streak: list[int] = []
        failures: list[tuple[Any, Exception]] = []

        def must_stop() -> bool:
            return bool(failures or (size > 1 and batch["raised"].any()))

        for rows, result in self._results(batch["x"], chunks, must_stop):
            try:
                batch["values"][rows] = result()
                streak = streak if failures else []
            except _Raised as error:
                batch["raised"][rows] = len(rows)
                self.calls.facts.setdefault("exception", str(error))
                streak += rows.tolist() * (size == 1)
                if len(streak) >= _PATIENCE:
                    broken = BadValue(
                        f"raised {len(streak)} exceptions in a row, the last {error},"
                    )
                    broken.__cause__ = error.__cause__
                    failures.append((rows, broken))
            except Exception as error:
                failures.append((rows, error))
                continue
            batch["done"][rows] = True
            advance(len(rows))
        if failures:
            # They say nothing of their parameters, and a mended simulator should have them again.
            batch["done"][streak], batch["raised"][streak] = False, 0
            raise self.error(batch["x"][failures[0][0]], failures[0][1]) from failures[0][1]
