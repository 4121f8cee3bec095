"""The loops of the joint model: its masked inputs, and its one-dimensional conditionals.

A matrix of `cells` holds a number's normal score or a label's code. A cell that is hidden is NaN,
and one that does not apply is infinite. A number's conditional is a mixture of logistic laws, whose
weights, centres and log rates are the thirds of its outputs. Its even components lie on the line of
the scores, and so share the marginal's peaks and gaps. The odd ones lie on a `smooth` line.
"""

from typing import NamedTuple

import numpy as np

from switchflow.kernels.jit import in_place, inner
from switchflow.kernels.lanes import LINE, fma, load_line, store_line
from switchflow.kernels.matrices import product, whole_lines

Array = np.ndarray

STEP, STEPS = 2.0**-8, 2**11
"""A profile's knots lie that far apart, and that many to each side of zero."""
FLOOR = 1e-6
"""The weight of a standard logistic law in each mixture, so that no value is ruled out."""
MOST_LOG_RATE = 7.0
# The hat functions that a score is read by cover this much to each side of zero.
_HATS_REACH = 3.0


class Layout(NamedTuple):
    """Column j has the embeddings from `slots[j]` on, and the outputs from `outputs[j]` on.

    `numbers[j]` is its place among the numeric columns, or -1 if it holds labels. That row of
    `smooth` says where each knot lies on the smooth line.
    """

    slots: Array
    outputs: Array
    numbers: Array
    smooth: Array


@in_place
def embed(layout: Layout, cells: Array, table: Array, stream: Array, back: bool) -> None:
    """Add each shown cell's embedding to its row of `stream`; or, going `back`, the other way.

    A score lies between two embeddings. A column's last one is for cells that do not apply.
    """
    for row in range(len(cells)):
        for j in range(cells.shape[1]):
            place = cells[row, j] + 0.0
            if np.isnan(place):
                continue
            last = layout.slots[j + 1] - layout.slots[j] - 1
            if place == np.inf:
                place = float(last)
            elif layout.numbers[j] >= 0:
                place = min(max(place / (2 * _HATS_REACH) + 0.5, 0.0), 1.0) * (last - 1)
            for near in range(int(place), int(np.ceil(place)) + 1):
                share, slot = np.float32(1 - abs(place - near)), layout.slots[j] + near
                for k in range(0, table.shape[1], LINE // 4):
                    own, entry = load_line(stream, row, k), load_line(table, slot, k)
                    if back:
                        store_line(table, slot, k, fma(share, own, entry))
                    else:
                        store_line(stream, row, k, fma(share, entry, own))


class Questions(NamedTuple):
    """The cells to score, each with its weight in the loss, or zero.

    A number lies from `low` to `high`. For a label both are its code.
    """

    low: Array
    high: Array
    weights: Array


class Heads(NamedTuple):
    """The last layer, its gradient, and room for the rows that ask about one column."""

    transposed: Array
    weights: Array
    bias: Array
    weights_grad: Array
    bias_grad: Array
    rows: Array
    features: Array
    outputs: Array
    terms: Array


@in_place
def score(
    layout: Layout,
    heads: Heads,
    features: Array,
    means: Array,
    sds: Array,
    asked: Questions,
    features_grad: Array,
) -> float:
    """The weighted NLL of the cells. Unless `features_grad` is empty, its gradient is added too."""
    total, step = 0.0, LINE // 4
    for j in range(asked.weights.shape[1]):
        count, first, stop = 0, layout.outputs[j], layout.outputs[j + 1]
        for row in range(len(features)):
            if asked.weights[row, j] > 0:
                for k in range(0, features.shape[1], step):
                    store_line(heads.features, count, k, load_line(features, row, k))
                heads.rows[count], count = row, count + 1
        own, outputs = heads.features[:count], heads.outputs[:count, : whole_lines(stop - first)]
        product(own, heads.transposed[:, first:], outputs, False)
        for i in range(count):
            row, out, place = heads.rows[i], heads.outputs[i, : stop - first], layout.numbers[j]
            for k in range(len(out)):
                out[k] += heads.bias[np.uint64(first + k)]
            low, high, weight = asked.low[row, j], asked.high[row, j], asked.weights[row, j]
            if place < 0:
                total += weight * _label_loss(out, int(low))
            else:
                mean, sd = means[row, place], sds[row, place]
                line = layout.smooth[place]
                ends = low, high, _smoothed(line, low), _smoothed(line, high)
                total += weight * _number_loss(out, ends, mean, sd, heads.terms)
            for k in range(len(out) if features_grad.size else 0):
                out[k] *= weight
                heads.bias_grad[np.uint64(first + k)] += out[k]
        if features_grad.size:
            product(outputs.T, own, heads.weights_grad[first:stop], True)
            product(outputs, heads.weights[first:stop], own, False)
            for i in range(count):
                for k in range(0, features.shape[1], step):
                    line = fma(1, load_line(own, i, k), load_line(features_grad, heads.rows[i], k))
                    store_line(features_grad, heads.rows[i], k, line)
    return total


@inner
def _smoothed(line: Array, score: float) -> np.float32:
    place = min(max(score / STEP, -STEPS), STEPS - 1e-6)
    knot = int(place + STEPS)
    step = (place + STEPS - knot) * (line[knot + 1] - line[knot])
    return np.float32(line[knot] + step + score - place * STEP)


@inner
def _exp(x: np.float32) -> np.float32:
    """To 1e-5 up to 30, in arithmetic that LLVM can vectorise, as it cannot a call to exp."""
    f32 = np.float32
    x = min(max(x, f32(-30)), f32(30)) * f32(1 / 64)
    y = f32(1 / 24) + x * (f32(1 / 120) + x * f32(1 / 720))
    y = x * (f32(1) + x * (f32(1 / 2) + x * (f32(1 / 6) + x * y)))
    for _ in range(3):
        y *= f32(2) + y
    y += f32(1)
    for _ in range(3):
        y *= y
    return y


@inner
def _softmax(logits: Array) -> None:
    peak, total = logits[0], np.float32(0)
    for logit in logits:
        peak = max(peak, logit)
    for k in range(len(logits)):
        logits[k] = _exp(logits[k] - peak)
    for share in logits:
        total += share
    for k in range(len(logits)):
        logits[k] /= total


@inner
def _label_loss(out: Array, code: int) -> float:
    """The NLL of a label. The outputs are replaced by its gradient."""
    _softmax(out)
    loss = -np.log(out[code])
    out[code] -= 1
    return loss


@inner
def _number_loss(
    out: Array, ends: tuple[np.float32, ...], mean: np.float32, sd: np.float32, terms: Array
) -> float:
    """Minus the log of a bin's mass, from its `ends` on both lines.

    The outputs are replaced by its gradient."""
    f32, count = np.float32, len(out) // 3
    shares, centres, rates = out[:count], out[count : 2 * count], out[2 * count :]
    _softmax(shares)
    low, high, smooth_low, smooth_high = ends
    for k in range(count):
        start = ((smooth_low if k % 2 else low) - mean) / sd
        width = (smooth_high - smooth_low if k % 2 else high - low) / sd
        rate = _exp(min(rates[k], f32(MOST_LOG_RATE)))
        a, span = (start - centres[k]) * rate, width * rate
        below, above = _exp(a), _exp(-a - span)
        over_a, under_b = f32(1) / (f32(1) + below), f32(1) / (f32(1) + above)
        # sigma(b) - sigma(a) as a product, which keeps its digits in the tails and in narrow bins.
        gap = span * (f32(1) - span / f32(2)) if span < 0.01 else f32(1) - _exp(-span)
        terms[k] = shares[k] * over_a * under_b * gap
        tilt = above * under_b - below * over_a
        centres[k] = terms[k] * tilt * rate
        stretch = terms[k] * tilt * a + shares[k] * span * above * under_b * under_b
        rates[k] = -stretch if rates[k] < MOST_LOG_RATE else f32(0)
    mass = f32(0)
    for k in range(count):
        mass += terms[k]
    total = mass + f32(FLOOR / 10) * np.minimum(high - low, f32(1))
    for k in range(count):
        shares[k] = (shares[k] * mass - terms[k]) / total
        centres[k] /= total
        rates[k] /= total
    return -np.log(total)


class Mixtures(NamedTuple):
    """Mixtures of logistic laws, one in each row, in float64."""

    shares: Array
    centres: Array
    rates: Array
    smooth: Array


@inner
def _tail(laws: Mixtures, row: int, knot: int) -> float:
    """The mass below a knot if that is the lesser, and otherwise minus the mass above it."""
    below = above = 0.0
    for k in range(laws.shares.shape[1]):
        x = laws.smooth[knot + STEPS] if k % 2 else knot * STEP
        t = (x - laws.centres[row, k]) * laws.rates[row, k]
        odds = np.exp(-np.minimum(abs(t), 60.0))
        larger = laws.shares[row, k] / (1 + odds)
        below, above = (
            below + larger * (1 if t > 0 else odds),
            above + larger * (odds if t > 0 else 1),
        )
    return below if below < above else -above


@in_place
def tails_around(laws: Mixtures, rows: Array, knots: Array, tails: Array) -> None:
    """`_tail` at each numbered knot and at the next, under the mixture in that one of `rows`."""
    for i in range(len(rows)):
        for side in range(2):
            tails[side, i] = _tail(laws, rows[i], knots[i] + side)


@in_place
def find_knots(laws: Mixtures, rows: Array, tails: Array, knots: Array) -> None:
    """The last knot at or before the point that has each `_tail`, by bisection.

    Rising levels of one mixture, as a summary asks for, are sought from the last one found.
    """
    for i in range(len(rows)):
        rising = i > 1 and rows[i] == rows[i - 1] == rows[i - 2]
        rising = (
            rising and _is_before(tails[i - 2], tails[i - 1]) and _is_before(tails[i - 1], tails[i])
        )
        knot, stride = (knots[i - 1], 2) if rising else (-STEPS, STEPS)
        while stride:
            ahead = knot + stride
            fits = ahead < STEPS and _is_before(_tail(laws, rows[i], ahead), tails[i])
            rising = rising and fits
            knot, stride = ahead if fits else knot, stride * 2 if rising else stride // 2
        knots[i] = knot


@inner
def _is_before(one: float, other: float) -> bool:
    return one <= other if (one > 0) == (other > 0) else one > 0
