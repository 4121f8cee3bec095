"""The structure of the user's map, and the checks that it is a diffeomorphism."""

from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import shortest_path

from switchflow.arrays import Floats, Integers, Mask
from switchflow.maps.domain import Domain, show
from switchflow.maps.smooth import FLAT, PROBES, SmoothMap


class TargetMap(SmoothMap):
    """A map that knows its blocks, and can refuse folds and flat places.

    If `phi` has a method `log_det(x)`, it replaces the determinant of the Jacobian.
    """

    def log_det(self, x: Floats) -> Floats:
        """log |det| of the Jacobian at each point. A fold among the points is an error."""
        if hasattr(self.phi, "log_det"):
            return np.asarray(self.phi.log_det(x), dtype=np.float64).reshape(len(x))
        log_dets = []
        for batch in self._batches(x):
            jacobian = self.jacobian(batch)
            signs, log_det = np.linalg.slogdet(jacobian)
            turned = signs == -self.orientation
            self._refuse_folds(batch[turned], jacobian[turned])
            log_dets.append(log_det)
        return np.concatenate(log_dets)

    @cached_property
    def orientation(self) -> int:
        """+1 where phi keeps orientation, -1 where it reverses it."""
        return 1 if np.linalg.slogdet(self._probe_jacobian).sign.sum() >= 0 else -1

    @cached_property
    def dependence(self) -> Mask:
        """(d, d): whether output i changed with input j, when that input alone was drawn anew."""
        x, y = self.probes[:PROBES], self.images[:PROBES]
        depends = np.empty((self.dim, self.dim), bool)
        fresh = np.random.default_rng(0).permutation(x)
        for axis in range(self.dim):
            moved = np.where(np.arange(self.dim) == axis, fresh, x)
            inside = self.domain.contains(moved)
            change = abs(self(moved[inside]) - y[inside]).max(axis=0, initial=0)
            depends[:, axis] = change > 16 * self.noise * self.widths
        return depends

    @cached_property
    def fixed(self) -> Mask:
        """(d,): the coordinates that phi leaves as they are."""
        return abs(self.images - self.probes).max(axis=0) <= 16 * self.noise * self.widths

    @cached_property
    def blocks(self) -> list[Integers]:
        """The sets of moving axes that depend on each other, each before those that it depends on.

        Moved in this order, every block sees its parents where they started.
        """
        return self.blocks_of(self.dependence)

    def blocks_of(self, dependence: Mask) -> list[Integers]:
        """The blocks, were outputs to depend on inputs in this way."""
        ancestors = np.isfinite(shortest_path(dependence.astype(float)))
        members = np.unique(ancestors & ancestors.T, axis=0)
        ordered = sorted(members, key=lambda own: -ancestors[own.argmax()].sum())
        return [np.flatnonzero(own) for own in ordered if not self.fixed[own].all()]

    def parents(self, own: Integers) -> Integers:
        """The other axes on which the outputs `own` depend."""
        return np.setdiff1d(np.flatnonzero(self.dependence[own].any(axis=0)), own)

    def block(self, own: Integers) -> tuple[Integers, "TargetMap"]:
        """The axes `own` and then their context, and the map on those that moves `own` alone."""
        domain, moving = self.domain, len(own)
        # Which box of a union a point is in depends on every axis.
        context = self.parents(own) if domain.is_box else np.setdiff1d(np.arange(domain.dim), own)
        axes = np.concatenate([own, context])
        if moving == domain.dim:
            return axes, self

        def whole(x: Floats) -> Floats:
            points = np.tile(self.probes[0], (len(x), 1))
            points[:, axes] = x
            return points

        def phi(x: Floats) -> Floats:
            return np.hstack([self(whole(x))[:, own], x[:, moving:]])

        def jacobian(x: Floats) -> Floats:
            slopes = self.jacobian(whole(x))[:, axes][:, :, axes]
            slopes[:, moving:] = np.eye(len(axes))[moving:]
            return slopes

        def inverse(y: Floats) -> Floats:
            return self.inverse(whole(y))[0][:, axes]

        # The whole map's inverse is the block's only if nothing else moves.
        invertible = self.given_inverse is not None and np.delete(self.fixed, own).all()
        given = None if self.given_jacobian is None else jacobian, inverse if invertible else None
        return axes, TargetMap(phi, Domain(domain.boxes[:, axes]), *given)

    @cached_property
    def rises(self) -> Mask:
        """(d,): the outputs that increase with their own input."""
        diagonal = np.einsum("nkk->nk", self._scaled(self._probe_jacobian))
        return (diagonal.min(axis=0) > -self._slope_noise) & (diagonal.max(axis=0) > 0)

    @property
    def is_triangular(self) -> bool:
        """Whether, in some order of the axes, output k rises with input k and ignores the later."""
        return all(len(own) == 1 and self.rises[own[0]] for own in self.blocks)

    def require_injective(self) -> None:
        """Raise a `ValueError` that names a point where phi folds or covers its image twice."""
        self._refuse_folds(self.probes, self._probe_jacobian)
        if self.given_inverse is None and not (self.is_triangular and self.domain.is_box):
            self._refuse_overlaps()

    def require_diffeomorphism(self) -> None:
        """The same, and also for a point inside the domain where the Jacobian is singular."""
        self._refuse_folds(self.probes, self._probe_jacobian)
        self._refuse_flats()
        self.require_injective()

    @cached_property
    def _probe_jacobian(self) -> Floats:
        return self.jacobian(self.probes)

    def _weakest(self, jacobian: Floats) -> tuple[Floats, Floats]:
        """The least singular values, and the components that their directions lie closest to."""
        directions, values, _ = np.linalg.svd(self._scaled(jacobian))
        return values[:, -1], abs(directions[:, :, -1]).argmax(axis=1)

    def _refuse_folds(self, x: Floats, jacobian: Floats) -> None:
        turned = np.linalg.slogdet(jacobian).sign == -self.orientation
        slopes = self._weakest(jacobian[turned])[0]
        if self.given_jacobian is None and (slopes > self._slope_noise).any():
            # Across a kink or a sharp bend, differences can turn where the map does not.
            doubt = jacobian[turned] - self._differences(x[turned], self.step / 4)
            slopes *= slopes > 4 * np.linalg.norm(self._scaled(doubt), axis=(1, 2))
        if not (slopes > self._slope_noise).any():
            return
        bad = np.flatnonzero(turned)[slopes.argmax()]
        good = np.flatnonzero(np.linalg.slogdet(self._probe_jacobian).sign == self.orientation)
        distances = np.linalg.norm((self.probes[good] - x[bad]) / self.domain.widths, axis=1)
        near = good[distances.argmin()]
        rows = self._scaled(np.array([jacobian[bad], self._probe_jacobian[near]]))
        rows /= np.linalg.norm(rows, axis=2, keepdims=True)
        raise ValueError(
            f"phi folds: component {(rows[0] * rows[1]).sum(axis=1).argmin()} turns back at "
            f"x = {show(x[bad])}, where the Jacobian's determinant has the opposite sign to that "
            f"at x = {show(self.probes[near])}"
        )

    def _refuse_flats(self) -> None:
        """Close in on the least slope, which between the probes may be zero or fold."""
        x, jacobian, margin = self.probes, self._probe_jacobian, 1e-3 * self.domain.widths
        around = np.random.default_rng(0).uniform(-1, 1, (32, self.dim)) * self.domain.widths
        around[0] = 0
        for radius in np.geomspace(0.03, 1e-6, 10):
            inner = self.domain.contains(x - margin) & self.domain.contains(x + margin)
            if not inner.any():
                return
            slopes, components = self._weakest(jacobian[inner])
            least = x[inner][slopes.argmin()]
            if slopes.min() < FLAT:
                raise ValueError(
                    f"phi is flat: component {components[slopes.argmin()]} has no slope of its own "
                    f"at x = {show(least)}, so phi has no smooth inverse there"
                )
            if slopes.min() > 0.01:
                return
            x = self.domain.nearest(least + radius * around)
            jacobian = self.jacobian(x)
            self._refuse_folds(x, jacobian)

    def _refuse_overlaps(self) -> None:
        """Solve for each image from the farthest probe that lands near it."""
        x, y = self.probes[:256], self.images[:256]
        near = self.probes[self._image_tree.query(y / self.widths, k=8)[1]]
        farthest = np.linalg.norm((near - x[:, None]) / self.domain.widths, axis=2).argmax(axis=1)
        other, solved = self.inverse(y, near[np.arange(len(x)), farthest])
        apart = solved & (abs((other - x) / self.domain.widths).max(axis=1) > 0.01)
        # Where phi is nearly flat, the whole way between two such points has one image.
        midway = self(self.domain.nearest((x + other)[apart] / 2))
        distinct = abs((midway - y[apart]) / self.widths).max(axis=1) > self._slope_noise
        for row in np.flatnonzero(apart)[distinct]:
            raise ValueError(
                f"phi folds over itself: x = {show(x[row])} and x = {show(other[row])} both go to "
                f"{show(y[row])}"
            )
