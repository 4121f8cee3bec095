"""`construct`: from a map to a control, by the method asked for or the best one."""

from importlib import import_module

from numpy.typing import ArrayLike

from switchflow.constructions.problem import Built, Problem, check_request
from switchflow.maps.domain import Domain, Function

METHODS = ("auto", "geometric", "maurey", "ridge")


def construct(
    phi: Function,
    domain: ArrayLike | Domain,
    method: str = "auto",
    pieces: int | None = None,
    tol: float | None = None,
    density: Function | None = None,
    p: float = 2,
    seed: int = 0,
) -> Built:
    """Build a control whose flow is close to the map `phi`, and measure how close."""
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    check_request(pieces, tol)
    problem = Problem(phi, domain, density, p, seed)
    room = import_module(f"switchflow.constructions.{'geometric' if method == 'auto' else method}")
    return room.build(problem, pieces, tol)
