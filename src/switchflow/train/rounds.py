"""The rounds of a fit. Each starts from the best weights so far, with large steps again."""

from dataclasses import replace
from enum import IntEnum

from switchflow.train.recipe import Recipe
from switchflow.train.referee import Referee


class Round(IntEnum):
    """`FIRST` on the rows; `IMAGINED` with `surrogate`'s rows too; if that fails, `REPEAT`.

    Rows that are not all at hand, as those of a stream are not, get `ONLY` one round.
    """

    ONLY, FIRST, IMAGINED, REPEAT = range(4)

    def recipe(self, whole: Recipe) -> Recipe:
        """This round's part of the recipe for a fit."""
        if self is Round.ONLY:
            return whole
        share = FIRST_SHARE if self is Round.FIRST else LATER_SHARE
        part = replace(whole, steps=max(round(share * whole.steps), 1))
        # With rows to spare, the noise of the steps does no good.
        return (
            replace(part, batch=2 * whole.batch, final_rate=0) if self is Round.IMAGINED else part
        )

    def next(self, referee: Referee, can_imagine: bool) -> "Round | None":
        """The round that follows this one, if any."""
        if self is Round.FIRST and referee.beats_start:
            return Round.IMAGINED if can_imagine else Round.REPEAT
        return Round.REPEAT if self is Round.IMAGINED and not referee.step else None


FIRST_SHARE = 0.5
LATER_SHARE = 0.7
