"""`switchflow from-density`."""

import json
from typing import Annotated

import typer

import switchflow as sf
from switchflow.cli.functions import user_functions
from switchflow.cli.messages import say
from switchflow.cli.options import AsJson, ModelOutput, box_option, parse_domain
from switchflow.cli.outputs import check_model_output


def from_density(
    target: Annotated[
        str,
        typer.Argument(
            metavar="FILE.py:NAME", help="The density, up to a factor: (n, d) points to n values."
        ),
    ],
    *,
    domain: Annotated[str, box_option("The box.")],
    output: ModelOutput,
    given: Annotated[
        int, typer.Option(min=0, metavar="COUNT", help="How many of the first axes are given.")
    ] = 1,
    tol: Annotated[
        float, typer.Option(help="The TV error allowed at any context, on the scale from 0 to 2.")
    ] = 0.02,
    as_json: AsJson = False,
) -> None:
    """Build a conditional sampler from a density, with no data.

    The Python file that you name is run. The first axes are given, and are called y0, y1, ...; the
    others are x0, x1, ...

    \b
    Examples:
      switchflow from-density densities.py:banana --domain -3:3,-2:6 -o banana.npz
      switchflow sample banana.npz --at y0=1.5 -n 1000 -o draws.csv
      switchflow from-density densities.py:helix --domain 0:3,-2:2,-2:2 --given 2 -o helix.npz
    """
    [box] = parse_domain([domain])
    with user_functions() as functions:
        density = functions.load(target)
        check_model_output(output, *functions.modules)
        model = sf.from_density(density, box, given, tol)
    model.save(output)
    say(f"Wrote {output}")
    facts = {key: model.record[key] for key in ("tv", "contexts_measured")}
    if as_json:
        print(json.dumps({"pieces": len(model.flow.pieces), **facts}, indent=2))
    else:
        where = f" at the worst of {facts['contexts_measured']:,} contexts" if given else ""
        print(f"{len(model.flow.pieces):,} pieces\nTV error {facts['tv']:.3g}{where}")
