"""This tree beside another release, in turn in one run, and on one core beside two.

    git worktree add ../released 1ced59e
    python -m benchmarks.release ../released --data DIR [tasks] [cores]

`tasks` takes CPU time, and so bears a busy machine. `cores` needs a quiet one.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean

import numpy as np

from benchmarks import store
from benchmarks.tasks import Pairs, Task, tasks

ROOT = Path(__file__).parents[1]
SIZES, SEEDS = (10_000, 1_000), (0, 1, 2)
PENGUINS = "--target body_mass_g,bill_length_mm --given species,sex,flipper_length_mm"


def load(tree: Path, threads: int) -> None:
    """Import that tree's package in this process, and load its kernels."""
    sys.path.insert(0, str(tree / "src"))
    os.environ["OMP_NUM_THREADS"] = str(threads)
    warnings.simplefilter("ignore")
    rows = tasks(None)["slcp"].training_rows(2_000, 0)
    measure(rows, rows, None, 0, effort=0.02)


def measure(rows: Pairs, test: Pairs, bounds: object, seed: int, effort: float = 1) -> dict:
    import switchflow as sf

    wall, cpu = time.perf_counter(), time.process_time()
    model = sf.fit(*rows, bounds=bounds, seed=seed, effort=effort)
    figures = {"wall": time.perf_counter() - wall, "fit": time.process_time() - cpu}
    calls = {
        "draw": partial(model.sample, 50_000, test[1][0]),
        "score": partial(model.log_prob, *test),
    }
    for name, call in calls.items():
        figures[name] = min(timeit.repeat(call, timer=time.process_time, number=1, repeat=9))
    return figures | {"nll": -float(model.log_prob(*test).mean())}


def worker(tree: Path, threads: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), load, (tree, threads))


def run(pool: ProcessPoolExecutor, task: Task, rows: int, seed: int) -> dict:
    arguments = task.training_rows(rows, seed), task.test_rows(), task.bounds, seed
    return pool.submit(measure, *arguments).result()


def on_tasks(released: Path, data: Path) -> None:
    """Time both on one seed. The release's scores are those stored with it."""
    scores = store.read("accuracy-switchflow", released / "benchmarks" / "results")
    with worker(released, 1) as old, worker(ROOT, 1) as new:
        for rows in SIZES:
            for name, task in tasks(data).items():
                before, own = run(old, task, rows, 0), [run(new, task, rows, s) for s in SEEDS]
                figures = {key: before[key] / own[0][key] for key in ("fit", "draw", "score")}
                ours = {f"{name}/{rows}/{s}": r["nll"] for s, r in zip(SEEDS, own, strict=True)}
                figures["nll change"] = fmean(nll - scores[key]["nll"] for key, nll in ours.items())
                for key, nll in ours.items():
                    store.record("accuracy-switchflow", key, {"nll": nll})
                store.record("release", f"{name}/{rows}", figures)


def on_cores(released: Path, data: Path) -> None:
    with worker(ROOT, 1) as one, worker(ROOT, 2) as two:
        ratios = [
            np.divide(*(run(pool, task, 1_000, 0)["wall"] for pool in (one, two)))
            for task in tasks(data).values()
        ]
    figures = {"two cores": geometric_mean(ratios)}
    with tempfile.TemporaryDirectory() as folder:
        table = data / "tables" / "penguins.csv"
        command = [sys.executable, "-m", "switchflow", "fit", table, *PENGUINS.split(), "-o", "m"]
        plain = {key: value for key, value in os.environ.items() if key != "OMP_NUM_THREADS"}
        for name, tree, more in (
            ("released command", released, {}),
            ("command", ROOT, {}),
            ("first command", ROOT, {"NUMBA_CACHE_DIR": folder}),
        ):
            environment = plain | more | {"PYTHONPATH": str(tree / "src")}
            call = partial(subprocess.run, command, cwd=folder, env=environment, check=True)
            figures[name] = min(timeit.repeat(call, number=1, repeat=1 if more else 2))
    store.record("release", "cores", figures)


def page() -> str:
    """The stored figures, for the results page."""
    stored, lines = store.read("release"), []
    for rows in SIZES:
        runs = {key.partition("/")[0]: r for key, r in stored.items() if key.endswith(f"/{rows}")}
        for name, r in runs.items():
            ratios = " | ".join(f"{r[key]:.2f}x" for key in ("fit", "draw", "score"))
            lines.append(f"| {name} | {rows:,} | {ratios} | {r['nll change']:+.3f} |")
        means = (geometric_mean(r[key] for r in runs.values()) for key in ("fit", "draw", "score"))
        lines.append(f"| Geometric mean | {rows:,} | {' | '.join(f'{m:.2f}x' for m in means)} | |")
    cores = stored["cores"]
    return "\n".join(lines) + (
        f"\n\nTwo cores make a fit of 1,000 rows a further {cores['two cores']:.2f}x faster. "
        f"`switchflow fit` on the penguins takes {cores['command']:.1f} s, start-up included, "
        "against "
        f"{cores['released command']:.1f} s. Its first run, which compiles the kernels, takes "
        f"{cores['first command']:.0f} s."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("released", type=Path)
    parser.add_argument("parts", nargs="*", default=["tasks", "cores"])
    parser.add_argument("--data", type=Path, required=True)
    options = parser.parse_args()
    # BLAS reads this as it loads in a worker.
    os.environ["OMP_NUM_THREADS"] = "1"
    for part in options.parts:
        {"tasks": on_tasks, "cores": on_cores}[part](
            options.released.resolve(), options.data.resolve()
        )
