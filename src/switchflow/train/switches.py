"""Scales that follow indicators of the context, such as those of its unknown cells.

The context moves only biases. But a stretch whose threshold is far away does nothing, so an
indicator that brings the threshold to zero switches it on.
"""

from dataclasses import replace

import numpy as np

from switchflow.arrays import Floats
from switchflow.flow import blocks
from switchflow.flow.conditional import ConditionalControl
from switchflow.flow.control import Control
from switchflow.train.dataset import Dataset
from switchflow.train.initialisation import Initialisation

# In units of the residuals' spread. A power of two, so that it cancels exactly.
_FAR = 2.0**12
_MOST_STEPS = 100
_LEAST_ROWS = 8


def initialise(
    rows: Dataset, drift: Floats | None, rng: np.random.Generator, price: float = 0.0
) -> Initialisation:
    """The initialisation, with a spread that follows which cells of the context are unknown."""
    hidden = shown = rows.partly_hidden(rng)
    # The regression has one look at each row, and must not miss the only one of a label.
    if rare := [j for j, c in rows.givens.hidden.items() if c.counts and not c.optional]:
        shown = replace(hidden, y=hidden.y.copy())
        shown.y[:, rare] = rows.y[:, rare]
    start = Initialisation.fit(shown.encoded(rng)[0], shown.contexts, rows.weights, drift, price)
    if not (places := rows.givens.indicators):
        return start
    u, contexts = hidden.encoded(rng)[0], hidden.contexts
    residuals, on = start.residuals(u, contexts)[0], contexts[:, places]
    terms = log_spreads(residuals, on, shares := rows.weights / rows.weights.sum())
    spread = np.sqrt(shares @ (residuals * np.exp(-on @ terms)) ** 2).clip(1e-10)
    scales = switched_scales(np.eye(contexts.shape[1])[:, places], -terms)
    control = start.control.then(scales).then(blocks.affine(np.diag(1 / spread)))
    return Initialisation(control, start.spread * spread)


def switched_scales(indicators: Floats, log_factors: Floats) -> ConditionalControl:
    """Multiply coordinate j by exp(log_factors[k, j]) where `contexts @ indicators[:, k]` is 1.

    That product must be 0 or 1.
    """
    switch, axis = np.nonzero(log_factors)
    # What shrinks most goes first, and so keeps large values from the others' thresholds.
    order = log_factors[switch, axis].argsort(kind="stable").repeat(2)
    switch, axis = switch[order], axis[order]
    normals = np.eye(log_factors.shape[1])[axis] * (-1.0) ** np.arange(len(axis))[:, None]
    pieces = Control(log_factors[switch, axis, None] * normals, normals, np.full(len(axis), -_FAR))
    return ConditionalControl(pieces, _FAR * indicators[:, switch])


def log_spreads(residuals: Floats, on: Floats, shares: Floats) -> Floats:
    """The (k, d) terms that k indicators add to the log spread of each column of the residuals.

    It is greedy coordinate ascent on a normal likelihood, for as long as a step gains more than the
    best of chance would. `on` is (n, k), and the rows' `shares` add up to 1.
    """
    terms, rows = np.zeros((on.shape[1], residuals.shape[1])), 1 / (shares @ shares)
    inside = shares @ on
    usable = np.flatnonzero(np.minimum(inside, 1 - inside) * rows >= _LEAST_ROWS)
    on, inside = on[:, usable], inside[usable]
    for own, squares in zip(terms.T, residuals.T**2, strict=True):
        for _ in range(_MOST_STEPS if len(usable) else 0):
            squares = squares / max(shares @ squares, 1e-300)
            part = ((shares * squares) @ on).clip(1e-15, 1 - 1e-15)
            within, without = np.log(part / inside), np.log((1 - part) / (1 - inside))
            gains = -rows * (inside * within + (1 - inside) * without) / 2
            k = int(gains.argmax())
            step = within[k] - without[k]
            scaled = squares * np.exp(-without[k] - step * on[:, k])
            # Heavy tails make variances differ more by chance.
            noise = max((shares @ scaled**2 - 1) / 2, 1.0)
            if gains[k] < noise * (0.5 if own[usable[k]] else 2 + np.log(len(usable))):
                break
            own[usable[k]], squares = own[usable[k]] + step / 2, scaled
    return terms
