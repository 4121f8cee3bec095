"""A label's initialisation: an additive logistic regression, which training then corrects.

Each input has a line, and a number also has a ramp between each two of its knots. Every context
column has its own prior variance for each of the two, which the evidence sets (MacKay 1992). So one
column gets a curve as rough as its rows support, and another drops out.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from switchflow.arrays import Floats, Integers
from switchflow.flow.conditional import ConditionalControl
from switchflow.flow.layers import Layer

_MOST_LINES, _MOST_TERMS, _MOST_KNOTS = 512, 700, 128
_ROUNDS, _STEPS = 6, 10
# Prior variances of the log odds: what a column starts with, and the most for any one term.
_FIRST_VARIANCE, _MOST_VARIANCE = 0.5, 50.0
# A group of terms is dropped once the rows fix less than this many of its coefficients.
_LEAST_FREEDOM = 0.02
# A term's variance is its group's, with the weight of this many coefficients, and its own.
_POOLING = 1.0


def fit_log_odds(
    codes: Integers, count: int, contexts: Floats, columns: Integers, weights: Floats
) -> ConditionalControl:
    """The control that takes the origin to the log odds of `count` labels, at each context.

    `columns` says which context column each of the `contexts`' inputs comes from. A row of weight 1
    counts as one observation.
    """
    seen = np.eye(count)[codes]
    lines = _likeliest_inputs(contexts, seen, weights)
    knots = _knots(contexts, lines)
    inputs = np.concatenate([lines[:0], *(np.full(len(k) - 1, j) for j, k in knots.items())])
    low = np.concatenate([[], *(k[:-1] for k in knots.values())])
    high = np.concatenate([[], *(k[1:] for k in knots.values())])

    design = np.ones((1 + len(lines) + len(inputs), len(codes)), np.float32)
    design[1 : 1 + len(lines)] = contexts[:, lines].T
    for term, j, start, end in zip(design[1 + len(lines) :], inputs, low, high, strict=True):
        term[:] = ((contexts[:, j] - start) / (end - start)).clip(0, 1)
    means = design[1:] @ (weights / weights.sum()).astype(np.float32)
    design[1:] -= means[:, None]
    groups = np.unique(np.r_[-1, 2 * columns[lines], 2 * inputs + 1], return_inverse=True)[1]
    variances = np.r_[_MOST_VARIANCE, np.full(len(lines), _FIRST_VARIANCE), np.zeros(len(inputs))]
    variances[1 + len(lines) :] = _FIRST_VARIANCE / np.bincount(inputs)[inputs]
    intercept, on_lines, on_ramps = np.split(
        found := _fit(design, seen, weights, groups, variances), [1, 1 + len(lines)]
    )

    # A ramp is the difference of two hinges, and neighbours share one.
    hinges, places = np.unique([np.r_[inputs, inputs], np.r_[low, high]], False, True, axis=1)
    slopes = np.zeros((contexts.shape[1] + hinges.shape[1], count))
    slopes[lines], rises = on_lines, on_ramps / (high - low)[:, None]
    np.add.at(slopes, contexts.shape[1] + places.ravel(), np.r_[rises, -rises])
    reads = (np.arange(contexts.shape[1])[:, None] == hinges[0]).astype(np.float64)
    layers = (Layer.relu(reads, -hinges[1]),) if len(inputs) else ()
    return ConditionalControl.shift(slopes, intercept[0] - means @ found[1:], layers).pruned()


def _likeliest_inputs(contexts: Floats, seen: Floats, weights: Floats) -> Integers:
    """The inputs that vary. Of very many, those whose means differ most between the labels."""
    varying = np.flatnonzero(np.ptp(contexts, axis=0) > 0)
    if len(varying) <= _MOST_LINES:
        return varying
    excess = (seen - np.average(seen, 0, weights)) * weights[:, None]
    scores = np.square(contexts.T @ excess).sum(axis=1)[varying] / contexts.var(axis=0)[varying]
    return np.sort(varying[np.argsort(-scores)[:_MOST_LINES]])


def _knots(contexts: Floats, inputs: Integers) -> dict[int, Floats]:
    """For each input with more than two values: all of them, or as many as there is room for."""
    tallies = {j: np.unique(contexts[:, j].round(6), return_counts=True) for j in inputs.tolist()}
    tallies = {j: tally for j, tally in tallies.items() if len(tally[0]) > 2}
    most = min(_MOST_KNOTS, len(contexts) ** 0.5, (_MOST_TERMS - len(inputs)) / (len(tallies) or 1))
    knots = {}
    for j, (values, counts) in tallies.items():
        # Between quantiles of the rows and of the distinct values: one value may hold most rows.
        totals = np.sqrt(counts).cumsum()
        chosen = totals.searchsorted(np.linspace(0, totals[-1], int(most)))
        knots[j] = values if len(values) <= most else values[np.unique(chosen)]
    return {j: own for j, own in knots.items() if len(own) > 2}


def _fit(
    design: np.ndarray, seen: Floats, weights: Floats, groups: Integers, variances: Floats
) -> Floats:
    """The (terms, labels) coefficients, from the (terms, rows) design whose first term is 1."""
    terms, found = np.arange(len(design)), np.zeros((len(design), seen.shape[1]))
    found[0] = np.log(weights @ seen + 0.5)
    found[0] -= found[0].mean()
    for left in reversed(range(_ROUNDS)):
        own, freedom = _most_probable(design, seen, weights, found[terms], variances[terms])
        found[terms] = own
        if not left:
            break
        freedoms = np.bincount(groups[terms], freedom)[groups[terms]]
        squares = np.bincount(groups[terms], square := np.square(own).sum(axis=1))[groups[terms]]
        # A term that stands out from its group, as a lone step does, gets a variance of its own.
        each = (square + _POOLING * squares / freedoms.clip(1e-12)) / (freedom + _POOLING)
        variances[terms[1:]] = np.minimum(each, _MOST_VARIANCE)[1:]
        kept = (freedoms > _LEAST_FREEDOM) & (squares > 0) | (terms == 0)
        if not kept.all():
            found[terms[~kept]], terms, design = 0.0, terms[kept], design[kept]
    return found


def _most_probable(
    design: np.ndarray, seen: Floats, weights: Floats, start: Floats, variances: Floats
) -> tuple[Floats, Floats]:
    """The mode under those prior variances, and how many of each term's coefficients it fixes.

    The Hessian is taken as a Kronecker product of one matrix over the terms and one over the labels
    (Martens and Grosse 2015), which is exact for two labels. L-BFGS is whitened by it.
    """

    def log_shares(coefficients: Floats) -> Floats:
        return log_softmax((coefficients.T.astype(np.float32) @ design).astype(np.float64), axis=0)

    shares, scales = np.exp(log_shares(start)), np.sqrt(variances)[:, None]
    doubt = weights * np.maximum(1 - np.square(shares).sum(axis=0), 1e-12)
    rooted = design * np.sqrt(doubt / doubt.sum()).astype(np.float32)
    by_term, term_axes = np.linalg.eigh(scales * (rooted @ rooted.T) * scales.T)
    by_label, label_axes = np.linalg.eigh(np.diag(shares @ weights) - shares * weights @ shares.T)
    curvature = np.outer(by_term.clip(0), by_label.clip(0))
    steps, term_axes_scaled = (1 + curvature) ** -0.5, scales * term_axes
    observed = seen.T * weights

    def moved(step: Floats) -> Floats:
        return start + term_axes_scaled @ (steps * step.reshape(steps.shape)) @ label_axes.T

    def loss(step: Floats) -> tuple[float, Floats]:
        logs = log_shares(coefficients := moved(step))
        excess = (np.exp(logs) * weights - observed).astype(np.float32)
        gradient = (excess @ design.T).T + coefficients / scales**2
        value = np.square(coefficients / scales).sum() / 2 - (observed * logs).sum()
        return value, (steps * (term_axes_scaled.T @ gradient @ label_axes)).ravel()

    options = {"maxfun": _STEPS, "gtol": 0.01}
    best = minimize(loss, np.zeros(steps.size), jac=True, method="L-BFGS-B", options=options).x
    return moved(best), term_axes**2 @ (curvature / (1 + curvature)).sum(axis=1)
