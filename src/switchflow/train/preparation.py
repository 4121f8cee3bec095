"""Everything that a fit settles from its sample before the first step."""

from dataclasses import astuple, dataclass

import numpy as np

from switchflow.arrays import Mask
from switchflow.sampler.encodings.sides import Givens, Targets
from switchflow.train.batches import (
    Matrices,
    copy_keys,
    has_varied_rows,
    held_out,
    held_out_share,
    start_on,
)
from switchflow.train.census import Census
from switchflow.train.columns.choose import choose_encodings
from switchflow.train.hashing import Hashes
from switchflow.train.recipe import Recipe
from switchflow.train.rehearsal import MAX_REHEARSED_ROWS, rehearse
from switchflow.train.rounds import Plan, Round
from switchflow.train.sources import Source
from switchflow.train.start import Start
from switchflow.train.surrogate import redrawn_columns
from switchflow.train.trainer import Batch

_LEAST_ENCODED_ROWS = 30_000
_RARE_ROWS = 10
# Choosing the encodings expands the categories of all the rows that it is given.
_EXPANDED_CELLS = 2**24


@dataclass(frozen=True)
class Preparation:
    """The encodings, the start, the recipe, and the rows that judge the fit.

    Attributes:
        training: The sample's rows that are not held out.
        redrawn: Their context columns that a surrogate draws anew.
        held_out_keys: The sorted `copy_keys` of the rows that must not be trained on.
        varied: Whether those keys were made from whole rows.
        log_jacobian: The mean log Jacobian of the targets' encodings, on the judges.
    """

    targets: Targets
    givens: Givens
    start: Start
    recipe: Recipe
    plan: Plan | None
    first_round: Round
    training: Matrices
    redrawn: Mask
    held_out_keys: Hashes
    varied: bool
    judges: Batch
    seen: Batch
    log_jacobian: float

    @property
    def figures(self) -> list[float]:
        """Numbers that change with the encodings, the start or the recipe."""
        return [
            self.log_jacobian,
            self.start.log_det,
            self.first_round,
            *map(float, astuple(self.recipe)),
        ]

    def held_out_nll(self, trained_nll: float) -> float:
        """The score in the data's units, from the one that the trainer reports."""
        encoded = self.plan.nll if self.plan else trained_nll - self.start.log_det
        return encoded - self.log_jacobian


def prepare(source: Source, census: Census, effort: float, rng: np.random.Generator) -> Preparation:
    """Choose the encodings, hold rows out or cross-validate, and fit the start."""
    most = max(_EXPANDED_CELLS // (census.context_width + 1), _LEAST_ENCODED_ROWS)
    rows = census.sample(most, with_rare=True)
    targets, givens = choose_encodings(rows.x, rows.y, rows.weights, source.bounds, source.kinds)

    rows = census.sample(census.size)
    judges = training = matrices = Matrices.of(rows, targets, givens)
    varied = has_varied_rows(matrices, census.rows)
    keys = copy_keys(matrices, targets, rows.places, varied)
    judging, plan, redrawn = np.zeros(len(rows), dtype=bool), None, redrawn_columns(matrices)
    # Replicates of a few values leave as little to judge by as a small table does.
    if census.is_whole and (distinct := len(np.unique(keys))) <= MAX_REHEARSED_ROWS:
        recipe = Recipe.for_table(min(census.effective_rows, 10 * distinct), len(rows.x), effort)
        plan = rehearse(matrices, keys, targets, redrawn, recipe, rng)
    if plan is None:
        share = held_out_share(census.rows) * census.rows / len(rows)
        judging = held_out(keys, min(share, 0.25), rng)
        # A category whose only rows were held out would never be learnt.
        for j in givens.categories:
            _, firsts, counts = np.unique(matrices.y[:, j], return_index=True, return_counts=True)
            spared = judging & ~np.isin(keys, keys[firsts[counts < _RARE_ROWS]])
            judging = spared if spared.any() else judging
        judges, training = matrices[judging], matrices[~judging]
        effective = census.effective_rows * (1 - len(judges) / census.rows)
        recipe = Recipe.for_table(effective, len(rows.x), effort)

    start, seen = start_on(training, targets, rng)
    return Preparation(
        targets=targets,
        givens=givens,
        start=start,
        recipe=recipe,
        plan=plan,
        first_round=Round.FIRST if census.is_whole else Round.ONLY,
        training=training,
        redrawn=redrawn,
        held_out_keys=np.unique(keys[judging]),
        varied=varied,
        judges=seen if plan else judges.batch(targets, start, rng),
        seen=seen,
        log_jacobian=judges.log_jacobian(targets, rng),
    )
