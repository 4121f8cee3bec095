"""`convergence`: one method's errors over a list of sizes, beside the rate of its theory."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from switchflow.arrays import Floats, Integers, whole_number
from switchflow.constructions import geometric, ridge
from switchflow.constructions.choice import check_method
from switchflow.constructions.maurey import RelaxedControl
from switchflow.constructions.problem import Built, Problem, search
from switchflow.maps.domain import Domain, Function
from switchflow.maps.path import TimeDependent


@dataclass(frozen=True, eq=False)
class Convergence:
    """Controls of several sizes for one map. Printed, it is a Markdown table.

    Attributes:
        results: What `construct` would return, for each size in rising order.
        predicted_slope: That of the log errors against the log of the pieces, in theory.
        field: For "maurey", the fitted field behind all the controls. It has `barron_norm()`,
            `spectral_norm(s)` and `error_bounds(pieces)`.
    """

    results: tuple[Built, ...]
    predicted_slope: float
    field: RelaxedControl | None = None

    @property
    def pieces(self) -> Integers:
        """The length of each control."""
        return np.array([len(built.control) for built in self.results])

    def errors(self, name: str) -> Floats:
        """One field of `Errors`, such as "lp", "tv_stderr" or "sup", for each control."""
        return np.array([getattr(built.error, name) for built in self.results])

    def slope(self, name: str) -> float:
        """The least-squares slope of that error's log against the log of the pieces, or NaN."""
        errors = self.errors(name)
        used = (errors > 0) & np.isfinite(errors) & (self.pieces > 0)
        if len(set(self.pieces[used])) < 2:
            return np.nan
        return float(np.polyfit(np.log(self.pieces[used]), np.log(errors[used]), 1)[0])

    def __str__(self) -> str:
        p, names = f"L{self.results[0].error.p:g}", ("lp", "tv", "lp_domain", "sup")
        rows = [["Pieces", "Switches", p, "TV", f"{p}(domain)", "Sup"], ["---:"] * 6]
        for built in self.results:
            error = built.error
            sizes = [f"{len(built.control):,}", f"{built.control.switches:,}"]
            means = [
                f"{getattr(error, name):.3g} ± {getattr(error, f'{name}_stderr'):.1g}"
                for name in names[:3]
            ]
            rows.append([*sizes, *means, f"{error.sup:.3g}"])
        rows.append(["Slope", "", *(f"{self.slope(name):.2f}" for name in names)])
        rows.append(["Theory", "", *[f"{self.predicted_slope:.2f}"] * 2, "", ""])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(f"| {' | '.join(map(str.rjust, row, widths))} |" for row in rows)


def convergence(
    phi: Function,
    domain: ArrayLike | Domain,
    method: str,
    pieces: Iterable[int],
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
) -> Convergence:
    """Build and measure a control for each budget in `pieces`, from one fit of the map.

    The other arguments are those of `construct`, but `method` cannot be "auto". `plot.convergence`
    draws the result.
    """
    check_method(method, path, velocity, low_discrepancy)
    if method == "auto":
        raise ValueError("a rate belongs to one method: choose geometric, maurey or ridge")
    if not isinstance(pieces, Iterable) or not (budgets := list(pieces)):
        raise ValueError(f"pieces must be a list of budgets, such as [100, 1000], not {pieces!r}")
    budgets = sorted({whole_number(budget, "pieces", least=1) for budget in budgets})
    problem = Problem(
        phi, domain, density, p, seed, log_density=log_density, jacobian=jacobian, inverse=inverse
    )
    field = RelaxedControl(problem, path, velocity, budgets[-1]) if method == "maurey" else None
    if field is not None:
        family = field.family(low_discrepancy)
    else:
        family = ridge.family(problem) if method == "ridge" else geometric.family(problem, False)
    results = tuple(search(problem, family, budget, None) for budget in budgets)
    return Convergence(results, -family.rate, field)
