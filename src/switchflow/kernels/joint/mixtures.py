"""One cell's conditional, from the network's outputs: its loss, and its distribution function.

A label's outputs are logits. A number's are in thirds: the logits, centres and log rates of a
mixture, in units of the copula's regression. Most components lie on the line of the scores, and so
share the marginal's peaks and gaps. Every fourth, from the second on, lies on a `smooth` line.

A component has the distribution function sigma(t + c t^3), where t = rate (x - centre). That is
within 2e-4 of a normal law's, at the price of a logistic one. Logistic tails would put
ten times the mass beyond the table's range that the marginal has there.
"""

from typing import Any, NamedTuple

import numpy as np

from switchflow.kernels.conditional import leading
from switchflow.kernels.jit import inner, kernel

Array = np.ndarray

STEP, STEPS = 2.0**-8, 2**11
"""A profile's knots lie that far apart, and that many to each side of zero."""
UNIT_RATE = 1.5976
"""That of a standard normal component."""
_CUBIC = 0.070566 / UNIT_RATE**3
# Each mixture has one more component, faint and wide, so that no value is ruled out.
_FLOOR, _FLOOR_RATE = 1e-6, 0.6
_MOST_LOG_RATE = 7.0
# Beyond this t a component has no mass, and beyond this mean log rate a mixture counts as sharp.
_FAR, _SHARP = 12.0, 1.2
_TILE = 64
# With this many values at one context, working out each tail once beats a search for each.
_MANY = 128


@inner
def _exp(x: Any) -> Any:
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
def label_loss(out: Array, code: int) -> float:
    """The NLL of a label. The outputs are replaced by its gradient."""
    _softmax(out)
    loss = -np.log(out[code])
    out[code] -= 1
    return loss


@inner
def number_loss(
    out: Array, ends: tuple[np.float32, ...], mean: Any, sd: Any, damping: Any, terms: Array
) -> float:
    """Minus the log of a bin's mass, from its `ends` on both lines.

    The outputs are replaced by its gradient, divided by the mixture's sharpness to the power
    `damping`, or else a few tight relations would drown out all the others.
    That factor depends on the context alone, so the best conditional is still the true one.
    """
    f32, count = np.float32, len(out) // 3
    one, cubic, far = f32(1), f32(_CUBIC), f32(_FAR)
    shares, centres, rates = out[:count], out[count : 2 * count], out[2 * count :]
    _softmax(shares)
    sharpness = f32(-_SHARP)
    for k in range(count):
        sharpness += shares[k] * rates[k]
    low, high, smooth_low, smooth_high = ends
    for k in range(count):
        rate = _exp(min(rates[k], f32(_MOST_LOG_RATE)))
        a = (((smooth_low if k & 3 == 1 else low) - mean) / sd - centres[k]) * rate
        b = a + (smooth_high - smooth_low if k & 3 == 1 else high - low) / sd * rate
        a, b = min(max(a, -far), far), min(max(b, -far), far)
        below, above = _exp(a + cubic * a * a * a), _exp(-b - cubic * b * b * b)
        over_a, under_b = one / (one + below), one / (one + above)
        # sigma(b) - sigma(a) as a product, which keeps its digits in the tails and in narrow bins.
        span = (b - a) * (one + cubic * (a * a + a * b + b * b))
        gap = span * (one - span / f32(2)) if span < 0.01 else one - _exp(-span)
        terms[k] = shares[k] * over_a * under_b * gap
        at_a = shares[k] * (below * over_a * over_a) * (one + f32(3) * cubic * a * a)
        at_b = shares[k] * (above * under_b * under_b) * (one + f32(3) * cubic * b * b)
        centres[k] = (at_b - at_a) * rate
        rates[k] = at_a * a - at_b * b if rates[k] < _MOST_LOG_RATE else f32(0)
    mass = f32(0)
    for k in range(count):
        mass += terms[k]
    total = mass + f32(_FLOOR / 10) * np.minimum(high - low, one)
    scale = _exp(-damping * max(sharpness, f32(0))) / total
    for k in range(count):
        shares[k] = (shares[k] * mass - terms[k]) * scale
        centres[k] *= scale
        rates[k] *= scale
    return -np.log(total)


@inner
def smoothed(line: Array, score: float) -> np.float32:
    """Where a score lies on the smooth line."""
    place = min(max(score / STEP, -STEPS), STEPS - 1e-6)
    knot = int(place + STEPS)
    step = (place + STEPS - knot) * (line[knot + 1] - line[knot])
    return np.float32(line[knot] + step + score - place * STEP)


class Mixtures(NamedTuple):
    """A column's `outputs` at some contexts, with the copula's regression at each."""

    outputs: Array
    means: Array
    sds: Array
    smooth: Array


@kernel
def tails_around(laws: Mixtures, rows: Array, knots: Array, sought: Array, tails: Array) -> None:
    """The tails at each numbered knot and at the next, under the mixture in that one of `rows`.

    A tail is the mass below a point if that is the lesser, and otherwise minus the mass above it.
    Unless `sought` is empty, each knot is first set to the last one that is not past that tail.
    """
    parts = np.empty((3, laws.outputs.shape[1] // 3 + 1, _TILE))
    room, tables, first = np.empty((4, _TILE)), np.empty(2 * STEPS + _TILE), 0
    block = np.arange(-STEPS, _TILE - STEPS)
    while first < len(rows):
        stop = first + (leading(rows[first:], 0) if len(sought) else 0)
        table = tables if stop - first >= _MANY else tables[:0]
        stop = stop if len(table) else min(first + _TILE, len(rows))
        own, found, table[:] = knots[first:stop], tails[0, first:stop], np.nan
        _unpack(laws, rows[first : first + _TILE], parts, room[0])
        stride = STEPS if len(sought) else 0
        for i in range(len(own) if stride else 0):
            own[i] = -STEPS
        while stride:
            _looked_up(table, block, parts, laws.smooth, own, stride, room, found)
            for i in range(len(own)):
                tail, goal = found[i], sought[np.uint64(first + i)]
                own[i] += stride * ((tail <= goal) if (tail > 0) == (goal > 0) else (tail > 0))
            stride //= 2
        for side in range(2):
            _looked_up(table, block, parts, laws.smooth, own, side, room, tails[side, first:])
        first = stop


@inner
def _looked_up(
    table: Array,
    block: Array,
    parts: Array,
    smooth: Array,
    knots: Array,
    ahead: int,
    room: Array,
    out: Array,
) -> None:
    """`_tails`; or, if there is a `table` of one mixture's, from there. It fills block by block."""
    if not len(table):
        _tails(parts, smooth, knots, ahead, room, out)
    for i in range(len(knots) if len(table) else 0):
        at = knots[i] + ahead + STEPS
        if np.isnan(table[at]):
            start = at - at % _TILE
            _tails(parts, smooth, block[: len(smooth) - start], start, room, table[start:])
        out[i] = table[at]


@inner
def _unpack(laws: Mixtures, rows: Array, parts: Array, totals: Array) -> None:
    """The shares, centres and rates of the mixtures in those rows, on the line of the scores."""
    count, (shares, centres, rates) = parts.shape[1] - 1, (parts[0], parts[1], parts[2])
    for i in range(len(rows)):
        out, mean, sd = laws.outputs[rows[i]], laws.means[rows[i]], np.float64(laws.sds[rows[i]])
        peak, totals[i] = out[0], 0
        for k in range(count):
            peak = max(peak, out[k])
        for k in range(count):
            shares[k, i], centres[k, i] = out[k] - peak, mean + sd * out[count + k]
            rates[k, i] = min(out[2 * count + k], _MOST_LOG_RATE)
        rates[count, i] = sd
    for k in range(count):
        for i in range(len(rows)):
            shares[k, i] = _exp(shares[k, i])
            totals[i] += shares[k, i]
        for i in range(len(rows)):
            rates[k, i] = _exp(rates[k, i]) / rates[count, i]
    for k in range(count):
        for i in range(len(rows)):
            shares[k, i] *= (1 - _FLOOR) / totals[i]
    for i in range(len(rows)):
        shares[count, i], centres[count, i], rates[count, i] = _FLOOR, 0, _FLOOR_RATE


@inner
def _tails(parts: Array, smooth: Array, knots: Array, ahead: int, room: Array, out: Array) -> None:
    """Each mixture's tail, that far `ahead` of its knot. The loops run across the mixtures."""
    below, above = room[2], room[3]
    for i in range(len(knots)):
        room[0, i], room[1, i] = (knots[i] + ahead) * STEP, smooth[knots[i] + ahead + STEPS]
        below[i] = above[i] = 0
    for k in range(parts.shape[1]):
        x, shares, centres, rates = room[int(k & 3 == 1)], parts[0, k], parts[1, k], parts[2, k]
        for i in range(len(knots)):
            t = (centres[i] - x[i]) * rates[i]
            odds = _exp(t + _CUBIC * t * t * t)
            mass = shares[i] / (1 + odds)
            below[i] += mass
            above[i] += mass * odds
    for i in range(len(knots)):
        out[i] = below[i] if below[i] < above[i] else -above[i]
