"""`from_map`: a conditional sampler from a map of the form (1.6), with no training data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import ndtri

from switchflow.arrays import Floats
from switchflow.constructions.choice import build, check_method
from switchflow.constructions.problem import check_request
from switchflow.constructions.sections import ByContext, ConditionalProblem, conditional
from switchflow.laws import TransformedNormal, as_law
from switchflow.maps.domain import Domain, Function, show, sobol
from switchflow.maps.points import one_box
from switchflow.maps.target import TargetMap
from switchflow.sampler.encodings.bijections import Standard
from switchflow.sampler.encodings.columns import Number, Target
from switchflow.sampler.inputs import default_names
from switchflow.sampler.sampler import Sampler

DEFAULT_TOL = 0.05


def from_map(
    phi: Function,
    contexts: Any,
    base: Any,
    *,
    tol: float | None = None,
    pieces: int | None = None,
    method: str = "auto",
    seed: int = 0,
) -> Sampler:
    """A sampler of phi_2(y, z) given y, for z drawn from `base`: equation (1.6) by Theorem 1.1.

    `record["tv"]` is the largest TV error that was measured at any context, and
    `record["by_context"]` has the contexts and their errors.

    Args:
        phi: Takes (n, c + d) rows (y, z) to the (n, d) targets, one-to-one and smoothly in z. It
            may return (n, c + d) rows (phi_1(y), targets) instead; the context is then phi_1(y).
        contexts: A (low, high) for each of the c axes of y, as a list or a dict by name. A context
            outside this box is an error to ask for.
        base: The law of z: a list of d SciPy laws, a dict of them by the targets' names, or a
            multivariate normal.
        tol: The TV error, from 0 to 2, that the conditional may have at any context measured. It
            is 0.05 unless `pieces` is given.
        pieces: The most pieces, as for `construct`.
        method: As for `construct`.
        seed: Fixes the result.

    Raises:
        ToleranceNotReached: A `ValueError` that gives the least error found.
    """
    check_method(method, None, None, False)
    check_request(pieces, tol)
    tol = DEFAULT_TOL if tol is None and pieces is None else tol
    unit = _UnitMap(phi, contexts, base)
    given, dim = len(unit.low), unit.law.dim
    named = isinstance(contexts, Mapping)
    given_names = list(contexts) if named else default_names("given", given)
    target_names = list(unit.law.names or default_names("x", dim))
    if not all(isinstance(name, str) and name not in target_names for name in given_names):
        raise ValueError(f"contexts need names of their own, as text, not {given_names}")

    built = build(ConditionalProblem(unit, given, dim, unit.normal, seed), method, pieces, tol)
    assert isinstance(built.error, ByContext)
    each = built.error.each
    by_context = {
        "context": (unit.low + built.error.contexts * (unit.high - unit.low)).tolist(),
        "tv": [errors.tv for errors in each],
        "tv_stderr": [errors.tv_stderr for errors in each],
        "l2": [errors.lp * unit.scale for errors in each],
    }
    record: dict[str, Any] = {
        "method": built.method,
        "tol": tol,
        "tv": max(errors.tv for errors in each),
    }
    record |= {"contexts_measured": len(each), "by_context": by_context}
    sides = zip(given_names, unit.low.tolist(), unit.high.tolist(), strict=True)
    givens = [Number(name, (Standard(a, b - a),), a, b, strict=True) for name, a, b in sides]
    centres = zip(target_names, unit.centre.tolist(), strict=True)
    targets = [Target(name, (Standard(centre, unit.scale),)) for name, centre in centres]
    noise = "normal" if unit.normal else "uniform"
    return Sampler(conditional(built.control, given), targets, givens, noise, record)


class _UnitMap:
    """The caller's map on a sampler's scales, with contexts in the unit cube and standard noise.

    Attributes:
        low, high: The box of the sampler's contexts, which is the image of phi_1.
        normal: Whether the noise is normal. It is uniform where `base` is bounded.
        centre, scale: The targets are centre + scale times what this map returns.
    """

    def __init__(self, phi: Function, contexts: Any, base: Any) -> None:
        if not callable(phi):
            raise TypeError(f"phi must be a function of (n, c + d) rows, not {phi!r}")
        law = as_law(base, "base")
        if not isinstance(law, TransformedNormal):
            raise ValueError(
                "base must be independent laws or a multivariate normal: fold any other dependence "
                "into phi"
            )
        sides = list(contexts.values()) if isinstance(contexts, Mapping) else contexts
        box = one_box(sides) if np.size(sides) else None
        self.phi, self.law, self.normal = phi, law, bool(np.isinf([law.low, law.high]).any())
        self.low, self.high = np.empty((2, 0)) if box is None else (box.low, box.high)
        self._given = len(self.low)
        self._first: TargetMap | None = None
        self.centre, self.scale, self._signs = np.zeros(law.dim), 1.0, np.ones(law.dim)

        x = sobol(256, self._given + law.dim, 0) * 0.98 + 0.01
        if box is not None:
            self._follow_contexts(box, x)
        if self.normal:
            x[:, self._given :] = ndtri(x[:, self._given :])
        y = self(x)[:, self._given :]
        if np.isfinite(y).all() and y.std(axis=0).all():
            self.centre, self.scale = y.mean(axis=0), float(np.sqrt(12) * y.std(axis=0).max())
            self._keep_orientation(x)

    def __call__(self, x: Floats) -> Floats:
        unit, noise = np.hsplit(x, [self._given])
        y = np.minimum(self.low + unit * (self.high - self.low), self.high)
        if self._first is not None:
            distinct, back = np.unique(y, axis=0, return_inverse=True)
            y = self._first.inverse(distinct)[0][back.ravel()]
        z = self.law.from_normal(self._signs * (noise if self.normal else ndtri(noise)))
        return np.hstack([unit, (self._rows(y, z)[:, -self.law.dim :] - self.centre) / self.scale])

    def _rows(self, y: Floats, z: Floats) -> Floats:
        x = np.hstack([y, z])
        rows = np.asarray(self.phi(x), dtype=np.float64)
        rows = rows[:, None] if rows.ndim == 1 else rows
        if rows.shape not in (z.shape, x.shape):
            raise ValueError(
                f"phi must return shape {z.shape} or {x.shape} for {len(x)} rows of {y.shape[1]} "
                f"contexts and {z.shape[1]} noise coordinates, not {rows.shape}"
            )
        for row in np.argwhere(~np.isfinite(rows))[:1, 0]:
            raise ValueError(f"phi is not finite at y = {show(y[row])}, z = {show(z[row])}")
        return rows

    def _follow_contexts(self, box: Domain, levels: Floats) -> None:
        """If phi moves the contexts, make their image the box, and pull it back at each call."""
        y = box.low + levels[:, : box.dim] * box.widths
        z = self.law.from_normal(ndtri(levels[:, box.dim :]))
        moved = self._rows(y, z)[:, : -self.law.dim]
        # As much as float32 leaves of a context that was passed through.
        if not moved.size or (abs(moved - y) <= 1e-6 * np.maximum(abs(y), box.widths)).all():
            return

        def phi_1(y: Floats) -> Floats:
            return self._rows(y, z[[0] * len(y)])[:, : box.dim]

        if (abs(phi_1(y) - moved) > 1e-5 * np.ptp(moved, axis=0)).any():
            raise ValueError(
                f"phi does not have the form (1.6): its first {box.dim} outputs depend on z. "
                "Contexts come first, in its rows and in what it returns"
            )
        first = TargetMap(phi_1, box)
        first.require_diffeomorphism()
        image = Domain(np.column_stack([first.images.min(axis=0), first.images.max(axis=0)]))
        probes = np.vstack([image.landmarks(), image.points(256)])
        for stray in probes[~first.inverse(probes, tolerance=1e-6)[1]]:
            raise ValueError(
                f"phi_1 does not take the contexts onto a box: nothing goes to {show(stray)}. Let "
                "phi take phi_1(y) as its context, and return the targets alone"
            )
        self.low, self.high, self._first = image.low, image.high, first

    def _keep_orientation(self, x: Floats) -> None:
        """Mirror the noise where phi does. Its law stays the same, and no flow could mirror it."""
        steps = 1e-3 * np.eye(x.shape[1])[self._given :]
        slopes = np.stack([self(x + step) - self(x - step) for step in steps], axis=2)
        slopes = slopes[:, self._given :]
        if np.median(np.linalg.slogdet(slopes).sign) < 0:
            self._signs[np.median(np.einsum("nkk->nk", slopes), axis=0).argmin()] = -1
