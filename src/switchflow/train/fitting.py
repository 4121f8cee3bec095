"""`fit`: from a table to a `Sampler`."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from switchflow.arrays import whole_number
from switchflow.progress import progress
from switchflow.sampler.sampler import Sampler
from switchflow.tables.frames import frame_library
from switchflow.tables.table import DataWarning, describe_gaps, listed
from switchflow.train.batches import Matrices, held_out, shuffled_batches
from switchflow.train.columns.choose import choose_encodings
from switchflow.train.columns.options import MIN_ROWS, read_bounds, read_kinds
from switchflow.train.network import Network
from switchflow.train.recipe import Recipe
from switchflow.train.rows import complete, gather
from switchflow.train.start import Start
from switchflow.train.trainer import Trainer

_START_ROWS = 30_000
_SEEN_ROWS = 2_048


def fit(
    x: Any,
    given: Any = None,
    *,
    target: str | Sequence[str] | None = None,
    bounds: Any = None,
    weights: Any = None,
    encodings: Mapping[str, str] | None = None,
    effort: float = 1.0,
    seed: int = 0,
) -> Sampler:
    """Fit p(x | y) to the rows of a table, by maximum likelihood.

    Rows with an empty or non-finite cell are left out, and counted in a `DataWarning`.

    Args:
        x: The targets: an array, (rows, d) or (rows,), a data frame or a dictionary of columns.
        given: The context, in the same forms, with numbers or text; or names of columns of `x`.
        target: The columns of `x` to draw. By default, all that `given` and `weights` do not name.
        bounds: A (low, high) for each target, or a dictionary of them by name. None or an infinity
            leaves an end open.
        weights: How much each row counts, or the name of the column of `x` that says so.
        encodings: Overrides by column name: "linear", "log" or "heavy" for any numeric column,
            "continuous" or "grid" for a target, "category" for a context column.
        effort: Scales the training time. More can gain accuracy on hard problems.
        seed: Fixes the fit.

    Raises:
        ValueError: A target is text, constant or an affine function of other columns, a value is
            outside its bounds, a weight is negative, or the table is past a stated limit.
    """
    rng = np.random.default_rng(whole_number(seed, "seed"))
    everything = gather(x, given, target, weights)
    limits = read_bounds(bounds, list(everything.x))
    kinds = read_kinds(encodings, list(everything.x), list(everything.y))
    rows, gaps = complete(everything, limits)
    if len(rows) < MIN_ROWS:
        cause = f"; {describe_gaps(gaps)}" if gaps else ""
        raise ValueError(f"fitting needs {MIN_ROWS} complete rows, but has {len(rows)}{cause}")
    if gaps:
        _note(
            f"{len(everything) - len(rows)} of {len(everything)} rows were left out; "
            + describe_gaps(gaps)
        )
    scaled = rows.weights / rows.weights.max()
    rows = replace(rows, weights=scaled / scaled.mean())
    effective = float(len(rows) / np.mean(rows.weights**2))
    if effective < MIN_ROWS:
        raise ValueError(
            f"the weights leave {effective:.3g} effective rows; fitting needs {MIN_ROWS}"
        )

    targets, givens = choose_encodings(rows.x, rows.y, rows.weights, limits, kinds)
    if ignored := [column.name for column in givens.columns if not column.width]:
        _note(f"ignored the constant context {listed(ignored)}")
    matrices = Matrices.of(rows, targets, givens)
    judging = held_out(matrices, targets, rng)
    judges, training = matrices[judging], matrices[~judging]
    some = training[rng.permutation(len(training))[:_START_ROWS]]
    start = Start.fit(some.encoded(targets, rng), some.contexts, some.weights)

    recipe = Recipe.for_table(effective * len(training) / len(rows), len(rows.x), effort)
    with torch.enable_grad():
        network = Network(len(rows.x), givens.width, recipe, rng)
        reviewed = judges.batch(targets, start, rng), some[:_SEEN_ROWS].batch(targets, start, rng)
        trainer = Trainer(network, recipe, *reviewed)
        batches = shuffled_batches(training, targets, start, recipe.batch, rng)
        with progress("Fitting", recipe.steps) as advance:
            while not trainer.finished:
                trainer.accumulate(next(batches))
                trainer.advance()
                advance()
    trained, nll = trainer.finish()

    flow = start.control.then(trained).pruned().reversed
    record = {
        "rows": len(rows),
        "effective_rows": effective,
        "dropped_rows": len(everything) - len(rows),
        "empty_cells": gaps,
        "steps": trainer.step,
        "held_out_nll": nll - start.log_det - judges.log_jacobian(targets, rng),
        "frames": frame_library(x),
    }
    return Sampler(flow, targets.columns, givens.columns, record=record)


def _note(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=3)
