"""Maurey's sampler, ridge layers and `from_density`."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

import switchflow as sf
from benchmarks.conditional_error import conditional_tv
from benchmarks.pages import Rows, cells
from benchmarks.raw import raw_flow
from benchmarks.store import Figures, Section, grid
from benchmarks.timing import seconds, timed
from examples import densities, maps, paths
from switchflow.constructions.maurey import RelaxedControl
from switchflow.constructions.problem import Problem
from switchflow.maps.error import Yardstick
from switchflow.maps.path import action
from tests.independent import gaussian_errors

DRAWS = {2**12: 64, 2**14: 48, 2**16: 32, 2**18: 24}
TOLS = (0.05, 0.02)


class Case(NamedTuple):
    phi: Callable
    box: list[tuple[float, float]]
    density: Callable | None = None
    path: Callable | None = None


def weave(x: np.ndarray) -> np.ndarray:
    u, v = x.T
    first = u + 0.2 * (1 - u**2) * np.sin(2 * v)
    return np.column_stack([first, v + 0.25 * np.sin(np.pi * v / 3) * np.cos(3 * u + v)])


def horn(x: np.ndarray) -> np.ndarray:
    u, v, w = x.T
    return np.column_stack([np.log(u), v * u + np.sin(2 * u), w + 0.3 * w**3 + np.tanh(u * v)])


def hill(x: np.ndarray) -> np.ndarray:
    return np.exp(-((x[:, 0] - 0.5) ** 2) / 2 - (x[:, 1] - x[:, 0]) ** 2 / 3)


CASES = {
    "tri": Case(maps.tri, [(0, 1)] * 2),
    "swirl": Case(maps.swirl, [(0, 1)] * 2, path=paths.swirl_path),
    **{f"chain {d}": Case(maps.chain, [(0, 1)] * d) for d in (2, 4, 8, 16)},
    "weave": Case(weave, [(-1, 1), (0, 3)], hill),
    "horn": Case(horn, [(1, 2), (-1, 1), (0, 1)], hill),
}
SAMPLERS = grid(name=("banana", "two_modes"), given=[1]) + grid(name=["helix"], given=(2, 1))


def maurey(name: str) -> Figures:
    case, seed = CASES[name], list(CASES).index(name)
    problem = Problem(case.phi, case.box, case.density, seed=seed)
    relaxed, figures = RelaxedControl(problem, case.path), {}
    yardstick = Yardstick(problem.target, problem.density, 2, seed, 512)
    for size, draws in DRAWS.items():
        errors = [yardstick.measure(relaxed.draw(size, 100 * seed + i)) for i in range(draws)]
        figures[f"l2 {size}"] = np.mean([error.lp for error in errors])
        figures[f"tv {size}"] = np.mean([error.tv for error in errors])
    even = [yardstick.measure(relaxed.draw(2**14, i, low_discrepancy=True)) for i in range(8)]
    return figures | {"tv golden": np.mean([error.tv for error in even])}


def ridge(name: str, tol: float) -> Figures:
    case = CASES[name]
    built = sf.construct(case.phi, case.box, "ridge", tol=tol, density=case.density)
    return {"pieces": len(built.control), "l2": built.error.lp, "tv": built.error.tv}


def gaussian(dim: int, seed: int) -> Figures:
    box, base = [(-6, 6)] * dim, [stats.norm()] * dim
    built = sf.construct(maps.shears, box, "ridge", tol=0.05, density=base, seed=seed)
    runs = [
        gaussian_errors(maps.shears, built.control, 6, 2**16, [seed, k], raw_flow)
        for k in range(64)
    ]
    (l2, tv, _, _), error = np.transpose(runs), built.error
    figures = {"pieces": len(built.control), "l2": error.lp, "tv": error.tv}
    figures |= {"l2_stderr": error.lp_stderr, "tv_stderr": error.tv_stderr}
    figures |= {"exact_l2": np.mean(l2**2) ** 0.5, "exact_tv": tv.mean()}
    return figures | {"exact_l2_stderr": stats.sem(l2), "exact_tv_stderr": stats.sem(tv)}


def samplers(name: str, given: int) -> Figures:
    density, box = getattr(densities, name), np.array(densities.BOXES[name], dtype=float)
    model, rng = sf.from_density(density, box, given), np.random.default_rng(0)
    count, side = (200, 20_000) if len(box) - given == 1 else (18, 300)
    contexts = np.vstack([box[:given].T, rng.uniform(*box[:given].T, (count, given))])
    errors = [conditional_tv(model, density, box, y, side) for y in contexts]
    figures = {"pieces": len(model.flow.pieces), "own": model.record["tv"], "tv": max(errors)}
    return figures | {"contexts": len(errors)}


def building(name: str) -> Figures:
    sf.construct(maps.tri, [(0, 1)] * 2, "ridge", pieces=64)  # Loads the kernels.
    return {"seconds": timed(sf.construct, *CASES[name][:2], "ridge", tol=0.02)[1]}


def drawing(name: str, given: int) -> Figures:
    sf.from_density(densities.banana, densities.BOXES["banana"], 1)  # Loads the kernels.
    model, spent = timed(sf.from_density, getattr(densities, name), densities.BOXES[name], given)
    each = seconds(partial(model.sample, 2**18, [0.5] * given, 0)) / 2**18
    return {"seconds": spent, "ns": 1e9 * each}


SECTIONS = {
    "maurey": Section(maurey, grid(name=CASES), timed=False),
    "ridge": Section(ridge, grid(name=CASES, tol=TOLS), timed=False),
    "gaussian": Section(gaussian, grid(dim=(8, 16, 32), seed=range(5)), timed=False),
    "samplers": Section(samplers, SAMPLERS, timed=False),
    "building": Section(building, grid(name=("tri", "chain 16"))),
    "drawing": Section(drawing, SAMPLERS),
}


def two_digits(value: float) -> str:
    return f"{float(f'{value:.2g}'):,.0f}"


def slope(error: str, figures: Figures) -> str:
    errors = [figures[f"{error} {n}"] for n in DRAWS]
    return f"{np.polyfit(np.log(list(DRAWS)), np.log(errors), 1)[0]:.2f}"


def neurons_for(figures: Figures, tol: float) -> float:
    """(C / tol)^2, with C from the two largest sizes."""
    scaled = [max(figures[f"l2 {n}"], figures[f"tv {n}"]) * n**0.5 for n in list(DRAWS)[-2:]]
    return (np.mean(scaled) / tol) ** 2


def rate_table(maurey: pd.DataFrame) -> Rows:
    columns = {"Map": "{name}", "L2 slope": partial(slope, "l2"), "TV slope": partial(slope, "tv")}
    columns |= {f"N = {n:,}": f"{{l2 {n}:.2g}} / {{tv {n}:.2g}}" for n in DRAWS}
    return cells(maurey, columns | {"Low-discrepancy TV at 16,384": "{tv golden:.2g}"})


def ratio_table(ridge: pd.DataFrame, maurey: pd.DataFrame) -> Rows:
    rows = {}
    for run in ridge.merge(maurey, on="name").to_dict("records"):
        paper, ours, tol = neurons_for(run, run["tol"]), run["pieces"], run["tol"]
        mark, row = (
            "†" * int(paper > max(DRAWS)),
            rows.setdefault(run["name"], {"Map": run["name"]}),
        )
        row |= {f"`maurey`, {tol}": two_digits(paper) + mark, f"`ridge`, {tol}": f"{ours:,.0f}"}
        row[f"Ratio, {tol}"] = two_digits(paper / ours) + mark
    return list(rows.values())


def gaussian_table(gaussian: pd.DataFrame) -> Rows:
    rows = []
    for dim, runs in gaussian.groupby("dim"):
        rows.append({"d": dim, "Pieces": f"{runs['pieces'].median():,.0f}"})
        for key in "l2", "tv":
            said, stderr, exact = runs[key], runs[f"{key}_stderr"], runs[f"exact_{key}"]
            gaps = abs(said - exact) / np.hypot(stderr, runs[f"exact_{key}_stderr"])
            rows[-1] |= {
                f"{key.upper()} reported / exact": f"{said.mean():.4f} / {exact.mean():.4f}",
                f"{key.upper()} gap": f"{gaps.max():.1f}",
                f"{key.upper()} sampling error": f"{(stderr / said).max():.1%}",
            }
    return rows


def bound(maurey: pd.DataFrame) -> str:
    a4 = action(paths.swirl_velocity, [(-1, 2)] * 2, 4, 128, 1)
    return (
        f"Along swirl's path the action in H⁴(R²) is {two_digits(a4)}, which bounds A from above. "
        "With that action, C = 1 and ε = 0.05 the formula gives\n"
        f"10^{(np.sqrt(a4) + np.log(a4 / 0.05**2)) / np.log(10):.0f} pieces. "
        f"The sampler needed {two_digits(neurons_for(maurey.iloc[0], 0.05))}."
    )


def sampler_table(samplers: pd.DataFrame, drawing: pd.DataFrame) -> Rows:
    columns = {"Density": "{name}", "`given`": "{given}", "Pieces": "{pieces:,.0f}"}
    columns |= {'`record["tv"]`': "{own:.4f}", "Worst TV": "{tv:.4f}", "Contexts": "{contexts:.0f}"}
    columns |= {"Building": "{seconds:.1f} s", "A draw": "{ns:,.0f} ns"}
    return cells(samplers.merge(drawing, on=["name", "given"]), columns)


def building_table(building: pd.DataFrame) -> Rows:
    return cells(building, {"Map": "{name}", "CPU seconds": "{seconds:.1f}"})
