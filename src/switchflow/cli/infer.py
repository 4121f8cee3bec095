"""`switchflow infer`."""

import json
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

import switchflow as sf
from switchflow.cli.functions import Functions, user_functions
from switchflow.cli.messages import note, say
from switchflow.cli.options import AsJson, ModelOutput, Seed, function_option
from switchflow.cli.outputs import check_model_output, checkpoint_beside
from switchflow.cli.tables import Reading, reads_tables


@reads_tables
def infer(
    *,
    likelihood: Annotated[
        str | None, function_option("The log-likelihood: (n, d) to n values.")
    ] = None,
    simulator: Annotated[str | None, function_option("The simulator: (n, d) to (n, c).")] = None,
    prior: Annotated[str, function_option("A list or dict of SciPy laws, or a joint law.")],
    output: ModelOutput,
    observed: Annotated[
        str | None,
        typer.Option(
            metavar="TABLE", help="A row for each observation; or FILE.py:NAME, or 1,2,3."
        ),
    ] = None,
    simulations: Annotated[
        Path | None,
        typer.Option(metavar="TABLE", help="Simulations that exist; or an earlier posterior."),
    ] = None,
    budget: Annotated[
        int | None, typer.Option(min=0, help="The most simulations.  [default: 10000]")
    ] = None,
    ess: Annotated[
        int | None, typer.Option(min=1, help="The effective size to reach.  [default: 10000]")
    ] = None,
    pointwise: Annotated[
        bool, typer.Option("--pointwise", help="The function takes one point at a time.")
    ] = False,
    workers: Annotated[int, typer.Option(min=1, help="Processes to spread the calls over.")] = 1,
    max_calls: Annotated[
        int | None, typer.Option(min=1, help="The most points to evaluate.  [default: a million]")
    ] = None,
    seed: Seed = 0,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the calls of a run that did not finish.")
    ] = False,
    as_json: AsJson = False,
    reading: Reading,
) -> None:
    """Find the posterior of a likelihood or a simulator.

    The Python files that you name are run. Until the run has finished, its calls are kept beside
    the output, in FILE.checkpoint. --ess and --max-calls go with a likelihood; --observed, --budget
    and --simulations with a simulator, for which --simulations may also stand in.

    \b
    Examples:
      switchflow infer --likelihood model.py:log_likelihood --prior model.py:prior -o post.npz
      switchflow infer --simulator model.py:run --prior model.py:prior --observed y.csv -o post.npz
      switchflow sample post.npz -n 5000 -o draws.csv
      switchflow plot corner post.npz -o corner.png
    """
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    from switchflow.flow.model_file import is_model_file

    exact = _given(likelihood=likelihood, ess=ess, max_calls=max_calls)
    learnt = _given(simulator=simulator, observed=observed, budget=budget, simulations=simulations)
    if exact and learnt:
        one, other = (next(iter(names)).replace("_", "-") for names in (exact, learnt))
        raise ValueError(f"--{one} is for a likelihood, and --{other} for a simulator")
    if not (likelihood or (observed and (simulator or simulations))):
        raise ValueError("name a --likelihood, or a --simulator and what was --observed")
    checkpoint = checkpoint_beside(output)
    pool = ProcessPoolExecutor(workers, get_context("spawn")) if workers > 1 else nullcontext()
    with user_functions() as functions, pool as executor:
        function: Any = functions.optional(name := likelihood or simulator)
        law, data = functions.value(prior), observed and _observed(observed, functions)
        read = [path for path in (data, simulations) if isinstance(path, Path)]
        check_model_output(output, *functions.modules, *read)
        data = reading.open(data) if isinstance(data, Path) else data
        earlier: Any = simulations
        if simulations and not (simulations.is_file() and is_model_file(simulations)):
            earlier = reading.open(simulations)
        function = _InWorker(name) if executor and name else function
        options = _given(seed=seed, executor=executor, checkpoint=checkpoint, resume=resume)
        options |= _given(ess=ess, max_calls=max_calls, budget=budget, vectorized=not pointwise)
        try:
            posterior = (
                sf.from_likelihood(function, law, **options)
                if likelihood
                else sf.infer(function, law, data, simulations=earlier, **options)
            )
        except (sf.CallError, sf.NotConverged, KeyboardInterrupt):
            if checkpoint and checkpoint.exists():
                note(f"the calls so far are in {checkpoint}; go on with --resume")
            raise
    posterior.save(output)
    if checkpoint:
        checkpoint.unlink(missing_ok=True)
    say(f"Wrote {output}")
    _report(posterior, as_json)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _observed(text: str, functions: Functions) -> Any:
    if ".py:" in text:
        return functions.data(text)
    try:
        return [float(cell) for cell in text.split(",")]
    except ValueError:
        return Path(text)


@dataclass(frozen=True)
class _InWorker:
    """A function that travels as its name, since another process cannot import its module."""

    name: str

    def __call__(self, x: Any, **options: Any) -> Any:
        return _loaded(self.name)(x, **options)

    @property
    def __signature__(self) -> Signature:
        """Shows whether the function takes an `rng`."""
        return signature(_loaded(self.name))


@cache
def _loaded(name: str) -> Callable[..., Any]:
    return Functions().load(name)


def _report(posterior: "sf.Posterior", as_json: bool) -> None:
    summary, record = dict(posterior.summary()), posterior.record
    names = list(summary.pop("target"))
    rows = {name: {key: float(v[j]) for key, v in summary.items()} for j, name in enumerate(names)}
    if as_json:
        print(json.dumps(record | {"parameters": rows}, indent=2))
        return
    width = max(map(len, names))
    print(" " * width + "".join(f"{key:>13}" for key in summary))
    for name, row in rows.items():
        print(f"{name:{width}}" + "".join(f"{value:13.6g}" for value in row.values()))
    if isinstance(posterior, sf.SimulatedPosterior):
        print(f"p-value of the observation {posterior.p_value:.2g}\n{posterior.coverage}")
        print(f"{len(posterior.simulations.x):,} simulations, of which {record['failed']:,} failed")
        return
    print(f"log evidence {posterior.log_evidence:.3f} +- {posterior.log_evidence_error:.3f}")
    print(f"effective size {posterior.ess:,.0f} from {record['calls']:,} calls")
