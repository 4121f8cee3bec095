"""`plausibility`: whether a fitted sampler is being asked about something that can happen."""

from typing import Any

import numpy as np

from switchflow.arrays import Floats
from switchflow.inference.simulation.checks import among, distances, tail_chance
from switchflow.inference.simulation.learnt import LEAST_ROWS, Candidate
from switchflow.inference.simulation.outputs import views
from switchflow.sampler.inputs import read_rows
from switchflow.sampler.noise import entropy
from switchflow.sampler.sampler import Sampler, Seed
from switchflow.tables.table import refuse_cells
from switchflow.train.loop import serial_blas

_DRAWS = 32
_MOST_ROWS, _REFERENCE_SHARE, _CHUNK = 10_000, 0.3, 200


def plausibility(
    model: Sampler, observed: Any, x: Any, given: Any = None, *, seed: Seed = 0
) -> Floats:
    """For each observed context, the chance that a row of the table has one as strange.

    A sampler answers at any context, even one that its simulator could never produce. This fits the
    reverse flow, of the context given the targets, and asks whether any of the model's draws makes
    the observation likely. Ranking that among rows which the reverse flow never saw gives a
    p-value: below 0.01, do not trust the draws.

    Args:
        model: The sampler.
        observed: One context, or several.
        x: The targets of a table like the one that the model was fitted to, as for `log_prob`.
            Rows that it was not fitted to give the truest p-values.
        given: Their contexts, unless `x` holds them.
        seed: Fixes the result.
    """
    if not (isinstance(model, Sampler) and model.given_names):
        raise TypeError(f"plausibility takes a Sampler that has a context, not {model!r}")
    rng, new = (
        np.random.default_rng(entropy(seed)),
        read_rows(observed, model.givens.columns, "given")[0],
    )
    refuse_cells(~np.isfinite(new), new, model.given_names, "is empty or not finite")
    x, y, _ = model.read_pairs(x, given)
    if len(y) < 3 * LEAST_ROWS:
        raise ValueError(f"plausibility needs {3 * LEAST_ROWS} complete rows, but has {len(y)}")
    order = rng.permutation(np.flatnonzero(np.isfinite(y).all(axis=1)))[:_MOST_ROWS]
    reference, rows = np.split(order, [min(int(_REFERENCE_SHARE * len(order)), 1_000)])
    with serial_blas():
        chances = [tail_chance(*distances(y[order], new))]
        if fullest := next(views(x[rows], y[rows]), None):
            fitted = Candidate.fit(fullest, x[rows], False, rng)

            def least_surprise(contexts: Floats) -> Floats:
                count, emulator = len(contexts) * _DRAWS, fitted.emulator
                draws = model.distribution.draw(contexts, _DRAWS, entropy(rng), 0, 0, count)
                encoded = emulator.encode(fitted.view.of(contexts)).take(np.arange(count) // _DRAWS)
                return np.asarray(emulator.surprises(0, encoded, draws).reshape(-1, _DRAWS).min(1))

            every = np.vstack([new, y[reference]])
            parts = np.split(every, range(_CHUNK, len(every), _CHUNK))
            surprises = np.concatenate([least_surprise(part) for part in parts])
            chances.append(tail_chance(*np.split(surprises, [len(new)])))
    return among(np.min(chances, axis=0), len(chances))
