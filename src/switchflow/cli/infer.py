"""`switchflow infer`."""

import json
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from switchflow.cli.functions import Functions, user_functions
from switchflow.cli.messages import note, say
from switchflow.cli.options import AsJson, check_model_output

if TYPE_CHECKING:
    from switchflow.sampler.posterior import Posterior


def infer(
    *,
    likelihood: Annotated[
        str, typer.Option(metavar="FILE.py:NAME", help="The log-likelihood: (n, d) to n values.")
    ],
    prior: Annotated[
        str,
        typer.Option(metavar="FILE.py:NAME", help="A list or dict of SciPy laws, or a joint law."),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The model file to write.")
    ],
    ess: Annotated[int, typer.Option(min=1, help="The effective sample size to reach.")] = 10_000,
    pointwise: Annotated[
        bool, typer.Option("--pointwise", help="The function takes one point at a time.")
    ] = False,
    workers: Annotated[int, typer.Option(min=1, help="Processes to spread the calls over.")] = 1,
    max_calls: Annotated[
        int | None, typer.Option(min=1, help="The most points to evaluate.  [default: a million]")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Fixes the result.")] = 0,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the calls of a run that did not finish.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Find the posterior and the evidence of a likelihood.

    The Python files that you name are run. Until the run has finished, its calls are kept beside
    the output, in FILE.checkpoint.

    \b
    Examples:
      switchflow infer --likelihood model.py:log_likelihood --prior model.py:prior -o post.npz
      switchflow sample post.npz -n 5000 -o draws.csv
      switchflow plot corner post.npz -o corner.png
    """
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    from switchflow.files import is_stream
    from switchflow.inference.evaluation import CallError
    from switchflow.inference.likelihood import NotConverged, from_likelihood

    checkpoint = None if is_stream(output) else output.with_name(f"{output.name}.checkpoint")
    pool = ProcessPoolExecutor(workers, get_context("spawn")) if workers > 1 else nullcontext()
    with user_functions() as functions, pool as executor:
        function, law = functions.load(likelihood), functions.value(prior)
        check_model_output(output, *functions.modules)
        try:
            posterior = from_likelihood(
                _InWorker(likelihood) if executor else function,
                law,
                ess=ess,
                seed=seed,
                executor=executor,
                vectorized=not pointwise,
                max_calls=max_calls,
                checkpoint=checkpoint,
                resume=resume,
            )
        except (CallError, NotConverged, KeyboardInterrupt):
            if checkpoint and checkpoint.exists():
                note(f"the calls so far are in {checkpoint}; go on with --resume")
            raise
    posterior.save(output)
    if checkpoint:
        checkpoint.unlink(missing_ok=True)
    say(f"Wrote {output}")
    _report(posterior, as_json)


@dataclass(frozen=True)
class _InWorker:
    """A function that travels as its name, since another process cannot import its module."""

    name: str

    def __call__(self, x: Any) -> Any:
        return _loaded(self.name)(x)


@cache
def _loaded(name: str) -> Callable[..., Any]:
    return Functions().load(name)


def _report(posterior: "Posterior", as_json: bool) -> None:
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
    print(f"log evidence {posterior.log_evidence:.3f} +- {posterior.log_evidence_error:.3f}")
    print(f"effective size {posterior.ess:,.0f} from {record['calls']:,} calls")
