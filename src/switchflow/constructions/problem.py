"""What every construction is asked, what it returns, and the search for its size."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from switchflow.arrays import whole_number
from switchflow.flow.control import Control
from switchflow.maps.density import as_density
from switchflow.maps.domain import Domain, Function
from switchflow.maps.error import Distances, Errors, Yardstick, checked_exponent
from switchflow.maps.target import TargetMap
from switchflow.progress import progress

DEFAULT_PIECES = 10_000
"""The budget where neither `pieces` nor `tol` is given."""


@dataclass(frozen=True)
class Built:
    """A control, the method that made it, and its measured errors against the map."""

    control: Control
    method: str
    error: Errors


@dataclass(frozen=True)
class Family:
    """One method's controls of every size, from one fit.

    Attributes:
        make: Takes a budget of at least `least` to a control with at most that many pieces.
        rate: The errors fall like budget^(-rate), in theory.
        start: The first budget that a search tries.
        most: The largest budget that the method can use.
    """

    method: str
    make: Callable[[int], Control]
    rate: float
    least: int = 1
    start: int = 256
    most: int | None = None


class ToleranceNotReached(ValueError):
    """No control met `tol`. `best` is the closest one found, with its errors."""

    def __init__(self, best: Built, tol: float, reason: str) -> None:
        super().__init__(
            f"tol={tol:g} was not reached: {reason}. The best control, by method "
            f"{best.method!r} with {len(best.control):,} pieces, has {best.error}"
        )
        self.best, self.tol, self.reason = best, tol, reason

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.best, self.tol, self.reason)


class Problem:
    """A diffeomorphism to match on a domain, checked, and how the match is measured."""

    def __init__(
        self,
        phi: Function,
        domain: ArrayLike | Domain,
        density: Any = None,
        p: float = 2,
        seed: int = 0,
        *,
        log_density: Function | None = None,
        jacobian: Function | None = None,
        inverse: Function | None = None,
    ) -> None:
        self.p, self.seed = checked_exponent(p), whole_number(seed, "seed")
        self.domain = Domain(domain)
        self.dim = self.domain.dim
        self.density = as_density(density, log_density, self.domain)
        self.target = TargetMap(phi, self.domain, jacobian, inverse)
        self.target.require_diffeomorphism()
        if self.dim == 1 and self.target.orientation < 0:
            raise ValueError(
                f"phi decreases, as at x = {self.target.probes[0, 0]:.6g}, and every flow on the "
                "line increases: in one dimension no control comes close"
            )
        self._streams = np.random.SeedSequence(self.seed, spawn_key=(1,))

    def measure(self, control: Control) -> Distances:
        """The errors on one fixed set of points: for choosing between controls."""
        return self._yardstick.measure(control)

    def confirm(self, control: Control, method: str) -> Built:
        """The result to report, measured on new points that had no part in any choice."""
        return Built(control, method, self._new_yardstick().report(control))

    def new_generator(self) -> np.random.Generator:
        """A stream that nothing has used, fixed by the seed."""
        return np.random.default_rng(self._streams.spawn(1)[0])

    @cached_property
    def _yardstick(self) -> Yardstick:
        return self._new_yardstick()

    def _new_yardstick(self) -> Yardstick:
        return Yardstick(self.target, self.density, self.p, self.new_generator())


def check_request(pieces: int | None, tol: float | None) -> None:
    """Refuse a `pieces` or a `tol` that means nothing."""
    if pieces is not None:
        whole_number(pieces, "pieces", least=1)
    if tol is not None and not 0 < tol < np.inf:
        raise ValueError(f"tol must be a positive number, not {tol}")


def bytes_needed(pieces: float, dim: int) -> float:
    """The peak memory of building and measuring a control."""
    return pieces * (100 * dim + 200)


def most_pieces(dim: int) -> int:
    """The longest control that is built: it takes half of this machine's memory."""
    known = hasattr(os, "sysconf")
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if known else 2**33
    return int(memory / 2 / bytes_needed(1, dim))


def _size(pieces: float, dim: int) -> str:
    return f"about {pieces:.2g} pieces and {bytes_needed(pieces, dim) / 2**30:.3g} GiB of memory"


def require_room(pieces: float, dim: int) -> None:
    """Refuse a control that memory cannot hold, before any of it is built."""
    if pieces > most_pieces(dim):
        raise ValueError(
            f"this control would take {_size(pieces, dim)}, and this machine has room for "
            f"{most_pieces(dim):,} pieces"
        )


def search(
    problem: Problem, family: Family, pieces: int | None, tol: float | None, explain: bool = True
) -> Built:
    """The fewest pieces that meet `tol` in both errors, or without `tol` the most within `pieces`.

    Args:
        explain: Whether a miss is worth the measurement of its best control.

    Raises:
        ToleranceNotReached: `pieces` or memory is too small, or the errors stopped falling.
    """
    check_request(pieces, tol)
    room, method, least = most_pieces(problem.dim), family.method, family.least
    most = max(min(family.most or room, room), least)
    if pieces is not None and pieces < least:
        raise ValueError(f"method {method!r} needs at least {least:,} pieces here, not {pieces:,}")
    need = least if tol is not None else pieces or max(DEFAULT_PIECES, least)
    require_room(need, problem.dim)
    with progress(f"Building ({method})") as advance:

        def tracked(budget: int) -> Control:
            control = family.make(budget)
            advance()
            return control

        if tol is None:
            return problem.confirm(tracked(min(need, most)), method)
        limit = min(pieces or most, most)
        return _Search(problem, method, tracked, tol, family.rate, least, limit, most, explain).run(
            family.start
        )


@dataclass
class _Search:
    """Grow the budget until `tol` is met, narrow the bracket, and confirm on new points."""

    problem: Problem
    method: str
    make: Callable[[int], Control]
    tol: float
    rate: float
    least: int
    limit: int
    most: int
    explain: bool

    def __post_init__(self) -> None:
        self.bounds: dict[int, float] = {}
        self.best: Control | None = None

    def run(self, start: int) -> Built:
        budget = min(max(start, self.least), self.limit)
        while True:
            while (control := self._attempt(budget)) is None:
                budget = self._larger(budget)
            budget, control = self._narrowed(budget, control)
            built = self.problem.confirm(control, self.method)
            if built.error.bound <= self.tol:
                return built
            self.bounds[budget] = built.error.bound
            budget = self._larger(budget)

    def _attempt(self, budget: int) -> Control | None:
        """The control of this budget, if it meets the tolerance."""
        control = self.make(budget)
        bound = self.problem.measure(control).bound
        if self.best is None or bound < min(self.bounds.values()):
            self.best = control
        self.bounds[budget] = bound
        return control if bound <= self.tol else None

    def _predicted(self, budget: int) -> float:
        """The budget at which the expected rate would meet the tolerance."""
        growth = np.log(max(self.bounds[budget] / self.tol, 1e-9)) / self.rate
        return float(budget * np.exp(min(growth, 600)))

    def _larger(self, budget: int) -> int:
        need, dim = self._predicted(budget), self.problem.dim
        if budget >= self.limit < self.most:
            raise self._failure(f"it would take about {need:.2g} pieces, not {self.limit:,}")
        # A prediction from a small control is rough, so it must miss by far to be believed.
        hopeless = budget >= 2048 and np.inf > need > self.most * max(1.2, 2**15 / budget)
        if self.limit == self.most and (hopeless or budget >= self.most):
            raise self._failure(
                f"it would take {_size(need, dim)}, and the limit here is {self.most:,} pieces"
            )
        earlier = [bound for size, bound in self.bounds.items() if 256 <= size <= budget / 50]
        if earlier and 50 ** (-self.rate / 4) * min(earlier) < min(self.bounds.values()) < 1:
            raise self._failure("the errors stopped falling")
        return int(min(max(1.05 * need, 1.1 * budget + 1), 8 * budget, self.limit))

    def _narrowed(self, budget: int, control: Control) -> tuple[int, Control]:
        for _ in range(8):
            high = max(min(budget, len(control)), self.least)
            low = max((size for size in self.bounds if size < high), default=self.least - 1)
            guess = self._predicted(budget)
            if high <= max(1.05 * low, low + 1) or guess > 0.97 * budget:
                break
            if not low < guess < high:
                guess = np.sqrt(max(low, 1) * high)
            size = int(np.clip(guess, low + 1, high - 1))
            if (smaller := self._attempt(size)) is not None:
                budget, control = size, smaller
        return budget, control

    def _failure(self, reason: str) -> ValueError:
        assert self.best is not None
        if not self.explain:
            return ValueError(reason)
        return ToleranceNotReached(self.problem.confirm(self.best, self.method), self.tol, reason)
