"""The user's map, checked, with the derivatives and the inverse that constructions need."""

from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import shortest_path
from scipy.spatial import KDTree

from switchflow.arrays import Floats, Integers, Mask
from switchflow.maps.domain import Domain, Function, show

_PROBES = 1024
# Against the sizes of the domain and its image, a smaller slope is lost in rounding.
_FLAT = 1e-9
_JACOBIAN_ENTRIES = 2**21


class TargetMap:
    """A map `phi` of (n, d) points to (n, d) points, which is only ever called inside `domain`.

    Making one checks shapes and values. `require_injective` and `require_diffeomorphism` look for
    folds and flat places. If `phi` has a method `log_det(x)`, it replaces finite differences.

    Args:
        jacobian: Takes (n, d) points to d phi_i / d x_j, as (n, d, d), in place of differences.
        inverse: Takes (n, d) images back, in place of Newton's method. Beyond the image it may
            return anything that is not in the domain, such as NaN.

    Attributes:
        probes, images: The points of the domain that the checks use, and where they go.
        widths: The sides of the bounding box of `images`.
    """

    def __init__(
        self,
        phi: Function,
        domain: Domain,
        jacobian: Function | None = None,
        inverse: Function | None = None,
    ) -> None:
        for name, given in ("phi", phi), ("jacobian", jacobian), ("inverse", inverse):
            if not callable(given) and (given is not None or name == "phi"):
                raise TypeError(f"{name} must be a function of (n, d) points, not {given!r}")
        self.given_jacobian, self.given_inverse = jacobian, inverse
        self.phi, self.domain, self.dim = phi, domain, domain.dim
        self._epsilon = float(np.finfo(np.float64).eps)
        self.probes = np.vstack([domain.points(_PROBES), domain.landmarks()])
        self.images = self(self.probes)
        self.widths: Floats = np.ptp(self.images, axis=0)
        for component in np.flatnonzero(self.widths == 0):
            raise ValueError(
                f"phi is flat: component {component} is {self.images[0, component]:.6g} at "
                f"x = {show(self.probes[0])} and at every other point tried"
            )
        if jacobian is not None:
            self._check_jacobian()
        if inverse is not None:
            self._check_inverse()

    def __call__(self, x: Floats) -> Floats:
        if len(x) == 0:
            return np.empty_like(x)
        with np.errstate(all="ignore"):
            y = np.asarray(self.phi(x.copy()))
        if self.dim == 1 and y.shape == (len(x),):
            y = y[:, None]
        if y.shape != x.shape or y.dtype.kind not in "fiu":
            raise ValueError(
                f"phi must return real numbers of shape {x.shape}, one row per point, but for the "
                f"points from x = {show(x[0])} on it returned {y.dtype} of shape {y.shape}"
            )
        if y.dtype.kind == "f":
            self._epsilon = max(self._epsilon, float(np.finfo(y.dtype).eps))
        if not np.isfinite(y).all():
            row, component = np.argwhere(~np.isfinite(y))[0]
            raise ValueError(
                f"component {component} of phi is {y[row, component]} at x = {show(x[row])}"
            )
        return y.astype(np.float64)

    @cached_property
    def noise(self) -> float:
        """The rounding error of phi, as a share of the widths of the domain or its image."""
        inputs = abs(self.probes).max(axis=0) / self.domain.widths
        outputs = abs(self.images).max(axis=0) / self.widths
        least = self._epsilon * max(1.0, inputs.max(), outputs.max())
        # A network may work in float32 and still return float64, and its errors add up.
        return measured if (measured := self._roughness()) > 4 * least else least

    def _roughness(self) -> float:
        """About three standard deviations of rounding, from sixth differences over tiny steps."""
        rng, steps = np.random.default_rng(0), np.arange(7)[:, None, None]
        x = self.probes[:256] + steps * rng.normal(0, 1e-6, (256, self.dim)) * self.domain.widths
        x = x[:, self.domain.contains(x[-1])]
        y = self(self.domain.nearest(x.reshape(-1, self.dim))).reshape(x.shape)
        # The sixth difference of independent errors has 924 times their variance.
        errors = abs(np.diff(y, 6, axis=0)[0]) / np.sqrt(924) / self.widths
        return 2 * float(np.quantile(errors, 0.9, axis=0).max()) if len(errors) else 0.0

    def jacobian(self, x: Floats) -> Floats:
        """d phi_i / d x_j as (n, d, d)."""
        if self.given_jacobian is None or len(x) == 0:
            return self._differences(x, self._step)
        slopes = _shaped(self.given_jacobian, "jacobian", x, (len(x), self.dim, self.dim))
        for row in np.argwhere(~np.isfinite(slopes))[:1, 0]:
            raise ValueError(f"jacobian is not finite at x = {show(x[row])}")
        return slopes

    def _differences(self, x: Floats, share: float) -> Floats:
        """The Jacobian by central differences, one-sided at the boundary."""
        sides = (self.domain.boxes[..., 1] - self.domain.boxes[..., 0]).min(axis=0)
        steps = np.minimum(share * self.domain.widths, sides / 2)
        columns = np.empty((self.dim, len(x), self.dim))
        for axis, step in enumerate(steps):
            below, above = self._stepped(x, axis, -step), self._stepped(x, axis, step)
            width = (above[:, axis] - below[:, axis])[:, None]
            np.divide(self(above) - self(below), width, out=columns[axis])
        return columns.transpose(1, 2, 0)

    @cached_property
    def _step(self) -> float:
        """The step of differences, as a share of the widths.

        The cube root of the noise suits a map that is as smooth as its domain is wide. In float32
        that is too long for a network, so the step is the one where halving it changes least.
        """
        steps = self.noise ** (1 / 3) / 2.0 ** np.arange(10)
        if steps[0] < 1e-4:
            return float(steps[0])
        slopes = np.array([self._differences(self.probes[:512], step) for step in steps])
        log_dets = np.linalg.slogdet(slopes).logabsdet
        with np.errstate(invalid="ignore"):
            changes = np.fmin(abs(np.diff(log_dets, axis=0)), 1).mean(axis=1)
        return float(steps[changes.argmin()])

    def _stepped(self, x: Floats, axis: int, step: float) -> Floats:
        """The points moved along an axis, except those that would leave the domain."""
        moved, column, domain = x.copy(), x[:, axis] + step, self.domain
        moved[:, axis] = column
        inside = (column >= domain.low[axis]) & (column <= domain.high[axis])
        if len(domain.boxes) > 1:
            inside = domain.contains(moved)
        moved[~inside, axis] = x[~inside, axis]
        return moved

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

    def inverse(
        self, y: Floats, start: Floats | None = None, tolerance: float = 1e-10
    ) -> tuple[Floats, Mask]:
        """Solve phi(x) = y in the domain by damped Newton steps: x, and which rows were solved.

        The default `start` is the probe whose image is nearest. `tolerance` is a share of `widths`.
        """
        if self.given_inverse is not None and len(y):
            x = _shaped(self.given_inverse, "inverse", y, y.shape)
            x = np.where(np.isfinite(x), x, self.probes[0] if start is None else start)
            x = self.domain.nearest(x)
            gaps = np.linalg.norm((self(x) - y) / self.widths, axis=1)
            return x, gaps <= max(tolerance, self._slope_noise**2)
        if start is None:
            start = self.probes[self._image_tree.query(y / self.widths)[1]]
        tolerance = max(tolerance, 100 * self.noise)
        batches = zip(self._batches(y), self._batches(start), strict=True)
        found, solved = zip(*(self._newton(*batch, tolerance) for batch in batches), strict=True)
        return np.concatenate(found), np.concatenate(solved)

    def _batches(self, x: Floats) -> list[Floats]:
        """The points in parts whose Jacobians take little memory."""
        return np.array_split(x, 1 + len(x) * self.dim**2 // _JACOBIAN_ENTRIES)

    def _newton(self, y: Floats, start: Floats, tolerance: float) -> tuple[Floats, Mask]:
        x = start.copy()
        residual = (y - self(x)) / self.widths
        reach, active = np.ones(len(x)), np.arange(len(x))
        for _ in range(60):
            size = np.linalg.norm(residual[active], axis=1)
            going = (size > tolerance) & (reach[active] > 1e-3)
            active, size = active[going], size[going]
            if len(active) == 0:
                break
            slope = self._scaled(self.jacobian(x[active])) + _FLAT**2 * np.eye(self.dim)
            step = np.linalg.solve(slope, residual[active, :, None])[..., 0] * self.domain.widths
            trial = self.domain.nearest(x[active] + reach[active, None] * step)
            left = (y[active] - self(trial)) / self.widths
            better = np.linalg.norm(left, axis=1) < (1 - reach[active] / 10) * size
            x[active[better]], residual[active[better]] = trial[better], left[better]
            reach[active] = np.where(better, np.minimum(2 * reach[active], 1), reach[active] / 4)
        return x, np.linalg.norm(residual, axis=1) <= tolerance

    @cached_property
    def orientation(self) -> int:
        """+1 where phi keeps orientation, -1 where it reverses it."""
        return 1 if np.linalg.slogdet(self._probe_jacobian).sign.sum() >= 0 else -1

    @cached_property
    def dependence(self) -> Mask:
        """(d, d): whether output i changed with input j, when that input alone was drawn anew."""
        x, y = self.probes[:_PROBES], self.images[:_PROBES]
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

    def _check_jacobian(self) -> None:
        x = self.probes[:64]
        given, found = self.jacobian(x), self._differences(x, self._step)
        gaps = np.linalg.norm(self._scaled(given - found), axis=(1, 2))
        gaps /= np.linalg.norm(self._scaled(found), axis=(1, 2)) + self._slope_noise
        # The median, because differences are themselves wrong at a kink.
        if np.median(gaps) > max(1e-3, self._slope_noise):
            row = gaps.argsort()[len(x) // 2]
            i, j = divmod(int(abs(self._scaled(given - found)[row]).argmax()), self.dim)
            raise ValueError(
                f"jacobian does not match phi: at x = {show(x[row])}, entry [{i}, {j}] is "
                f"{given[row, i, j]:.6g}, but d phi_{i} / d x_{j} is {found[row, i, j]:.6g}"
            )

    def _check_inverse(self) -> None:
        assert self.given_inverse is not None
        x, y = self.probes[:_PROBES], self.images[:_PROBES]
        back = _shaped(self.given_inverse, "inverse", y, y.shape)
        gaps = np.nan_to_num(abs(back - x) / self.domain.widths, nan=np.inf).max(axis=1)
        if gaps.max() > max(1e-3, self._slope_noise):
            row = gaps.argmax()
            raise ValueError(
                f"inverse does not undo phi: x = {show(x[row])} goes to {show(y[row])}, which "
                f"comes back as {show(back[row])}"
            )

    @cached_property
    def _probe_jacobian(self) -> Floats:
        return self.jacobian(self.probes)

    @cached_property
    def _image_tree(self) -> KDTree:
        return KDTree(self.images / self.widths)

    @property
    def _slope_noise(self) -> float:
        """The error of a one-sided difference."""
        return 10 * self.noise ** (1 / 3)

    def _scaled(self, jacobian: Floats) -> Floats:
        return jacobian * self.domain.widths / self.widths[:, None]

    def _weakest(self, jacobian: Floats) -> tuple[Floats, Floats]:
        """The least singular values, and the components that their directions lie closest to."""
        directions, values, _ = np.linalg.svd(self._scaled(jacobian))
        return values[:, -1], abs(directions[:, :, -1]).argmax(axis=1)

    def _refuse_folds(self, x: Floats, jacobian: Floats) -> None:
        turned = np.linalg.slogdet(jacobian).sign == -self.orientation
        slopes = self._weakest(jacobian[turned])[0]
        if self.given_jacobian is None and (slopes > self._slope_noise).any():
            # Across a kink or a sharp bend, differences can turn where the map does not.
            doubt = jacobian[turned] - self._differences(x[turned], self._step / 4)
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
            if slopes.min() < _FLAT:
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


def _shaped(function: Function, name: str, x: Floats, shape: tuple[int, ...]) -> Floats:
    with np.errstate(all="ignore"):
        values = np.asarray(function(x.copy()), dtype=np.float64)
    if values.shape != shape and not (x.shape[1] == 1 and values.size == len(x)):
        raise ValueError(
            f"{name} must return shape {shape} for points of shape {x.shape}, not {values.shape}"
        )
    return values.reshape(shape)
