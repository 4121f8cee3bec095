"""The geometric construction: rates, accuracy and speed."""

import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

import switchflow as sf
from benchmarks.pages import Rows, cells
from benchmarks.raw import raw_flow
from benchmarks.store import Figures, Section, grid
from benchmarks.timing import seconds, timed
from examples.maps import bent_swirl, comp, henon, refl, ripple, tri
from switchflow.constructions.problem import Built
from switchflow.kernels.pieces import flow
from switchflow.maps.domain import Domain
from tests.independent import independent_errors
from tests.reference import reference_flow

BUDGETS = (2_000, 8_000, 32_000, 128_000, 512_000)
TIMED_POINTS = 16_384


class Case(NamedTuple):
    phi: Callable
    domain: list
    density: Callable | None = None

    def build(self, pieces: int) -> Built:
        return sf.construct(self.phi, self.domain, "geometric", pieces, density=self.density)


def aerofoil(x: np.ndarray) -> np.ndarray:
    """Joukowski's conformal map z + 4 / z."""
    z = x[:, 0] + 1j * x[:, 1]
    return np.column_stack([(z + 4 / z).real, (z + 4 / z).imag])


def shell(x: np.ndarray) -> np.ndarray:
    """Spherical coordinates: radius, longitude and latitude."""
    radius, longitude, latitude = x.T
    ring = radius * np.cos(latitude)
    return np.column_stack(
        [ring * np.cos(longitude), ring * np.sin(longitude), radius * np.sin(latitude)]
    )


def funnel(x: np.ndarray) -> np.ndarray:
    """A triangular map whose sections only drift and widen."""
    first = (x[:, 0] - 100) / 5
    return np.column_stack([np.sinh(first), np.exp(first / 2) * np.arcsinh(x[:, 1]) + first**2])


def skew(x: np.ndarray) -> np.ndarray:
    """A triangular map whose sections change their shape."""
    first = (x[:, 0] + 40) / 3
    second = np.sinh((1 + first**2 / 8) * np.arcsinh(x[:, 1] - 7) + np.sin(first) / 2)
    return np.column_stack([first + np.arctan(first), second])


SQUARE, CUBE = [(0, 1)] * 2, [(0, 1)] * 3
CASES = {
    "tri": Case(tri, SQUARE),
    "comp": Case(comp, SQUARE),
    "refl": Case(refl, SQUARE),
    "bent_swirl": Case(bent_swirl, SQUARE),
    "tri, d = 3": Case(tri, CUBE),
    "comp, d = 3": Case(comp, CUBE),
    "comp on an L": Case(comp, [[(0, 1), (0, 0.5)], [(0, 0.5), (0, 1)]]),
    "comp under ripple": Case(comp, SQUARE, ripple),
    "funnel": Case(funnel, [(95, 108), (-3, 1)]),
    "aerofoil": Case(aerofoil, [(-4, 5), (2.3, 3.5)]),
    "shell": Case(shell, [(20, 23), (-1, 2.5), (0.2, 1.1)]),
    "skew": Case(skew, [(-46, -33), (5.5, 9)]),
    "henon": Case(henon, [(-1.5, 1.5), (-0.4, 0.4)]),
}
CHECKED = {
    "comp": 22_000,
    "tri": 9_000,
    "comp under ripple": 8_000,
    "shell": 8_000,
    "henon": 2_600_000,
}
TIMED = ("comp", "tri", "comp, d = 3", "tri, d = 3")


def rates(name: str) -> Figures:
    results = [CASES[name].build(budget) for budget in BUDGETS]
    sizes = [len(built.control) for built in results]
    errors = [(built.error.lp, built.error.tv) for built in results]
    slopes = np.polyfit(np.log(sizes), np.log(errors), 1)[0]
    figures = {"l2_slope": slopes[0], "tv_slope": slopes[1]}
    for k in 0, 2, 4:
        figures |= {f"l2_{BUDGETS[k]}": errors[k][0], f"tv_{BUDGETS[k]}": errors[k][1]}
    return {"rate": -1 / Domain(CASES[name].domain).dim} | figures


def checks(name: str) -> Figures:
    case, built = CASES[name], CASES[name].build(CHECKED[name])
    run = reference_flow if CHECKED[name] < 100_000 else raw_flow
    l2, tv = independent_errors(case.phi, built.control, case.domain, case.density, 2**15, run)
    figures = {"l2": built.error.lp, "raw_l2": l2, "tv": built.error.tv, "raw_tv": tv}
    return {"pieces": len(built.control)} | figures


def peak_megabytes(work: Callable, *arguments: object) -> float:
    tracemalloc.start()
    work(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def timing(name: str) -> Figures:
    case, figures = CASES[name], {}
    control, x = case.build(100_000).control, Domain(case.domain).points(TIMED_POINTS)
    for label, pieces in ("small", 100_000), ("large", 1_000_000):
        figures[f"{label}_seconds"] = timed(case.build, pieces)[1]
        figures[f"{label}_megabytes"] = peak_megabytes(case.build, pieces)
    fused, plain = partial(control, x), partial(flow, control.program, x, False)
    figures |= {
        "fused_ns": 1e9 * seconds(fused) / len(x),
        "plain_ns": 1e9 * seconds(plain) / len(x),
    }
    return figures | {"apart": abs(fused() - plain()[0]).max()}


SECTIONS = {
    "rates": Section(rates, grid(name=CASES), timed=False),
    "checks": Section(checks, grid(name=CHECKED), timed=False),
    "timing": Section(timing, grid(name=TIMED)),
}


def rates_table(rates: pd.DataFrame) -> Rows:
    columns = {"Map": "{name}", "-1/d": "{rate:.2f}"}
    columns |= {"L2 slope": "{l2_slope:.2f}", "TV slope": "{tv_slope:.2f}"}
    columns |= {f"L2 / TV at {n:,}": f"{{l2_{n}:.2g}} / {{tv_{n}:.2g}}" for n in BUDGETS[::2]}
    return cells(rates, columns)


def checks_table(checks: pd.DataFrame) -> Rows:
    columns = {"Map": "{name}", "Pieces": "{pieces:,.0f}"}
    columns |= {"L2 reported": "{l2:.3g}", "L2 raw": "{raw_l2:.3g}"}
    return cells(checks, columns | {"TV reported": "{tv:.3g}", "TV raw": "{raw_tv:.3g}"})


def timing_table(timing: pd.DataFrame) -> Rows:
    columns = {
        "Map": "{name}",
        "Building 100,000 pieces": "{small_seconds:.2f} s, {small_megabytes:.0f} MB",
        "1,000,000": "{large_seconds:.2f} s, {large_megabytes:.0f} MB",
        "A point, fused": "{fused_ns:,.0f} ns",
        "Piece by piece": "{plain_ns:,.0f} ns",
        "Largest difference": "{apart:.0e}",
    }
    return cells(timing, columns)
