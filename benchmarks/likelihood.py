"""`from_likelihood` beside nautilus and pocoMC. Writes docs/benchmarks/likelihood.md.

python -m benchmarks.likelihood [NAME ...] [--seeds 10] [--sampler nautilus] [--data FOLDER]

Each run is stored as it ends, and none that is stored is run again. A peer needs only NumPy, SciPy
and itself, so it can run from an environment of its own. FOLDER holds posteriordb's zipped files.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from benchmarks import store
from benchmarks.likelihoods import STAN_MODELS, TARGETS, stan_model

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks" / "likelihood.md"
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


def measure(name: str, sampler: str, seed: int, data: Path) -> dict:
    if name in TARGETS:
        log_likelihood, prior = TARGETS[name].log_likelihood, [stats.uniform()] * TARGETS[name].dim
    else:
        log_likelihood, prior, reference = stan_model(name, data)
    started = time.process_time()
    x, weights, figures = SAMPLERS[sampler](log_likelihood, prior, seed)
    weights = weights / weights.sum()
    figures |= {"seconds": time.process_time() - started, "ess": 1 / (weights @ weights)}
    if name in TARGETS:
        off = figures.pop("log_evidence") - TARGETS[name].log_evidence
        return figures | {"off": off, "upper_half": weights @ (x[:, 0] > 0.5)}
    mean, sd = weights @ x, reference.std(axis=0)
    return figures | {
        "mean_off": abs((mean - reference.mean(axis=0)) / sd).max(),
        "sd_off": abs(np.sqrt(weights @ (x - mean) ** 2) / sd - 1).max(),
    }


def _runs(name: str, sampler: str = "switchflow") -> dict:
    """Each figure over the stored seeds."""
    runs = [v for k, v in store.read("likelihood").items() if k.startswith(f"{name} {sampler} ")]
    return {key: np.array([run[key] for run in runs]) for key in runs[0]} if runs else {}


def _cost(runs: dict) -> list:
    calls, ess, seconds = (runs[key].mean() for key in ("calls", "ess", "seconds"))
    failed = int((1 - runs.get("converged", np.ones(1))).sum())
    count = f"{len(runs['calls'])}" + f" ({failed} failed)" * bool(failed)
    return [count, f"{calls:,.0f}", f"{ess:,.0f}", f"{seconds:.0f}"]


def write_page() -> None:
    spread = ["Spread over seeds", "Within 3 errors"]
    cost = ["Runs", "Calls", "Effective size", "CPU s"]
    costs = [
        [name, sampler, *_cost(runs), f"{abs(runs['off']).mean():.3f}"]
        for name in TARGETS
        for sampler in SAMPLERS
        if (runs := _runs(name, sampler))
    ]
    errors = [
        [
            name,
            f"{runs['off'].mean():+.4f}",
            f"{runs['log_evidence_error'].mean():.4f}",
            f"{runs['off'].std(ddof=1):.4f}" if len(runs["off"]) > 2 else "",
            f"{(abs(runs['off']) <= 3 * runs['log_evidence_error']).sum()} of {len(runs['off'])}",
        ]
        for name in TARGETS
        if (runs := _runs(name))
    ]
    models = [
        [name, *_cost(runs), f"{runs['mean_off'].max():.3f}", f"{runs['sd_off'].max():.1%}"]
        for name in STAN_MODELS
        if (runs := _runs(name))
    ]
    light = ", ".join(f"{share:.3f}" for share in _runs("two_modes10").get("upper_half", []))
    PAGE.write_text(f"""# From a likelihood

`python -m benchmarks.likelihood` writes this page. Each sampler is at its defaults, asked for an
effective size of {ESS:,}, on one thread of a busy two-core x86-64 machine. Figures are means over
the runs, which have seeds from 0. A sampler that has no row was not run. The targets are in
`benchmarks/likelihoods.py`, and their names end in the number of parameters. The defaults were
tuned on them. A run that failed raised `NotConverged`, and its best result is counted.

## Cost

{store.table(["Target", "Sampler", *cost, "Absolute error of log Z"], costs)}

The light mode of `two_modes10` has a weight of 0.05. The runs gave it {light}.

## Whether the stated error of log Z holds

{store.table(["Target", "Mean error", "Stated error", *spread], errors)}

## Beside Stan

Three models of [posteriordb](https://github.com/stan-dev/posteriordb), against its 10,000
reference draws. Eight schools is in its centred form.

{store.table(["Model", *cost, "Worst mean, in sd", "Worst spread"], models)}
""")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="By default all; Stan's models need --data.")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--sampler", choices=SAMPLERS, default="switchflow")
    parser.add_argument("--data", type=Path)
    options = parser.parse_args()
    names = options.names or [*TARGETS, *(STAN_MODELS if options.data else ())]
    if options.sampler == "switchflow":
        # Loading the kernels is not timed.
        switchflow(lambda x: -abs(x[:, 0] ** 2 - 1), [stats.norm()], 0)
    for seed in range(options.seeds):
        for name in names:
            if (key := f"{name} {options.sampler} {seed}") not in store.read("likelihood"):
                store.record("likelihood", key, measure(name, options.sampler, seed, options.data))
    write_page()


if __name__ == "__main__":
    main()
