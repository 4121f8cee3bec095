"""Maps that a control realises exactly. Each piece is held for unit time; axes count from 0."""

from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from switchflow.arrays import Floats, finite
from switchflow.flow.control import Control, concatenate


def translation(offset: ArrayLike) -> Control:
    """x -> x + offset, in one piece: with a = 0 and b = 1 the field is constant."""
    w = np.atleast_2d(finite(offset, "offset"))
    return Control(w, np.zeros_like(w), [1.0])


def stretch(
    factor: float, threshold: float, *, above: bool = True, axis: int = 0, dim: int = 1
) -> Control:
    """Scale by `factor` the distance from `threshold` on one side of it: Lemma 2.4(1), one piece.

    The bias is minus the threshold; the lemma prints the opposite sign.
    """
    _require_positive(factor, "factor")
    side = 1.0 if above else -1.0
    normal = side * _unit(axis, dim)
    return Control([np.log(factor) * normal], [normal], [-side * threshold])


def half_space_shift(
    shift: float, start: float, width: float, *, axis: int = 0, dim: int = 1
) -> Control:
    """Add `shift` to a coordinate above `start + width`, and leave it below `start`.

    This is Lemma 2.4(2), in two pieces. The strip between is stretched, so `shift > -width`.
    """
    _require_positive(width, "width")
    _require_positive(width + shift, "width + shift")
    factor = 1 + shift / width
    return stretch(factor, start, axis=axis, dim=dim).then(
        stretch(1 / factor, start + width + shift, axis=axis, dim=dim)
    )


def shear(
    shift: float,
    start: float,
    width: float,
    *,
    axis: int,
    gate: int,
    dim: int,
    above: bool = True,
) -> Control:
    """Add `shift` to x[axis] where x[gate] >= start + width, and nothing where x[gate] <= start.

    This is Lemma 2.5, in two pieces that preserve volume. Their w have opposite signs; the lemma
    prints the same sign twice. With `above=False` the two sides of the strip change roles.
    """
    _require_positive(width, "width")
    if axis == gate:
        raise ValueError("axis and gate must differ; half_space_shift moves along its own gate")
    w, normal = shift / width * _unit(axis, dim), _unit(gate, dim)
    if above:
        return Control([w, -w], [normal, normal], [-start, -start - width])
    return Control([w, -w], [-normal, -normal], [start + width, start])


def profile(knots: ArrayLike, images: ArrayLike, *, axis: int = 0, dim: int = 1) -> Control:
    """The increasing piecewise-linear map of one coordinate through (knots[i], images[i]).

    This is Lemma 2.9, with slope 1 outside the knots: a translation, then one piece per kink. Each
    threshold is a knot's image, because the earlier pieces have already moved the knot there.
    """
    knots, images = finite(knots, "knots"), finite(images, "images")
    if knots.ndim != 1 or knots.shape != images.shape or len(knots) == 0:
        raise ValueError(
            f"knots and images must have one shape (n,), not {knots.shape} and {images.shape}"
        )
    return along_axis(knots, np.outer(images, _unit(axis, dim)), axis=axis)


def along_axis(knots: ArrayLike, images: ArrayLike, *, axis: int = 0) -> Control:
    """x -> x + F(x[axis]) for a piecewise-linear F that is constant outside the knots.

    The point knots[i] e_axis goes to images[i], of shape (n, d), and `images[:, axis]` increases.
    It takes a translation and one piece per kink, and generalises Lemmas 2.5 and 2.9 alike.
    """
    knots, images = finite(knots, "knots"), finite(images, "images")
    if images.ndim != 2 or knots.shape != images.shape[:1] or len(knots) == 0:
        raise ValueError(
            f"knots and images must have shapes (n,) and (n, d), not {knots.shape} and "
            f"{images.shape}"
        )
    unit = _unit(axis, images.shape[1])
    if (np.diff(knots) <= 0).any() or (np.diff(images[:, axis]) <= 0).any():
        raise ValueError("knots and images must both increase strictly")
    slopes = np.vstack([unit, np.diff(images, axis=0) / np.diff(knots)[:, None], unit])
    before, ratio = slopes[:-1, axis], slopes[1:, axis] / slopes[:-1, axis]
    speed = np.divide(np.log(ratio), ratio - 1, out=np.ones_like(ratio), where=ratio != 1)
    w = np.diff(slopes, axis=0) * (speed / before)[:, None]
    w[:, axis] = np.log(ratio)
    w = np.vstack([images[0] - knots[0] * unit, w])
    gates, biases = np.append(0.0, np.ones(len(knots))), np.append(1.0, -images[:, axis])
    kept = w.any(axis=1)
    return Control(w[kept], np.outer(gates[kept], unit), biases[kept])


def affine(matrix: ArrayLike, offset: ArrayLike | None = None) -> Control:
    """x -> matrix @ x + offset on all of R^d, for any matrix of positive determinant.

    Since z = z_+ - (-z)_+, two pieces of Lemma 2.4(1) replace one coordinate by an affine function
    of all. That makes 2d pieces where the leading minors are safely positive, as in a triangular
    matrix with a positive diagonal, which stays triangular on the way. Other matrices need up to
    d(d - 1)/2 plane rotations as well. No piece moves a coordinate that the map keeps.
    """
    matrix = finite(matrix, "matrix")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.size == 0:
        raise ValueError(f"matrix must have shape (d, d), not {matrix.shape}")
    dim = len(matrix)
    offset = np.zeros(dim) if offset is None else finite(offset, "offset")
    if offset.shape != (dim,):
        raise ValueError(f"offset must have shape ({dim},) to match matrix, not {offset.shape}")
    if np.linalg.slogdet(matrix).sign <= 0:
        raise ValueError("matrix must have a positive determinant: every flow keeps orientation")
    direct = _row_by_row(matrix, offset)
    if direct is not None:
        return direct
    moved = np.flatnonzero((matrix != np.eye(dim)).any(axis=1))
    if len(moved) < dim:
        # Turn the rows that change by themselves, and then shear them by the others.
        own, sheared = np.ix_(moved, moved), matrix.copy()
        sheared[own] = np.eye(len(moved))
        return affine(matrix[own]).embedded(moved, dim).then(affine(sheared, offset))
    turns, triangle = _rotations_and_triangle(matrix)
    return concatenate([affine(triangle), *turns, translation(offset)])


def _row_by_row(matrix: Floats, offset: Floats) -> Control | None:
    """Give each coordinate its final value in turn; None where a pivot would lose accuracy."""
    dim = len(matrix)
    # Row k of `rows` is output k as an affine function of the current state.
    rows = np.column_stack([matrix, offset])
    w, planes = [], []
    for k in range(dim):
        row, unit = rows[k].copy(), np.eye(dim + 1)[k]
        pivot = row[k]
        coupling = abs(row[k + 1 : dim]).max(initial=0) * abs(rows[k + 1 :, k]).max(initial=0)
        if pivot <= 0 or coupling > 100 * pivot * abs(rows[k:, k:dim]).max():
            return None
        rows[k + 1 :] -= np.outer(rows[k + 1 :, k], (row - unit) / pivot)
        if (row != unit).any():
            speed = np.log(pivot) / (pivot - 1) if pivot != 1 else 1.0
            w += [speed * unit[:dim], -speed * unit[:dim]]
            planes += [row - unit, unit - row]
    hyperplanes = np.reshape(planes, (-1, dim + 1))
    return Control(np.reshape(w, (-1, dim)), hyperplanes[:, :dim], hyperplanes[:, dim])


def _rotations_and_triangle(matrix: Floats) -> tuple[list[Control], Floats]:
    """Givens' QR: the upper triangle with a positive diagonal, and the rotations that follow it."""
    triangle, dim = matrix.copy(), len(matrix)
    turns: list[Control] = []
    for i, j in combinations(range(dim), 2):
        angle = np.arctan2(triangle[j, i], triangle[i, i])
        triangle = _rotation(-angle, i, j, dim) @ triangle
        # A turn of at most 45 degrees has safe pivots.
        steps = int(np.ceil(abs(angle) / (np.pi / 4)))
        if steps:
            turns = [affine(_rotation(angle / steps, i, j, dim))] * steps + turns
    if np.diag(triangle).min() <= 0:
        raise ValueError("matrix is singular to rounding: no flow realises it")
    return turns, np.triu(triangle)


def _rotation(angle: float, i: int, j: int, dim: int) -> Floats:
    rotation, cos, sin = np.eye(dim), np.cos(angle), np.sin(angle)
    rotation[np.ix_([i, j], [i, j])] = [[cos, -sin], [sin, cos]]
    return rotation


def _unit(axis: int, dim: int) -> Floats:
    if not 0 <= axis < dim:
        raise ValueError(f"an axis must lie between 0 and dim - 1 = {dim - 1}, not {axis}")
    return np.eye(dim)[axis]


def _require_positive(value: float, name: str) -> None:
    if not value > 0:
        raise ValueError(f"{name} must be positive, not {value}")
