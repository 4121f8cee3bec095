"""`infer` on sbibm's tasks, and beside sbi's sequential NLE. Writes docs/benchmarks/simulator.md.

python -m benchmarks.simulator c2st --data FOLDER [--observations 10] [--folds 5] [NAME ...]
python -m benchmarks.simulator coverage [--observations 100]
python -m benchmarks.simulator many
python -m benchmarks.simulator speed --data FOLDER [NAME ...]

Each observation is stored as it ends, and none that is stored is run again.
"""

import argparse
import contextlib
import io
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

import switchflow as sf
from benchmarks import c2st, store
from benchmarks.tasks import simulator_and_prior
from switchflow.laws import as_law

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks" / "simulator.md"
TASKS = (
    "two_moons",
    "slcp",
    "gaussian_mixture",
    "gaussian_linear",
    "bernoulli_glm",
    "lotka_volterra",
)
BUDGETS = 1_000, 10_000
SNLE_ROUNDS = 5
DAYS = np.arange(1, 17)


class Timed:
    """A simulator that adds up its own CPU seconds."""

    def __init__(self, simulator: Callable) -> None:
        self.simulator, self.seconds = simulator, 0.0

    def __call__(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        started, y = time.process_time(), self.simulator(x, rng)
        self.seconds += time.process_time() - started
        return y


def run(simulator: Callable, prior: Any, observed: np.ndarray, budget: int, seed: int) -> tuple:
    """The posterior, 10,000 draws, and the CPU seconds of both without the simulator's."""
    timed, started = Timed(simulator), time.process_time()
    with warnings.catch_warnings(action="ignore"):
        posterior = sf.infer(timed, prior, observed, budget=budget, seed=seed, chunk=budget)
    draws = posterior.sample(10_000, seed)
    return posterior, draws, time.process_time() - started - timed.seconds


def accuracy(options: argparse.Namespace) -> None:
    for number in range(1, (options.observations or 10) + 1):
        for budget in options.budget or BUDGETS:
            for name in options.names or TASKS:
                if (key := f"c2st {name} {budget} {number:02}") in store.read("simulator"):
                    continue
                observed, reference = c2st.observation(options.data, name, number)
                problem = simulator_and_prior(name, options.data)
                _, draws, seconds = run(*problem, observed, budget, number)
                figures = {"c2st": c2st.accuracy(reference, draws, options.folds)}
                if name in ("slcp", "lotka_volterra"):
                    figures["forest"] = c2st.accuracy(reference, draws, options.folds, forest=True)
                store.record(
                    "simulator", key, figures | {"folds": options.folds, "seconds": seconds}
                )


def epidemic(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Poisson counts of the infected among 1,000 people, every other day."""
    susceptible, infected, counts = np.full(len(x), 0.995), np.full(len(x), 0.005), []
    for _ in DAYS:
        for _ in range(8):
            new = susceptible * -np.expm1(-x[:, 0] * infected / 4)
            susceptible, infected = susceptible - new, infected * np.exp(-x[:, 1] / 4) + new
        counts.append(1_000 * infected)
    return rng.poisson(np.transpose(counts))


EPIDEMIC_PRIOR = [stats.lognorm(0.3, scale=0.8), stats.lognorm(0.3, scale=0.2)]
CORRUPTIONS = {
    "reversed": lambda y, rng: y[::-1],
    "shuffled": lambda y, rng: rng.permutation(y),
    "two-peaked": lambda y, rng: y + np.roll(y, 8) // 2,
}


def coverage(options: argparse.Namespace) -> None:
    problems = {
        "epidemic": (epidemic, EPIDEMIC_PRIOR),
        "two_moons": simulator_and_prior("two_moons", options.data),
    }
    for number in range(options.observations or 100):
        for name, (simulator, prior) in problems.items():
            if (key := f"coverage {name} {number:03}") in store.read("simulator"):
                continue
            rng = np.random.default_rng([7, number])
            [observed] = simulator(truth := as_law(prior).sample(1, rng), rng)
            posterior, draws, _ = run(simulator, prior, observed, 1_000, number)
            figures = {
                "joint": np.mean(posterior.log_prob(draws) > posterior.log_prob(truth)) <= 0.9,
                "intervals": np.mean(abs(2 * (draws < truth).mean(axis=0) - 1) <= 0.9),
                "p": posterior.p_value,
            }
            if name == "epidemic" and number % 3 == 0:
                corrupted = list(CORRUPTIONS.values())[number // 3 % 3](observed, rng)
                figures["corrupted"] = run(simulator, prior, corrupted, 1_000, number)[0].p_value
            store.record("simulator", key, figures)


def many(options: argparse.Namespace) -> None:
    """Fifty observations of a Gaussian. The prior is flat in the mean and the log spread."""
    prior = [stats.uniform(-10, 20), stats.loguniform(0.1, 10)]
    for number in range(options.observations or 5):
        if (key := f"many {number}") in store.read("simulator"):
            continue
        rng = np.random.default_rng(number)
        observed = rng.normal(rng.uniform(-4, 4), np.exp(rng.uniform(-1, 1)), (50, 1))
        _, draws, seconds = run(lambda x, rng: rng.normal(*x.T), prior, observed, 10_000, number)
        spreads = observed.std(ddof=1) * np.sqrt(49 / rng.chisquare(49, 10**6))
        exact = np.column_stack([rng.normal(observed.mean(), spreads / np.sqrt(50)), spreads])
        off = abs(draws.mean(axis=0) - exact.mean(axis=0)) / exact.std(axis=0)
        wrong = abs(draws.std(axis=0) / exact.std(axis=0) - 1)
        store.record("simulator", key, {"mean": off.max(), "sd": wrong.max(), "seconds": seconds})


def snle(simulator: Callable, prior: Any, observed: np.ndarray, budget: int) -> tuple:
    """sbi's sequential NLE at its defaults, on a box: 10,000 draws and the seconds, as `run`."""
    import torch
    from sbi.inference import NLE
    from sbi.utils import BoxUniform

    law, rng, timed = as_law(prior), np.random.default_rng(0), Timed(simulator)
    proposal = box = BoxUniform(torch.tensor(law.low).float(), torch.tensor(law.high).float())
    torch.manual_seed(0)
    started = time.process_time()
    # sbi writes a log folder and prints as it trains.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        contextlib.chdir(scratch),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        method = NLE(box, show_progress_bars=False)
        for _ in range(SNLE_ROUNDS):
            x = proposal.sample((budget // SNLE_ROUNDS,))
            y = torch.tensor(timed(x.double().numpy(), rng)).float()
            method.append_simulations(x, y).train()
            proposal = method.build_posterior().set_default_x(torch.tensor(observed).float())
        draws = proposal.sample((10_000,)).numpy()
    return draws, time.process_time() - started - timed.seconds


def speed(options: argparse.Namespace) -> None:
    for name in options.names or ["two_moons", "slcp"]:
        for budget in options.budget or BUDGETS[:1]:
            observed, reference = c2st.observation(options.data, name, 1)
            problem = *simulator_and_prior(name, options.data), observed, budget
            ours, theirs = run(*problem, 1)[1:], snle(*problem)
            figures = {"seconds": ours[1], "sbi_seconds": theirs[1]}
            for key, (draws, _) in {"c2st": ours, "sbi_c2st": theirs}.items():
                figures[key] = c2st.accuracy(reference, draws, options.folds)
            store.record("simulator", f"speed {name} {budget}", figures)


def _runs(*words: object) -> dict:
    """Each figure over the stored runs whose keys start with those words."""
    start = [str(word) for word in words]
    runs = [v for k, v in store.read("simulator").items() if k.split()[: len(start)] == start]
    names = {name for each in runs for name in each}
    return {name: np.array([each[name] for each in runs if name in each]) for name in names}


def _count(flags: np.ndarray) -> str:
    return f"{int(flags.sum())} of {len(flags)}"


def write_page() -> None:
    scores = [
        [
            *(name, f"{budget:,}", f"{runs['c2st'].mean():.3f}"),
            f"{runs['forest'].mean():.3f}" if "forest" in runs else "",
            *(len(runs["c2st"]), int(runs["folds"].min()), f"{runs['seconds'].mean():.0f}"),
        ]
        for budget in BUDGETS
        for name in TASKS
        if (runs := _runs("c2st", name, budget))
    ]
    covered = [
        [
            *(name, _count(runs["joint"]), f"{runs['intervals'].mean():.0%}"),
            _count(runs["p"] < 0.01),
            _count(runs["corrupted"] < 0.01) if "corrupted" in runs else "",
        ]
        for name in ("epidemic", "two_moons")
        if (runs := _runs("coverage", name))
    ]
    errors = [
        [len(runs["mean"]), f"{runs['mean'].max():.2f}", f"{runs['sd'].max():.0%}"]
        for runs in filter(None, [_runs("many")])
    ]
    times = [
        [
            *(name, f"{budget:,}", f"{runs['seconds'][0]:.1f}", f"{runs['sbi_seconds'][0]:.0f}"),
            *(f"{runs[key][0]:.3f}" for key in ("c2st", "sbi_c2st")),
        ]
        for name in TASKS
        for budget in BUDGETS
        if (runs := _runs("speed", name, budget))
    ]
    headers = (
        ["Task", "Simulations", "C2ST", "Random forest", "Observations", "Folds", "CPU s"],
        ["Task", "Densest region", "Intervals", "False alarms", "Alarms for corrupted curves"],
        ["Data sets", "Worst mean, in sd", "Worst spread"],
        ["Task", "Simulations", "CPU s", "sbi's CPU s", "C2ST", "sbi's C2ST"],
    )
    tables = map(store.table, headers, (scores, covered, errors, times))
    template = Path(__file__).with_suffix(".template.md").read_text()
    PAGE.write_text(template.format(*tables, rounds=SNLE_ROUNDS))


def main() -> None:
    parts = {"c2st": accuracy, "coverage": coverage, "many": many, "speed": speed, "page": None}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("names", nargs="*", help="The tasks.")
    parser.add_argument("--data", type=Path, help="The folder that holds sbibm/.")
    parser.add_argument("--observations", type=int)
    parser.add_argument("--budget", type=int, action="append")
    parser.add_argument("--folds", type=int, default=5, help="Of the classifier's five.")
    options = parser.parse_intermixed_args()
    if part := parts[options.part]:
        # Loading the kernels is not timed.
        run(lambda x, rng: rng.normal(x**2), [stats.norm()] * 2, np.ones(2), 150, 0)
        part(options)
    write_page()


if __name__ == "__main__":
    main()
