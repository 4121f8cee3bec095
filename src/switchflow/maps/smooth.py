"""The user's map, with the derivatives and the inverse that constructions need."""

from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from switchflow.arrays import Floats, Mask
from switchflow.maps.domain import Domain, Function, show

PROBES = 1024
# Against the sizes of the domain and its image, a smaller slope is lost in rounding.
FLAT = 1e-9
_JACOBIAN_ENTRIES = 2**21


class SmoothMap:
    """A map `phi` of (n, d) points to (n, d) points, which is only ever called inside `domain`.

    Making one checks shapes and values.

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
        self.probes = np.vstack([domain.points(PROBES), domain.landmarks()])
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
            return self._differences(x, self.step)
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
    def step(self) -> float:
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
            slope = self._scaled(self.jacobian(x[active])) + FLAT**2 * np.eye(self.dim)
            step = np.linalg.solve(slope, residual[active, :, None])[..., 0] * self.domain.widths
            trial = self.domain.nearest(x[active] + reach[active, None] * step)
            left = (y[active] - self(trial)) / self.widths
            better = np.linalg.norm(left, axis=1) < (1 - reach[active] / 10) * size
            x[active[better]], residual[active[better]] = trial[better], left[better]
            reach[active] = np.where(better, np.minimum(2 * reach[active], 1), reach[active] / 4)
        return x, np.linalg.norm(residual, axis=1) <= tolerance

    def _check_jacobian(self) -> None:
        x = self.probes[:64]
        given, found = self.jacobian(x), self._differences(x, self.step)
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
        x, y = self.probes[:PROBES], self.images[:PROBES]
        back = _shaped(self.given_inverse, "inverse", y, y.shape)
        gaps = np.nan_to_num(abs(back - x) / self.domain.widths, nan=np.inf).max(axis=1)
        if gaps.max() > max(1e-3, self._slope_noise):
            row = gaps.argmax()
            raise ValueError(
                f"inverse does not undo phi: x = {show(x[row])} goes to {show(y[row])}, which "
                f"comes back as {show(back[row])}"
            )

    @cached_property
    def _image_tree(self) -> KDTree:
        return KDTree(self.images / self.widths)

    @property
    def _slope_noise(self) -> float:
        """The error of a one-sided difference."""
        return 10 * self.noise ** (1 / 3)

    def _scaled(self, jacobian: Floats) -> Floats:
        return jacobian * self.domain.widths / self.widths[:, None]


def _shaped(function: Function, name: str, x: Floats, shape: tuple[int, ...]) -> Floats:
    with np.errstate(all="ignore"):
        values = np.asarray(function(x.copy()), dtype=np.float64)
    if values.shape != shape and not (x.shape[1] == 1 and values.size == len(x)):
        raise ValueError(
            f"{name} must return shape {shape} for points of shape {x.shape}, not {values.shape}"
        )
    return values.reshape(shape)
