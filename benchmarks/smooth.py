"""Maurey's sampler, ridge layers and `from_density`; writes docs/benchmarks/smooth.md.

python -m benchmarks.smooth [maurey] [ridge] [gaussian] [densities] [timed] [page]

With no argument every part runs. The others' stored figures are kept.
"""

import platform
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import stats

import switchflow as sf
from benchmarks import store
from benchmarks.conditional_error import conditional_tv
from benchmarks.raw import raw_flow
from benchmarks.store import table
from examples import densities, maps, paths
from switchflow.constructions.maurey import RelaxedControl
from switchflow.constructions.problem import Problem
from switchflow.kernels.threads import thread_count
from switchflow.maps.error import Yardstick
from switchflow.maps.path import action
from tests.independent import gaussian_errors

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks" / "smooth.md"
DRAWS = {2**12: 64, 2**14: 48, 2**16: 32, 2**18: 24}
TOLS = (0.05, 0.02)
GAUSSIAN_DIMS, GAUSSIAN_SEEDS = (8, 16, 32), range(5)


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
SAMPLERS = [("banana", 1), ("two_modes", 1), ("helix", 2), ("helix", 1)]


def maurey() -> None:
    for seed, (name, case) in enumerate(CASES.items()):
        problem = Problem(case.phi, case.box, case.density, seed=seed)
        relaxed, figures = RelaxedControl(problem, case.path), {}
        yardstick = Yardstick(problem.target, problem.density, 2, seed, 512)
        for size, draws in DRAWS.items():
            errors = [yardstick.measure(relaxed.draw(size, 100 * seed + i)) for i in range(draws)]
            figures[f"l2 {size}"] = np.mean([error.lp for error in errors])
            figures[f"tv {size}"] = np.mean([error.tv for error in errors])
        even = [yardstick.measure(relaxed.draw(2**14, i, low_discrepancy=True)) for i in range(8)]
        figures["tv golden"] = np.mean([error.tv for error in even])
        store.record("smooth", f"maurey {name}", figures)


def ridge() -> None:
    for name, case in CASES.items():
        for tol in TOLS:
            built = sf.construct(case.phi, case.box, "ridge", tol=tol, density=case.density)
            figures = {"pieces": len(built.control), "l2": built.error.lp, "tv": built.error.tv}
            store.record("smooth", f"ridge {name} {tol}", figures)


def gaussian() -> None:
    for dim, seed in product(GAUSSIAN_DIMS, GAUSSIAN_SEEDS):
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
        figures |= {"exact_l2_stderr": stats.sem(l2), "exact_tv_stderr": stats.sem(tv)}
        store.record("smooth", f"gaussian {dim} {seed}", figures)


def samplers() -> None:
    for name, given in SAMPLERS:
        density, box = getattr(densities, name), np.array(densities.BOXES[name], dtype=float)
        model, rng = sf.from_density(density, box, given), np.random.default_rng(0)
        count, cells = (200, 20_000) if len(box) - given == 1 else (18, 300)
        contexts = np.vstack([box[:given].T, rng.uniform(*box[:given].T, (count, given))])
        errors = [conditional_tv(model, density, box, y, cells) for y in contexts]
        figures = {"pieces": len(model.flow.pieces), "own": model.record["tv"], "tv": max(errors)}
        store.record("smooth", f"density {name} {given}", figures | {"contexts": len(errors)})


def with_seconds(work: Callable) -> tuple:
    started = time.process_time()
    return work(), time.process_time() - started


def timed() -> None:
    sf.construct(maps.tri, [(0, 1)] * 2, "ridge", pieces=64)  # compiles the kernels
    for name in ("tri", "chain 16"):
        build = partial(sf.construct, *CASES[name][:2], "ridge", tol=0.02)
        store.record("smooth", f"time ridge {name}", {"seconds": with_seconds(build)[1]})
    models = {}
    for name, given in SAMPLERS:
        build = partial(sf.from_density, getattr(densities, name), densities.BOXES[name], given)
        models[f"{name} {given}"] = with_seconds(build)
    y = np.random.default_rng(0).random((2000, 1))
    x = models["two_modes 1"][0].sample(1, y, seed=0)[:, 0]
    sf.fit(x, given=y, effort=0.02)  # compiles the kernels
    models["fitted"] = with_seconds(partial(sf.fit, x, given=y))
    for name, (model, seconds) in models.items():
        draw = partial(model.sample, 2**18, [0.5] * len(model.given_names), 0)
        each = min(with_seconds(draw)[1] for _ in range(4)) / 2**18 * 1e9
        figures = {"seconds": seconds, "ns": each, "pieces": len(model.flow.pieces)}
        store.record("smooth", f"time draw {name}", figures)
    machine = f"machine {platform.machine()} {platform.system()}"
    store.record("smooth", machine, {"threads": thread_count()})


def two_digits(value: float) -> str:
    return f"{float(f'{value:.2g}'):,.0f}"


def slope(figures: dict[str, float], error: str) -> float:
    return np.polyfit(np.log(list(DRAWS)), np.log([figures[f"{error} {n}"] for n in DRAWS]), 1)[0]


def neurons_for(figures: dict[str, float], tol: float) -> float:
    """(C / tol)^2, with C from the two largest sizes."""
    scaled = [max(figures[f"l2 {n}"], figures[f"tv {n}"]) * n**0.5 for n in list(DRAWS)[-2:]]
    return (np.mean(scaled) / tol) ** 2


def rate_table(stored: dict) -> str:
    rows = []
    for name in CASES:
        figures = stored[f"maurey {name}"]
        pairs = [f"{figures[f'l2 {n}']:.2g} / {figures[f'tv {n}']:.2g}" for n in DRAWS]
        slopes = [f"{slope(figures, error):.2f}" for error in ("l2", "tv")]
        rows.append([name, *slopes, *pairs, f"{figures['tv golden']:.2g}"])
    sizes = [f"N = {n:,}" for n in DRAWS]
    return table(["Map", "L2 slope", "TV slope", *sizes, "Low-discrepancy TV at 16,384"], rows)


def ratio_table(stored: dict) -> str:
    rows = []
    for name in CASES:
        rows.append([name])
        for tol in TOLS:
            paper = neurons_for(stored[f"maurey {name}"], tol)
            ours, mark = stored[f"ridge {name} {tol}"]["pieces"], "†" * int(paper > max(DRAWS))
            rows[-1] += [two_digits(paper) + mark, f"{ours:,.0f}", two_digits(paper / ours) + mark]
    header = [text for tol in TOLS for text in (f"`maurey`, {tol}", f"`ridge`, {tol}", "Ratio")]
    return table(["Map", *header], rows)


def gaussian_table(stored: dict) -> str:
    rows = []
    for dim in GAUSSIAN_DIMS:
        runs = [stored[f"gaussian {dim} {seed}"] for seed in GAUSSIAN_SEEDS]
        rows.append([str(dim), f"{np.median([run['pieces'] for run in runs]):,.0f}"])
        for name in "l2", "tv":
            keys = name, f"{name}_stderr", f"exact_{name}", f"exact_{name}_stderr"
            said, stderr, exact, noise = ([run[key] for run in runs] for key in keys)
            said, gaps = np.array(said), abs(np.subtract(said, exact)) / np.hypot(stderr, noise)
            rows[-1] += [f"{said.mean():.4f} / {np.mean(exact):.4f}"]
            rows[-1] += [f"{max(gaps):.1f}", f"{max(stderr / said):.1%}"]
    columns = ("reported / exact", "gap", "sampling error")
    return table(["d", "Pieces", *(f"{e} {c}" for e in ("L2", "TV") for c in columns)], rows)


def sampler_table(stored: dict) -> str:
    rows = []
    for name, given in SAMPLERS:
        found = stored[f"density {name} {given}"]
        errors = [f"{found['own']:.4f}", f"{found['tv']:.4f}", f"{found['contexts']:.0f}"]
        rows.append([name, str(given), f"{found['pieces']:,.0f}", *errors])
    return table(["Density", "`given`", "Pieces", '`record["tv"]`', "Worst TV", "Contexts"], rows)


def timings(stored: dict) -> str:
    machines = [(key, found) for key, found in stored.items() if key.startswith("machine")]
    if not machines:
        return "Not measured yet: run `python -m benchmarks.smooth timed`."
    rows = []
    for name, given in [*SAMPLERS, ("fitted", None)]:
        found = stored[f"time draw {name} {given}" if given else "time draw fitted"]
        label = f"{name}, `given={given}`" if given else "`fit` on 2,000 rows of two_modes"
        speeds = [f"{found['ns']:,.0f}", f"{found['ns'] / found['pieces']:.3f}"]
        rows.append([label, f"{found['seconds']:.1f}", f"{found['pieces']:,.0f}", *speeds])
    tri, chain = (stored[f"time ridge {name}"]["seconds"] for name in ("tri", "chain 16"))
    return (
        f"CPU times on {machines[0][0].removeprefix('machine ')}, with a thread count of "
        f"{machines[0][1]['threads']:.0f} and the kernels compiled. "
        '`construct(method="ridge", tol=0.02)`, with its measurements, '
        f"takes {tri:.1f} s on tri and {chain:.1f} s on chain 16. Draws are the best of four calls "
        "for 262,144 at one context.\n\n"
        + table(["Sampler", "Build, s", "Pieces", "ns a draw", "ns a draw and piece"], rows)
    )


def page() -> None:
    stored, a4 = store.read("smooth"), action(paths.swirl_velocity, [(-1, 2)] * 2, 4, 128, 1)
    PAGE.parent.mkdir(parents=True, exist_ok=True)
    template = (Path(__file__).parent / "smooth.template.md").read_text()
    text = template.format(
        rates=rate_table(stored),
        ratios=ratio_table(stored),
        gaussian=gaussian_table(stored),
        samplers=sampler_table(stored),
        timings=timings(stored),
        action=two_digits(a4),
        digits=f"{(np.sqrt(a4) + np.log(a4 / 0.05**2)) / np.log(10):.0f}",
        needed=two_digits(neurons_for(stored["maurey swirl"], 0.05)),
    )
    PAGE.write_text(text)


if __name__ == "__main__":
    parts = {
        "maurey": maurey,
        "ridge": ridge,
        "gaussian": gaussian,
        "densities": samplers,
        "timed": timed,
    }
    for part in sys.argv[1:] or parts:
        if part != "page":
            parts[part]()
    page()
