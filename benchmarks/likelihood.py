"""`from_likelihood` beside nautilus and pocoMC, which can run without switchflow installed."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.likelihoods import STAN_MODELS, TARGETS, stan_model
from benchmarks.pages import Rows
from benchmarks.store import Figures, Section, grid
from benchmarks.timing import timed

ESS = 10_000


def switchflow(log_likelihood: Callable, prior: Any, seed: int) -> tuple:
    import switchflow as sf

    try:
        posterior = sf.from_likelihood(log_likelihood, prior, ess=ESS, seed=seed)
    except sf.NotConverged as error:
        posterior = error.best
    names = "calls", "log_evidence", "log_evidence_error", "converged"
    return *posterior.points[:2], {name: posterior.record[name] for name in names}


def nautilus(log_likelihood: Callable, prior: Any, seed: int) -> tuple:
    from nautilus import Sampler

    sampler = Sampler(lambda x: x, log_likelihood, n_dim=len(prior), vectorized=True, seed=seed)
    sampler.run(n_eff=ESS)
    x, log_weights, _ = sampler.posterior()
    return x, np.exp(log_weights), {"calls": sampler.n_like, "log_evidence": sampler.log_z}


def pocomc(log_likelihood: Callable, prior: Any, seed: int) -> tuple:
    from pocomc import Prior, Sampler

    sampler = Sampler(Prior(prior), log_likelihood, vectorize=True, random_state=seed)
    sampler.run(n_total=ESS, progress=False)
    x, weights, *_ = sampler.posterior()
    return x, weights, {"calls": sampler.calls, "log_evidence": sampler.evidence()[0]}


SAMPLERS = {sampler.__name__: sampler for sampler in (switchflow, nautilus, pocomc)}


@cache
def _load_kernels() -> None:
    switchflow(lambda x: -abs(x[:, 0] ** 2 - 1), [stats.norm()], 0)


def measure(seed: int, name: str, by: str, data: Path) -> Figures:
    if by == "switchflow":
        _load_kernels()
    if name in TARGETS:
        log_likelihood, prior = TARGETS[name].log_likelihood, [stats.uniform()] * TARGETS[name].dim
    else:
        log_likelihood, prior, reference = stan_model(name, data / "posteriordb")
    (x, weights, figures), spent = timed(SAMPLERS[by], log_likelihood, prior, seed)
    weights = weights / weights.sum()
    figures |= {"seconds": spent, "ess": 1 / (weights @ weights)}
    if name in TARGETS:
        off = figures.pop("log_evidence") - TARGETS[name].log_evidence
        return figures | {"off": off, "upper_half": weights @ (x[:, 0] > 0.5)}
    mean, sd = weights @ x, reference.std(axis=0)
    return figures | {
        "mean_off": abs((mean - reference.mean(axis=0)) / sd).max(),
        "sd_off": abs(np.sqrt(weights @ (x - mean) ** 2) / sd - 1).max(),
    }


PACKAGES = {"nautilus": "nautilus-sampler"}
SECTIONS = {
    "targets": Section(measure, grid(seed=range(10), name=TARGETS, by=SAMPLERS), PACKAGES),
    "stan": Section(measure, grid(seed=range(10), name=STAN_MODELS, by=["switchflow"])),
}


def _cost(runs: pd.DataFrame) -> dict[str, str]:
    failed = (runs["converged"] == 0).sum()
    return {
        "Runs": f"{len(runs)}" + f" ({failed} failed)" * bool(failed),
        "Calls": f"{runs['calls'].mean():,.0f}",
        "Effective size": f"{runs['ess'].mean():,.0f}",
        "CPU s": f"{runs['seconds'].mean():.0f}",
    }


def cost_table(targets: pd.DataFrame) -> Rows:
    return [
        {"Target": name, "Sampler": by, **_cost(runs)}
        | {"Absolute error of log Z": f"{runs['off'].abs().mean():.3f}"}
        for (name, by), runs in targets.groupby(["name", "by"], sort=False)
    ]


def ratio_table(targets: pd.DataFrame) -> Rows:
    """Ours over the least of the peers', which may be one peer's calls and the other's time."""
    means = targets.groupby(["by", "name"], sort=False)[["calls", "seconds"]].mean()
    least = means.drop("switchflow").groupby("name", sort=False).min()
    ratios = (means.loc["switchflow"] / least).loc[least.index]
    ratios.loc["Geometric mean"] = np.exp(np.log(ratios).mean())
    return [
        {"Target": name, "Calls": f"{calls:.2f}", "CPU time": f"1/{1 / seconds:.0f}"}
        for name, calls, seconds in ratios.itertuples()
    ]


def light_mode(targets: pd.DataFrame) -> str:
    return f"The runs gave it {', '.join(f'{share:.3f}' for share in targets['upper_half'])}."


def error_table(targets: pd.DataFrame) -> Rows:
    return [
        {
            "Target": name,
            "Mean error": f"{runs['off'].mean():+.4f}",
            "Stated error": f"{runs['log_evidence_error'].mean():.4f}",
            "Spread over seeds": f"{runs['off'].std():.4f}" if len(runs) > 2 else "",
            "Within 3 errors": f"{(runs['off'].abs() <= 3 * runs['log_evidence_error']).sum()}"
            f" of {len(runs)}",
        }
        for name, runs in targets.groupby("name", sort=False)
    ]


def stan_table(stan: pd.DataFrame) -> Rows:
    return [
        {"Model": name, **_cost(runs), "Worst mean, in sd": f"{runs['mean_off'].max():.3f}"}
        | {"Worst spread": f"{runs['sd_off'].max():.1%}"}
        for name, runs in stan.groupby("name", sort=False)
    ]
