"""The geometric construction: rates, accuracy and speed. Writes docs/benchmarks/geometric.md.

python -m benchmarks.geometric [accuracy] [timing]

Figures of a part that is not run are kept. With no argument, both run.
"""

import argparse
import os
import platform
import time
import tracemalloc
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import switchflow as sf
from benchmarks import store
from benchmarks.raw import raw_flow
from examples.maps import bent_swirl, comp, henon, refl, ripple, tri
from switchflow.constructions.problem import Built
from switchflow.kernels.pieces import flow
from switchflow.kernels.threads import thread_count
from switchflow.maps.domain import Domain
from tests.independent import independent_errors
from tests.reference import reference_flow

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks" / "geometric.md"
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


def measure_accuracy() -> None:
    for name, case in CASES.items():
        results = [case.build(budget) for budget in BUDGETS]
        sizes = [len(built.control) for built in results]
        errors = [(built.error.lp, built.error.tv) for built in results]
        slopes = np.polyfit(np.log(sizes), np.log(errors), 1)[0]
        figures = {"l2_slope": slopes[0], "tv_slope": slopes[1]}
        for k in 0, 2, 4:
            figures |= {f"l2_{BUDGETS[k]}": errors[k][0], f"tv_{BUDGETS[k]}": errors[k][1]}
        store.record("geometric-rates", name, {"rate": -1 / Domain(case.domain).dim} | figures)
    for name, budget in CHECKED.items():
        case, built = CASES[name], CASES[name].build(budget)
        run = reference_flow if budget < 100_000 else raw_flow
        l2, tv = independent_errors(case.phi, built.control, case.domain, case.density, 2**15, run)
        figures = {"l2": built.error.lp, "raw_l2": l2, "tv": built.error.tv, "raw_tv": tv}
        store.record("geometric-checks", name, {"pieces": len(built.control)} | figures)


def seconds(work: Callable, *arguments: object, runs: int = 3) -> float:
    """The least CPU time of some runs."""
    times = []
    for _ in range(runs):
        start = time.process_time()
        work(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def peak_megabytes(work: Callable, *arguments: object) -> float:
    tracemalloc.start()
    work(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def measure_timing() -> None:
    for name in TIMED:
        case, figures = CASES[name], {}
        control, x = case.build(100_000).control, Domain(case.domain).points(TIMED_POINTS)
        for label, pieces in ("small", 100_000), ("large", 1_000_000):
            figures[f"{label}_seconds"] = seconds(case.build, pieces, runs=1)
            figures[f"{label}_megabytes"] = peak_megabytes(case.build, pieces)
        fused, plain = seconds(control, x), seconds(flow, control.program, x, False)
        figures |= {"fused_ns": 1e9 * fused / len(x), "plain_ns": 1e9 * plain / len(x)}
        figures["gain"] = plain / fused
        figures["apart"] = abs(control(x) - flow(control.program, x, False)[0]).max()
        store.record("geometric-timing", name, figures)
    machine = f"{platform.system()} {platform.machine()} with {os.cpu_count()} cores"
    (store.RESULTS / "geometric-machine.json").unlink(missing_ok=True)
    store.record("geometric-machine", machine, {"threads": thread_count()})


def table(section: str, names: Iterable[str], columns: dict[str, str]) -> str:
    """A row per name. Each column is a heading and a format over the stored figures."""
    figures = store.read(section)
    if not figures:
        return "Not measured yet."
    rows = [["Map", *columns], ["---"] + ["---:"] * len(columns)]
    rows += [[name, *(cell.format(**figures[name]) for cell in columns.values())] for name in names]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def write_page() -> None:
    rates = {"-1/d": "{rate:.2f}", "L2 slope": "{l2_slope:.2f}", "TV slope": "{tv_slope:.2f}"}
    rates |= {f"L2 / TV at {n:,}": f"{{l2_{n}:.2g}} / {{tv_{n}:.2g}}" for n in BUDGETS[::2]}
    checks = {"Pieces": "{pieces:,.0f}", "L2 reported": "{l2:.3g}", "L2 raw": "{raw_l2:.3g}"}
    checks |= {"TV reported": "{tv:.3g}", "TV raw": "{raw_tv:.3g}"}
    building = {
        f"{size} pieces": f"{{{label}_seconds:.2f}} s, {{{label}_megabytes:.0f}} MB"
        for label, size in (("small", "100,000"), ("large", "1,000,000"))
    }
    running = {"Fused": "{fused_ns:,.0f} ns", "Piece by piece": "{plain_ns:,.0f} ns"}
    running |= {"Gain": "{gain:.1f}x", "Largest difference": "{apart:.0e}"}
    machine = "".join(
        f"Measured on {name}, with a thread count of {figures['threads']:.0f}. "
        for name, figures in store.read("geometric-machine").items()
    )
    PAGE.parent.mkdir(parents=True, exist_ok=True)
    PAGE.write_text(f"""# The geometric construction

`python -m benchmarks.geometric` writes this page. Add `accuracy` or `timing` to run one part.

The first eight maps are in `examples/maps.py`, on the unit cube unless stated. The other five have
their boxes in `benchmarks/geometric.py`, and `aerofoil`, `shell` and `skew` had no part in
developing the construction. `tri`, `funnel` and `skew` are triangular and get telescoping. The
others get bricks.

## Rates

Each slope is the least-squares fit of log error against log pieces, over the budgets
{", ".join(f"{budget:,}" for budget in BUDGETS)}, with seed 0. `funnel` beats -1/d because its
sections differ by affine maps, which cost a few pieces each. It leaves most of the larger budgets
unspent.

{table("geometric-rates", CASES, rates)}

## Reported errors against the raw pieces

The raw figures use none of the library's measuring. They run the pieces one by one on 32,768
independent uniform points, in NumPy, or for `henon` in the plain kernel. Their own sampling error
is a few percent, and about a tenth for the TV of `henon`.

{table("geometric-checks", CHECKED, checks)}

## Speed

{machine}Times are CPU times, with the kernels compiled.
Building is one whole `construct`, with its checks and measurement. Memory is the peak that
`tracemalloc` sees.

{table("geometric-timing", TIMED, building)}

Evaluation is per point, for {TIMED_POINTS:,} points through a budget of 100,000 pieces, and the
least of three runs. The difference is in any coordinate, and is the rounding of the long chain of
single pieces.

{table("geometric-timing", TIMED, running)}
""")


if __name__ == "__main__":
    parts = {"accuracy": measure_accuracy, "timing": measure_timing}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="accuracy, timing or both")
    for part in parser.parse_args().parts or parts:
        parts.get(part, lambda: parser.error("the parts are accuracy and timing"))()
    write_page()
