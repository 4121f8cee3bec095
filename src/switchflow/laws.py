"""Laws of SciPy and PyTorch behind one interface, for priors and base densities.

Neither library is imported here: whoever hands in a law has imported its library already.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from switchflow.arrays import Floats

Seed = int | np.random.Generator | None

_FORMS = "a list or a dict of SciPy laws, or one joint law of SciPy or PyTorch"
# Beyond this, a normal tail's probability underflows float64.
_FARTHEST = 37.5


class Law(ABC):
    """A law with a density on R^d, that can be drawn from. `as_law` makes one.

    Attributes:
        low, high: The bounds of the support, each (d,). They may be infinite.
        names: The coordinates' names, if the law came as a dict.
    """

    def __init__(self, low: ArrayLike, high: ArrayLike, names: Sequence[str] | None = None) -> None:
        self.low: Floats = np.array(low, dtype=np.float64)
        self.high: Floats = np.array(high, dtype=np.float64)
        self.dim = len(self.low)
        self.names = None if names is None else tuple(names)

    @abstractmethod
    def sample(self, n: int, rng: Seed = None) -> Floats:
        """`n` independent draws, as (n, d)."""

    def log_prob(self, x: ArrayLike) -> Floats:
        """The log-density at (n, d) points: -inf outside the support."""
        x = self._rows(x)
        inside = ((x >= self.low) & (x <= self.high) & np.isfinite(x)).all(axis=1)
        values = np.where(np.isnan(x).any(axis=1), np.nan, -np.inf)
        if inside.any():
            with np.errstate(divide="ignore", over="ignore"):
                values[inside] = np.reshape(self._log_prob(x[inside]), -1)
        return values

    @abstractmethod
    def _log_prob(self, x: Floats) -> Floats: ...

    def _rows(self, x: ArrayLike) -> Floats:
        x = np.asarray(x, dtype=np.float64)
        if x.ndim != 2 or x.shape[1] != self.dim:
            raise ValueError(f"points must have shape (n, {self.dim}), not {x.shape}")
        return x


class TransformedNormal(Law):
    """A law that is the image of a standard normal under a known triangular map."""

    @abstractmethod
    def to_normal(self, x: ArrayLike) -> Floats:
        """The (n, d) points z, standard normal if `x` follows the law.

        log |det dz/dx| is `log_prob(x)` less the standard normal's log-density at z.
        """

    @abstractmethod
    def from_normal(self, z: ArrayLike) -> Floats:
        """The inverse of `to_normal`."""

    def sample(self, n: int, rng: Seed = None) -> Floats:
        return self.from_normal(np.random.default_rng(rng).standard_normal((n, self.dim)))


class Independent(TransformedNormal):
    """A product of SciPy's univariate laws. One with k sets of parameters gives k coordinates.

    Each tail is mapped through its own probability, so z = 8 is as accurate as z = -8.
    """

    def __init__(self, laws: Sequence[Any], names: Sequence[str] | None = None) -> None:
        self._laws = list(laws)
        supports = [np.reshape(np.broadcast_arrays(*law.support()), (2, -1)) for law in laws]
        self._splits = np.cumsum([support.shape[1] for support in supports])[:-1]
        low, high = np.hstack(supports)
        super().__init__(low, high, names)

    def to_normal(self, x: ArrayLike) -> Floats:
        from scipy.special import ndtri

        x = self._rows(x)
        below, above = self._each(x, "cdf"), self._each(x, "ccdf", "sf")
        return np.clip(np.where(below < above, ndtri(below), -ndtri(above)), -_FARTHEST, _FARTHEST)

    def from_normal(self, z: ArrayLike) -> Floats:
        from scipy.special import ndtr

        z = self._rows(z)
        tail = ndtr(-np.minimum(abs(z), _FARTHEST))
        x = np.where(z < 0, self._each(tail, "icdf", "ppf"), self._each(tail, "iccdf", "isf"))
        # Rounding must not reach a bound, where the density may be zero or infinite.
        return np.clip(x, np.nextafter(self.low, np.inf), np.nextafter(self.high, -np.inf))

    def _log_prob(self, x: Floats) -> Floats:
        return self._each(x, "logpdf").sum(axis=1)

    def _each(self, x: Floats, method: str, classic: str | None = None) -> Floats:
        """Each law's `method` on its own columns. SciPy's classic laws call it `classic`."""
        return np.hstack(
            [
                getattr(law, classic if classic and _is_classic(law) else method)(columns)
                for law, columns in zip(self._laws, np.hsplit(x, self._splits), strict=True)
            ]
        )


class _Gaussian(TransformedNormal):
    def __init__(self, mean: Floats, factor: Floats) -> None:
        super().__init__(np.full(len(mean), -np.inf), np.full(len(mean), np.inf))
        self._mean, self._factor, self._whitener = mean, factor, np.linalg.inv(factor)

    def to_normal(self, x: ArrayLike) -> Floats:
        return (self._rows(x) - self._mean) @ self._whitener.T

    def from_normal(self, z: ArrayLike) -> Floats:
        return self._mean + self._rows(z) @ self._factor.T

    def _log_prob(self, x: Floats) -> Floats:
        squares = (self.to_normal(x) ** 2).sum(axis=1)
        return -(squares + self.dim * np.log(2 * np.pi)) / 2 - np.log(np.diag(self._factor)).sum()


class _ScipyJoint(Law):
    def __init__(self, law: Any, dim: int) -> None:
        super().__init__(np.full(dim, -np.inf), np.full(dim, np.inf))
        self._law = law

    def sample(self, n: int, rng: Seed = None) -> Floats:
        draws = self._law.rvs(size=n, random_state=np.random.default_rng(rng))
        return np.asarray(draws, dtype=np.float64).reshape(n, self.dim)

    def _log_prob(self, x: Floats) -> Floats:
        return self._law.logpdf(x)


class _TorchJoint(Law):
    def __init__(self, law: Any, name: str) -> None:
        self._law, self._torch = law, sys.modules["torch"]
        self._draw = self._seeded((), 0)
        try:
            self._support = law.support
        except NotImplementedError:
            self._support = self._torch.distributions.constraints.real
        if self._support.is_discrete:
            raise ValueError(f"{name} is discrete, but must have a density")
        super().__init__(*_torch_bounds(self._support, self._draw.numel(), name))

    def sample(self, n: int, rng: Seed = None) -> Floats:
        seed = int(np.random.default_rng(rng).integers(2**63))
        return _from_torch(self._seeded((n,), seed)).reshape(n, self.dim)

    def _seeded(self, shape: tuple[int, ...], seed: int) -> Any:
        """Draws that leave the caller's own random state as it was."""
        with self._torch.random.fork_rng():
            self._torch.manual_seed(seed)
            return self._law.sample(shape)

    def _log_prob(self, x: Floats) -> Floats:
        points = self._draw.new_tensor(x).reshape(len(x), *self._draw.shape)
        inside = self._support.check(points).reshape(len(x), -1).all(dim=1)
        values = np.full(len(x), -np.inf)
        if inside.any():
            with self._torch.no_grad():
                terms = _from_torch(self._law.log_prob(points[inside]))
            values[inside.cpu().numpy()] = terms.reshape(int(inside.sum()), -1).sum(axis=1)
        return values


def is_law(value: Any) -> bool:
    """Whether `value` is meant as a law, rather than as a function or an array of numbers."""
    return isinstance(value, Law | Mapping | list | tuple) or any(
        hasattr(value, method) for method in ("rvs", "sample", "icdf")
    )


def as_law(value: Any, name: str = "prior") -> Law:
    """A list or a dict by name of SciPy laws, or one joint law of SciPy or PyTorch, as a `Law`.

    The result is a `TransformedNormal` for SciPy's univariate laws, for a multivariate normal, and
    for PyTorch's normal and uniform laws. `name` is what errors call the argument.

    >>> from scipy import stats
    >>> as_law({"rate": stats.expon(), "shift": stats.Normal()}).low
    array([  0., -inf])
    """
    if isinstance(value, Law):
        return value
    if isinstance(value, Mapping | list | tuple):
        return _product(value, name)
    if "torch" in sys.modules and isinstance(
        value, sys.modules["torch"].distributions.Distribution
    ):
        return _torch_law(value, name)
    if hasattr(value, "support") or callable(value):
        return Independent([_univariate(value, name)])
    return _scipy_law(value, name)


def _product(laws: Mapping[str, Any] | Sequence[Any], name: str) -> Independent:
    if not laws:
        raise ValueError(f"{name} is empty: it must be {_FORMS}")
    if not isinstance(laws, Mapping):
        return Independent([_univariate(law, f"{name}[{k}]") for k, law in enumerate(laws)])
    for key, law in laws.items():
        if not isinstance(key, str):
            raise TypeError(f"the names in {name} must be text, not {key!r}")
        if np.broadcast(*_univariate(law, f"{name}[{key!r}]").support()).size > 1:
            raise ValueError(f"{name}[{key!r}] has several sets of parameters, but only one name")
    return Independent(list(laws.values()), list(laws))


def _is_classic(law: Any) -> bool:
    return hasattr(law, "ppf")


def _univariate(law: Any, name: str) -> Any:
    """`law`, if it is one of SciPy's continuous univariate laws, with valid parameters."""
    kinds = {kind.__name__ for kind in type(getattr(law, "dist", law)).__mro__}
    if kinds & {"rv_discrete", "DiscreteDistribution"}:
        raise ValueError(f"{name} is discrete, but must have a density")
    if callable(law) and hasattr(law, "logpdf"):
        raise TypeError(
            f"{name} is a family of laws: call it with its parameters, as in norm(0, 1)"
        )
    if not (hasattr(law, "logpdf") and hasattr(law, "support")):
        raise TypeError(
            f"{name} must be a univariate law of SciPy, such as norm(0, 1), not {law!r}"
        )
    ends = np.broadcast_arrays(*law.support())
    if np.isnan(ends).any():
        raise ValueError(f"{name} has parameters that its family does not allow")
    if ends[0].ndim > 1:
        raise ValueError(f"{name} must be a law of vectors, but has shape {ends[0].shape}")
    return law


def _scipy_law(law: Any, name: str) -> Law:
    if hasattr(law, "logpmf"):
        raise ValueError(f"{name} is discrete, but must have a density")
    if not (hasattr(law, "rvs") and hasattr(law, "logpdf")):
        raise TypeError(f"{name} must be {_FORMS}, not {law!r}")
    # Laws on a simplex, a sphere or matrices have no density on R^d.
    draws = np.asarray(law.rvs(size=2, random_state=0)).reshape(2, -1)
    dim = draws.shape[1]
    draws = np.asarray(law.rvs(size=4 * dim + 8, random_state=0))
    if draws.ndim > 2:
        raise ValueError(f"{name} must be a law of vectors, but has shape {draws.shape[1:]}")
    draws = draws.reshape(-1, dim)
    terms = np.column_stack([draws, (draws**2).sum(axis=1)])
    terms = (terms - terms.mean(axis=0)) / abs(terms).max(axis=0).clip(1e-300)
    if np.linalg.matrix_rank(terms, tol=1e-13) <= dim:
        raise ValueError(f"{name} lies on a surface, so it has no density in {dim} dimensions")
    if hasattr(law, "cov_object"):
        return _Gaussian(law.mean, np.linalg.cholesky(law.cov))
    return _ScipyJoint(law, dim)


def _torch_law(law: Any, name: str) -> Law:
    from scipy import stats

    shape, kinds = tuple(law.batch_shape + law.event_shape), sys.modules["torch"].distributions
    if len(shape) > 1:
        raise ValueError(f"{name} must be a law of vectors, but has shape {shape}")
    # These are restated in float64, which also gives them maps to a standard normal.
    inner = law.base_dist if isinstance(law, kinds.Independent) else law
    if type(inner) is kinds.Normal:
        return Independent([stats.norm(_from_torch(inner.loc), _from_torch(inner.scale))])
    if type(inner) is kinds.Uniform:
        low, high = _from_torch(inner.low), _from_torch(inner.high)
        return Independent([stats.uniform(low, high - low)])
    if type(inner) is kinds.MultivariateNormal:
        return _Gaussian(_from_torch(inner.loc), _from_torch(inner.scale_tril))
    return _TorchJoint(law, name)


def _torch_bounds(support: Any, dim: int, name: str) -> Floats:
    """The (2, dim) bounds of one of PyTorch's constraints."""
    if hasattr(support, "base_constraint"):
        return _torch_bounds(support.base_constraint, dim, name)
    if hasattr(support, "cseq"):
        lengths = getattr(support, "lengths", [1] * dim)
        parts = zip(support.cseq, lengths, strict=True)
        return np.hstack([_torch_bounds(part, length, name) for part, length in parts])
    if support is sys.modules["torch"].distributions.constraints.simplex:
        raise ValueError(f"{name} lies on a surface, so it has no density in {dim} dimensions")
    ends = getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)
    return np.array([np.broadcast_to(_from_torch(end), dim) for end in ends])


def _from_torch(value: Any) -> Floats:
    return np.array(value.detach().cpu().double().numpy() if hasattr(value, "detach") else value)
