"""`switchflow construct`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import switchflow as sf
from switchflow.cli.functions import user_functions
from switchflow.cli.messages import note, say
from switchflow.cli.options import (
    AsJson,
    Seed,
    box_option,
    function_option,
    output_option,
    parse_domain,
)
from switchflow.cli.outputs import check_model_output


def construct(
    phi: Annotated[
        str,
        typer.Argument(
            metavar="FILE.py:NAME", help="The map, from (n, d) points to (n, d) points."
        ),
    ],
    *,
    domain: Annotated[list[str], box_option()],
    output: Annotated[Path | None, output_option("The file for the control.")] = None,
    method: Annotated[
        str, typer.Option(metavar="NAME", help="auto, geometric, maurey or ridge.")
    ] = "auto",
    pieces: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="COUNT", help="The most pieces to use.  [default: 10000 without --tol]"
        ),
    ] = None,
    tol: Annotated[
        float | None, typer.Option(help="Use the fewest pieces that bring both errors below this.")
    ] = None,
    density: Annotated[
        str | None,
        function_option(
            "The points' density up to a factor, or their law, such as a list of SciPy laws.  "
            "[default: uniform]"
        ),
    ] = None,
    log_density: Annotated[str | None, function_option("Or the density's logarithm.")] = None,
    jacobian: Annotated[str | None, function_option("The map's Jacobian, as (n, d, d).")] = None,
    inverse: Annotated[str | None, function_option("The map's inverse.")] = None,
    p: Annotated[float, typer.Option("--p", help="The exponent of the L^p error.")] = 2,
    seed: Seed = 0,
    path: Annotated[
        str | None, function_option("For maurey: maps path(t, x) from the identity to the map.")
    ] = None,
    velocity: Annotated[
        str | None, function_option("For maurey: a field velocity(t, y) whose flow is the map.")
    ] = None,
    low_discrepancy: Annotated[
        bool, typer.Option("--low-discrepancy", help="For maurey: draw neurons evenly.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Build a control that follows a map, with its errors.

    The Python files that you name are run. The TV error is on the scale from 0 to 2.

    \b
    Examples:
      switchflow construct maps.py:swirl --domain 0:1,0:1 --tol 0.02 -o control.npz
      switchflow construct maps.py:refl --domain 0:1,0:1 --method geometric --pieces 20000
      switchflow construct maps.py:comp --domain 0:1,0:0.5 --domain 0:0.5,0:1 --tol 0.05
      switchflow construct maps.py:tri --domain 0:1,0:1 --density maps.py:ripple --p 1
    """
    boxes = parse_domain(domain)
    with user_functions() as functions:
        target, law = functions.load(phi), None if density is None else functions.value(density)
        maps, field = functions.optional(path), functions.optional(velocity)
        extras = {"log_density": log_density, "jacobian": jacobian, "inverse": inverse}
        given: dict[str, Any] = {name: functions.optional(text) for name, text in extras.items()}
        check_model_output(output, *functions.modules)
        built = sf.construct(
            target, boxes, method, pieces, tol, law, p, seed,
            path=maps, velocity=field, low_discrepancy=low_discrepancy, **given,
        )  # fmt: skip
    if output is None:
        note("the control was not saved: name a file after -o to keep it")
    else:
        built.control.save(output)
        say(f"Wrote {output}")
    size = len(built.control)
    if as_json:
        print(json.dumps({"method": built.method, "pieces": size, **asdict(built.error)}, indent=2))
    else:
        print(f"{size:,} pieces, by method {built.method}\n{built.error}")
        error = built.error
        print(f"Without the density: L{p:g} norm {error.lp_domain:.3g}, sup norm {error.sup:.3g}")
