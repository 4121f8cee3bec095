"""The rounds of a fit. Each starts from the best weights so far, with large steps again."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

from switchflow.train.recipe import Recipe
from switchflow.train.referee import Referee
from switchflow.train.tails import Tails

_FIRST_SHARE = 0.5
_LATER_SHARE = 0.7
# From this many rows on, a start that the first round cannot beat is taken to be the answer.
_CONVINCING_ROWS = 5_000


class Round(IntEnum):
    """`FIRST` on the rows; `IMAGINED` with `surrogate`'s rows too; failing that, `REPEAT`.

    Rows that are not all at hand, as those of a stream are not, get `ONLY` one round.
    """

    ONLY, FIRST, IMAGINED, REPEAT = range(4)

    def recipe(self, whole: Recipe) -> Recipe:
        """This round's part of the recipe for a fit."""
        if self is Round.ONLY:
            return whole
        share = _FIRST_SHARE if self is Round.FIRST else _LATER_SHARE
        part = replace(whole, steps=max(round(share * whole.steps), 1))
        if self is Round.IMAGINED:
            # With rows to spare, the noise of the steps does no good.
            return replace(part, batch=2 * whole.batch, final_rate=0)
        return part

    def is_over(self, step: int, steps: int, referee: Referee) -> bool:
        """Whether to stop at that step of so many. The first round is too short to give up on."""
        return step >= steps or (self is not Round.FIRST and referee.has_stalled(step, steps))

    def next(self, referee: Referee, can_imagine: bool) -> "Round | None":
        """The round that follows this one, if any."""
        if self is Round.FIRST:
            if can_imagine and (referee.beats_start or referee.rows < _CONVINCING_ROWS):
                return Round.IMAGINED
            return Round.REPEAT if referee.beats_start else None
        failed = self is Round.IMAGINED and not referee.step
        return Round.REPEAT if failed and referee.beats_start else None


class Leg(NamedTuple):
    """Where to stop a round, and the threshold from each of its reviews on."""

    steps: int
    shrinks: Mapping[int, float]


@dataclass(frozen=True)
class Plan:
    """What cross-validation settled: the rounds that gained, in order, and the tails.

    `nll` is the cross-validated score of the encoded targets.
    """

    legs: Mapping[Round, Leg]
    tails: Tails
    nll: float
