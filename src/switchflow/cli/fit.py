"""`switchflow fit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import switchflow as sf
from switchflow.cli.fit_files import FitFiles
from switchflow.cli.messages import note, say
from switchflow.cli.models import is_joint
from switchflow.cli.options import (
    Items,
    ModelOutput,
    Seed,
    columns_option,
    parse_bounds,
    parse_pairs,
    split,
)
from switchflow.cli.tables import (
    Groups,
    NoGroups,
    Reading,
    TablePath,
    Weights,
    read_groups,
    reads_tables,
)
from switchflow.tables.table import listed


@reads_tables
def fit(
    table: TablePath,
    *,
    target: Annotated[Items, columns_option("The columns to draw.", "--target", "-t")] = None,
    given: Annotated[Items, columns_option("The context, if any.", "--given", "-g")] = None,
    columns: Annotated[Items, columns_option("For a joint model: only these.", "--columns")] = None,
    output: ModelOutput,
    bounds: Annotated[
        Items,
        typer.Option(
            metavar="NAME=LOW:HIGH",
            help="Bounds of targets: numbers or columns. An end that is left out may be "
            "inferred; inf keeps it open.",
        ),
    ] = None,
    weights: Weights = None,
    groups: Groups = None,
    no_groups: NoGroups = False,
    encoding: Annotated[
        Items,
        typer.Option(
            metavar="NAME=KIND",
            help="Override a column's encoding: linear, log, heavy, continuous, grid, category or "
            "periodic.",
        ),
    ] = None,
    optional: Annotated[
        Items, columns_option("Context columns that queries may leave out; '*' for all.")
    ] = None,
    effort: Annotated[float, typer.Option(help="Scales the training time.")] = 1.0,
    seed: Seed = 0,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the checkpoint, if there is one.")
    ] = False,
    checkpoint: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Where a long fit keeps its state.  [default: OUTPUT.checkpoint]"
        ),
    ] = None,
    checkpoint_every: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="The time between checkpoints.")
    ] = 60.0,
    reading: Reading,
) -> None:
    """Fit the density of some columns of a table, given others.

    Without --target it fits a joint model, which answers for any columns given any others.

    COLUMNS are names, positions from 1, ranges (2-5, a:b), patterns (theta_*), `last`, or `rest`
    for all the others. Columns without a header are named c1, c2, ...

    \b
    Examples:
      switchflow fit penguins.csv --target body_mass_g,bill_length_mm --given species -o model.npz
      switchflow fit penguins.csv -o joint.npz
      switchflow fit data.txt --target last --given rest -o model.npz
      switchflow fit runs/ --target 'theta_*' --given rest --bounds 'theta_*=0:1' -o model.npz
      torchrun --nproc-per-node 8 -m switchflow fit runs/ -t 'theta_*' -g rest -o model.npz --resume
    """
    if target and columns:
        raise ValueError("pass --target for one question, or --columns for a joint model")
    others = {
        "--given": given,
        "--optional": optional,
        "--resume": resume,
        "--checkpoint": checkpoint,
    }
    for option, value in others.items():
        if value and not target:
            raise ValueError(f"{option} needs --target, without which the fit is a joint model")
    files = FitFiles(output, checkpoint, resumable=bool(target))
    files.check(table, resume)
    if not 0 < effort < float("inf"):
        raise ValueError(f"--effort must be a positive number, not {effort}")
    pairs = parse_pairs(bounds, "--bounds", "mass=0:")
    limits = {spec: parse_bounds(text) for spec, text in pairs.items()}
    kinds = parse_pairs(encoding, "--encoding", "year=category")
    grouping = read_groups(groups, no_groups)

    with files.kept_if_stopped():
        file, asked, known = reading.open(table), split(target or columns) or None, split(given)
        # The names that are asked for show which row is the header.
        header = file.names([*(asked or ()), *known])
        shared: dict[str, Any] = {
            "bounds": {name: ends for spec, ends in limits.items() for name in file.select([spec])},
            "encodings": {name: k for spec, k in kinds.items() for name in file.select([spec])},
            "weights": weights,
            "groups": grouping,
            "effort": effort,
            "seed": seed,
        }
        if target:
            model: Any = sf.fit(
                file,
                known,
                target=asked,
                optional=optional == ["*"] or split(optional),
                checkpoint=files.checkpoint,
                checkpoint_every=checkpoint_every,
                resume=resume,
                distributed=True,
                **shared,
            )
        elif files.writes:
            model = sf.fit_joint(file, columns=asked, **shared)
    if not files.writes:
        return
    files.finish(model)
    if target and given is None:
        used = len(model.target_names) + bool(weights) + len(file.select(split(groups)))
        if len(header) > used:
            note("the model has no context; --given rest would use all the other columns")
    say(f"Wrote {output}: {_described(model)}, from {model.record['rows']:,} rows")


def _described(model: Any) -> str:
    if is_joint(model):
        return f"a joint model of {len(model.names)} columns"
    context = f" given {listed(model.given_names, 6)}" if model.given_names else ""
    return listed(model.target_names, 6) + context
