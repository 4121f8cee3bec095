"""`infer` on sbibm's tasks, and beside sbi's sequential NLE."""

import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import switchflow as sf
from benchmarks import c2st
from benchmarks.pages import Rows, cells, means
from benchmarks.store import Figures, Section, grid
from benchmarks.tasks import simulator_and_prior
from switchflow.laws import as_law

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


@cache
def _load_kernels() -> None:
    """Four narrow modes and many draws, since a Gaussian posterior leaves some kernels unused."""
    prior, observed = [stats.norm()] * 2, np.ones(2)
    sf.infer(lambda x, rng: rng.normal(x**2, 0.1), prior, observed, budget=500).sample(10_000)


def run(simulator: Callable, prior: Any, observed: np.ndarray, budget: int, seed: int) -> tuple:
    """The posterior, 10,000 draws, and the CPU seconds of both without the simulator's."""
    _load_kernels()
    timed, started = Timed(simulator), time.process_time()
    posterior = sf.infer(timed, prior, observed, budget=budget, seed=seed, chunk=budget)
    draws = posterior.sample(10_000, seed)
    return posterior, draws, time.process_time() - started - timed.seconds


def accuracy(observation: int, budget: int, task: str, data: Path) -> Figures:
    observed, reference = c2st.observation(data, task, observation)
    _, draws, seconds = run(*simulator_and_prior(task, data), observed, budget, observation)
    figures = {"c2st": c2st.accuracy(reference, draws)}
    if task in ("slcp", "lotka_volterra"):
        figures["forest"] = c2st.accuracy(reference, draws, forest=True)
    return figures | {"seconds": seconds}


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


def coverage(observation: int, task: str) -> Figures:
    is_epidemic, rng = task == "epidemic", np.random.default_rng([7, observation])
    simulator, prior = (
        (epidemic, EPIDEMIC_PRIOR) if is_epidemic else simulator_and_prior(task, None)
    )
    [observed] = simulator(truth := as_law(prior).sample(1, rng), rng)
    posterior, draws, _ = run(simulator, prior, observed, 1_000, observation)
    figures = {
        "joint": np.mean(posterior.log_prob(draws) > posterior.log_prob(truth)) <= 0.9,
        "intervals": np.mean(abs(2 * (draws < truth).mean(axis=0) - 1) <= 0.9),
        "p": posterior.p_value,
    }
    if is_epidemic and observation % 3 == 0:
        corrupted = list(CORRUPTIONS.values())[observation // 3 % 3](observed, rng)
        figures["corrupted"] = run(simulator, prior, corrupted, 1_000, observation)[0].p_value
    return figures


def many(seed: int) -> Figures:
    """Fifty observations of a Gaussian. The prior is flat in the mean and the log spread."""
    prior, rng = [stats.uniform(-10, 20), stats.loguniform(0.1, 10)], np.random.default_rng(seed)
    observed = rng.normal(rng.uniform(-4, 4), np.exp(rng.uniform(-1, 1)), (50, 1))
    _, draws, seconds = run(lambda x, rng: rng.normal(*x.T), prior, observed, 10_000, seed)
    spreads = observed.std(ddof=1) * np.sqrt(49 / rng.chisquare(49, 10**6))
    exact = np.column_stack([rng.normal(observed.mean(), spreads / np.sqrt(50)), spreads])
    off = abs(draws.mean(axis=0) - exact.mean(axis=0)) / exact.std(axis=0)
    wrong = abs(draws.std(axis=0) / exact.std(axis=0) - 1)
    return {"mean": off.max(), "sd": wrong.max(), "seconds": seconds}


def snle(simulator: Callable, prior: Any, observed: np.ndarray, budget: int) -> tuple:
    """sbi's sequential NLE at its defaults, on a box: 10,000 draws and the seconds, as `run`."""
    import torch
    from sbi.inference import NLE
    from sbi.utils import BoxUniform

    from benchmarks.contenders import quiet_sbi

    law, rng, timed = as_law(prior), np.random.default_rng(0), Timed(simulator)
    proposal = box = BoxUniform(torch.tensor(law.low).float(), torch.tensor(law.high).float())
    torch.manual_seed(0)
    started = time.process_time()
    with quiet_sbi():
        method = NLE(box, show_progress_bars=False)
        for _ in range(SNLE_ROUNDS):
            x = proposal.sample((budget // SNLE_ROUNDS,))
            y = torch.tensor(timed(x.double().numpy(), rng)).float()
            method.append_simulations(x, y).train()
            proposal = method.build_posterior().set_default_x(torch.tensor(observed).float())
        draws = proposal.sample((10_000,)).numpy()
    return draws, time.process_time() - started - timed.seconds


def speed(budget: int, task: str, by: str, data: Path) -> Figures:
    observed, reference = c2st.observation(data, task, 1)
    problem = *simulator_and_prior(task, data), observed, budget
    draws, seconds = snle(*problem) if by == "sbi" else run(*problem, 1)[1:]
    return {"seconds": seconds, "c2st": c2st.accuracy(reference, draws)}


SECTIONS = {
    "accuracy": Section(accuracy, grid(observation=range(1, 11), budget=BUDGETS, task=TASKS)),
    "coverage": Section(
        coverage, grid(observation=range(100), task=("epidemic", "gaussian_mixture")), timed=False
    ),
    "many": Section(many, grid(seed=range(10))),
    "speed": Section(
        speed, grid(budget=BUDGETS[:1], task=(TASKS[0], TASKS[2]), by=("switchflow", "sbi"))
    ),
}


def accuracy_table(accuracy: pd.DataFrame) -> Rows:
    columns = {"Task": "{task}", "Simulations": "{budget:,}", "C2ST": "{c2st:.3f}"}
    columns |= {"Random forest": "{forest:.3f}", "Observations": "{runs}"}
    return cells(means(accuracy, "budget", "task"), columns | {"CPU s": "{seconds:.0f}"})


def _count(flags: pd.Series) -> str:
    return f"{int(flags.sum())} of {len(flags)}" if len(flags) else ""


def coverage_table(coverage: pd.DataFrame) -> Rows:
    return [
        {
            "Task": task,
            "Densest region": _count(runs["joint"]),
            "Intervals": f"{runs['intervals'].mean():.0%}",
            **{f"p < {level}": f"{(runs['p'] < level).mean():.0%}" for level in (0.5, 0.1)},
            "False alarms": _count(runs["p"] < 0.01),
            "Alarms for corrupted curves": _count(runs["corrupted"].dropna() < 0.01),
        }
        for task, runs in coverage.groupby("task", sort=False)
    ]


def many_table(many: pd.DataFrame) -> Rows:
    worst = {"Worst mean, in sd": f"{many['mean'].max():.2f}"}
    return [{"Data sets": len(many), **worst, "Worst spread": f"{many['sd'].max():.0%}"}]


def speed_table(speed: pd.DataFrame) -> Rows:
    columns = {"Task": "{task}", "Simulations": "{budget:,}", "Method": "{by}"}
    return cells(speed, columns | {"CPU s": "{seconds:.1f}", "C2ST": "{c2st:.3f}"})
