"""`construct`: from a map to a control, by the method asked for or by the best one."""

from typing import Any

from numpy.typing import ArrayLike

from switchflow.constructions import geometric, ridge
from switchflow.constructions.maurey import RelaxedControl
from switchflow.constructions.problem import (
    Built,
    Problem,
    ToleranceNotReached,
    check_request,
    search,
)
from switchflow.constructions.stages import NoPath
from switchflow.maps.domain import Domain, Function
from switchflow.maps.path import TimeDependent

METHODS = ("auto", "geometric", "maurey", "ridge")


def construct(
    phi: Function,
    domain: ArrayLike | Domain,
    method: str = "auto",
    pieces: int | None = None,
    tol: float | None = None,
    density: Any = None,
    p: float = 2,
    seed: int = 0,
    *,
    log_density: Function | None = None,
    jacobian: Function | None = None,
    inverse: Function | None = None,
    path: TimeDependent | None = None,
    velocity: TimeDependent | None = None,
    low_discrepancy: bool = False,
) -> Built:
    """Build a control whose flow is close to the map `phi`, and measure how close.

    Args:
        phi: A diffeomorphism, from (n, d) points to (n, d) points. It is called only in `domain`.
        domain: A (low, high) per axis, or a list of such boxes.
        method: "geometric" (Theorem 1.1) takes any diffeomorphism, and its error falls like
            N^(-1/d). "maurey" (Theorem 1.2) samples neurons at random, like N^(-1/2) in any
            dimension. "ridge" fits smooth layers and cuts them, like 1/N until the fit stalls.
            "auto" tries "ridge" and "geometric" and keeps the better.
        pieces: The most pieces to use. Without `tol` all may be spent; the default is then 10,000.
        tol: Use the fewest pieces found that bring both the L^p and the TV error below this.
        density: The law of x, restricted to `domain`. None is uniform. Either a law that can be
            drawn from (a list or a dict of SciPy laws, or one joint law of SciPy or PyTorch), or a
            function from (n, d) points to n values, which need not be normalised.
        p: The exponent of the L^p error.
        seed: Fixes the control and the points on which it is measured.
        log_density: In place of `density`: the logarithm of such a function.
        jacobian: From (n, d) points to d phi_i / d x_j as (n, d, d), in place of differences.
        inverse: From images back to points, in place of Newton's method. Beyond the image it may
            return NaN.
        path: For "maurey": maps `path(t, x)` from the identity at t = 0 to `phi` at t = 1. The
            default is the straight path, one block of coordinates at a time.
        velocity: For "maurey", in place of `path`: a field `velocity(t, y)` whose flow is `phi`.
        low_discrepancy: For "maurey": draw along the golden-ratio sequence, not independently.

    Returns:
        The `control`, the `method` that made it, and its `error`, measured on new points.

    Raises:
        ToleranceNotReached: A `ValueError` whose `best` is the closest control found.
        ValueError: `phi` is not finite, is flat or folds, or the method cannot apply to it.
    """
    check_method(method, path, velocity, low_discrepancy)
    check_request(pieces, tol)
    problem = Problem(
        phi, domain, density, p, seed, log_density=log_density, jacobian=jacobian, inverse=inverse
    )
    return build(problem, method, pieces, tol, path, velocity, low_discrepancy)


def build(
    problem: Problem,
    method: str,
    pieces: int | None,
    tol: float | None,
    path: TimeDependent | None = None,
    velocity: TimeDependent | None = None,
    low_discrepancy: bool = False,
) -> Built:
    """`construct`, for a problem and a request that have been checked."""
    if method == "maurey":
        family = RelaxedControl(problem, path, velocity).family(low_discrepancy)
        return search(problem, family, pieces, tol)
    return {"auto": _auto, "geometric": geometric.build, "ridge": _ridge}[method](
        problem, pieces, tol
    )


def check_method(
    method: str, path: TimeDependent | None, velocity: TimeDependent | None, low_discrepancy: bool
) -> None:
    """Refuse an unknown method, and options that it does not take."""
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    if method != "maurey" and (path is not None or velocity is not None or low_discrepancy):
        raise ValueError(f"path, velocity and low_discrepancy need method='maurey', not {method!r}")
    if path is not None and velocity is not None:
        raise ValueError("pass a path or a velocity, not both")
    if not all(given is None or callable(given) for given in (path, velocity)):
        raise TypeError("path and velocity must be functions of a time and (n, d) points")


def _ridge(problem: Problem, pieces: int | None, tol: float | None, explain: bool = True) -> Built:
    return search(problem, ridge.family(problem), pieces, tol, explain)


def _auto(problem: Problem, pieces: int | None, tol: float | None) -> Built:
    """Ridge layers, then the geometric construction with a chance to beat them.

    Maurey's sampler is left out: it needs a path, and has never come near ridge layers.
    """
    found: list[Built] = []
    misses: list[ToleranceNotReached] = []
    refusals: list[ValueError] = []
    for builder in (_ridge, geometric.build):
        limit = len(found[0].control) - 1 if found and tol is not None else pieces
        if limit is not None and limit < 1:
            break
        try:
            found.append(builder(problem, limit, tol, explain=not found))
        except ToleranceNotReached as miss:
            misses.append(miss)
        except NoPath:
            continue
        except ValueError as refusal:
            # Such as a budget below the least that this method can use.
            refusals.append(refusal)
    if found:
        return found[-1] if tol is not None else min(found, key=lambda built: built.error.bound)
    raise min(misses, key=lambda miss: miss.best.error.bound) if misses else refusals[0]
