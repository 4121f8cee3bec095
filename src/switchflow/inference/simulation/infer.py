"""`infer`: the posterior of a simulator's parameters, given an observation."""

import warnings
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import nullcontext
from typing import Any

import numpy as np

from switchflow.arrays import Floats, whole_number
from switchflow.data.hashing import hash_rows
from switchflow.files import PathLike
from switchflow.fitting import interrupts
from switchflow.inference.checkpoints import Calls, Checkpoint
from switchflow.inference.evaluation import POINTWISE, check_executor, usual_chunk
from switchflow.inference.likelihood import NotConverged, space_of
from switchflow.inference.proposals import FromPrior, Proposal
from switchflow.inference.simulation.learnt import LEAST_ROWS
from switchflow.inference.simulation.resuming import Witness, trim
from switchflow.inference.simulation.rounds import Stage
from switchflow.inference.simulation.running import Checked, Runner, new_batch, simulations_of
from switchflow.inference.simulation.tables import read_observed, read_simulations
from switchflow.inference.space import Space
from switchflow.progress import progress
from switchflow.sampler.noise import entropy
from switchflow.sampler.simulated import SimulatedPosterior, Simulations
from switchflow.tables.table import DataWarning
from switchflow.train.loop import serial_blas

# A large budget goes out in about this many calls.
_CALLS = 100


def infer(
    simulator: Callable[..., Any] | None,
    prior: Any,
    observed: Any,
    *,
    budget: int = 10_000,
    seed: int | None = 0,
    executor: Executor | None = None,
    simulations: Any = None,
    vectorized: bool = True,
    chunk: int | None = None,
    checkpoint: PathLike | None = None,
    checkpoint_every: float = 10.0,
    resume: bool | Calls = False,
) -> SimulatedPosterior:
    """The posterior p(x | observed), from a likelihood that is learnt where it matters.

    This is sequential neural likelihood (Papamakarios, Sterratt and Murray 2019). A `DataWarning`
    says so if the simulator does not seem able to produce the observation, or if the run did not
    converge.

    Examples:
        >>> from scipy import stats
        >>> posterior = infer(lambda x, rng: rng.normal(x), [stats.norm()], [2.0], budget=1000)
        >>> round(float(posterior.summary()["mean"][0]))
        1

    Args:
        simulator: Takes (n, d) points, in the prior's order, to (n, c) outputs. A run fails by
            giving NaN or by raising. If it has an argument `rng`, that gets a NumPy generator.
            None if `simulations` are all there is.
        prior: A list or a dict by name of SciPy laws, or one joint law of SciPy or PyTorch.
        observed: (c,), or (k, c) for k independent observations; or a frame, dict or table file.
        budget: The most points to simulate.
        seed: Fixes the result, with or without an executor, if the simulator draws from `rng`.
        executor: Any `concurrent.futures.Executor`, to spread the simulations over.
        simulations: Ones that exist already, from any design: a pair (parameters, outputs), or a
            frame or table file with a column for each of the prior's names. They cost no budget.
        vectorized: False for a simulator that takes one point, (d,), to (c,).
        chunk: The points in one task, and in one call if `vectorized`.
        checkpoint: A file to keep the simulations in, written every `checkpoint_every` seconds.
        resume: True to go on from `checkpoint` if it is there; or the `calls` of any error,
            Ctrl-C included, that ended an earlier run.

    Raises:
        CallError: The simulator returned a wrong shape, or raised 40 exceptions in a row.
        NotConverged: Too few simulations succeeded.
    """
    if not (callable(simulator) or (simulator is None and simulations is not None)):
        raise TypeError(
            f"simulator must be a function, or None beside simulations=, not {simulator!r:.60}"
        )
    check_executor(executor)
    space, (rows, names) = space_of(prior), read_observed(observed)
    table = read_simulations(simulations, space, rows.shape[1], names)
    budget = whole_number(budget, "budget", 0 if len(table.x) else 2 * LEAST_ROWS)
    usual = max(usual_chunk(space.dim, vectorized), budget // _CALLS * vectorized)
    chunk = usual if chunk is None else whole_number(chunk, "chunk", 1)
    kept = Checkpoint(checkpoint, checkpoint_every, resume)
    fixed = kept.calls.facts["seed"] if seed is None and kept.calls.facts else entropy(seed)
    kept.recognise(function="simulator", seed=fixed, parameters=list(space.names))
    _recognise_problem(kept, space, rows)

    def stage() -> Stage:
        batches, rng = kept.calls.rounds, np.random.default_rng([fixed, 3, len(kept.calls.rounds)])
        known = Simulations.joined([table, simulations_of(kept.calls)] if batches else [table])
        has_flow = batches and "shares" in batches[-1]
        proposal = Proposal.from_arrays(batches[-1]) if has_flow else FromPrior(space)
        return Stage(space, rows, known, proposal, rng)

    try:
        if simulator is not None:
            function = Checked(simulator, vectorized, rows.shape[1], names, fixed)
            hint = POINTWISE * vectorized
            runner = Runner(
                function, "the simulator", space.names, kept.calls, chunk, executor, hint
            )
            with interrupts.raised() if checkpoint else nullcontext():
                _simulate(stage, runner, kept, budget)
        posterior = _conclude(stage(), kept.calls, {"seed": fixed, "outputs": names})
    except BaseException as error:
        # Whatever ends the run, even Ctrl-C with no checkpoint, carries the simulations out.
        vars(error).setdefault("calls", kept.calls)
        raise
    for doubt in posterior.doubts():
        warnings.warn(doubt, DataWarning, stacklevel=2)
    return posterior


def _simulate(stage: Callable[[], Stage], runner: Runner, kept: Checkpoint, budget: int) -> None:
    calls, batches = kept.calls, kept.calls.rounds
    trim(calls, budget)
    witness, made = Witness(kept), [len(calls)]
    with progress("Simulating", budget) as advance:

        def on_calls(count: int) -> None:
            if witness.agrees():
                kept.save_if_due()
            made[0] += count
            advance(count, f"Round {len(batches)}, {made[0]:,} simulations")

        advance(made[0])
        try:
            while len(calls) < budget:
                if not batches or batches[-1]["done"].all():
                    with serial_blas():
                        now = stage()
                        proposal, u = now.next_round(budget, budget - len(calls))
                    flow = proposal.to_arrays() if isinstance(proposal, Proposal) else {}
                    batches.append(new_batch(now.space.decode(u), now.observed.shape[1]) | flow)
                runner.fill(batches[-1], on_calls)
                # A fit may be long, and nothing is saved during it.
                kept.save()
        finally:
            kept.save()


def _conclude(stage: Stage, calls: Calls, record: dict[str, Any]) -> SimulatedPosterior:
    exception = calls.facts.get("exception")
    if stage.successes < LEAST_ROWS:
        message = (
            f"only {stage.successes} of {len(stage.simulations.x):,} simulations gave finite "
            f"outputs, and it takes {LEAST_ROWS}: narrow the prior, or raise the budget"
        )
        raise NotConverged(message + f"; one raised {exception}" * bool(exception), None, calls)
    failed = len(stage.simulations.x) - stage.successes
    counts = {"calls": len(calls), "rounds": len(calls.rounds), "failed": failed}
    with serial_blas():
        region = stage.last_region(len(calls))
        return stage.posterior(region, record | counts | {"exception": exception})


def _recognise_problem(kept: Checkpoint, space: Space, observed: Floats) -> None:
    """Earlier simulations were placed for one prior and one observation."""
    # Another machine may round the draws otherwise.
    prior = space.prior.sample(16, 0).astype(np.float32).astype(np.float64)
    for name, values in {"prior": prior, "observation": observed}.items():
        mark = int(hash_rows(values.T).sum())
        if kept.calls.facts.setdefault(name, mark) != mark:
            raise kept.refusal(f"another {name}")
