"""`switchflow sample`."""

from pathlib import Path
from typing import Annotated

import typer

import switchflow as sf
from switchflow.cli.models import Asked, at_context, is_joint, parse_context
from switchflow.cli.options import At, FreshSeed, Items, ModelPath, box_option, parse_domain
from switchflow.cli.outputs import check_table_output
from switchflow.cli.tables import Keep, Reading, TableOutput, reads_tables

_MOST_DRAWS = 10**12


@reads_tables
def sample(
    model: ModelPath,
    *,
    at: At = None,
    given: Annotated[
        Path | None, typer.Option("--given", "-g", metavar="TABLE", help="A table of contexts.")
    ] = None,
    n: Annotated[
        int, typer.Option("-n", "--draws", min=0, metavar="COUNT", help="Draws for each context.")
    ] = 1000,
    seed: FreshSeed = None,
    output: TableOutput = None,
    keep: Keep = None,
    target: Asked = None,
    gaps: Annotated[
        bool, typer.Option("--gaps", help="For a joint model: leave gaps as its table has them.")
    ] = False,
    points: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="For a control: the points to move.")
    ] = None,
    domain: Annotated[Items, box_option("For a control: a box to draw points from.")] = None,
    reading: Reading,
) -> None:
    """Draw from a model, or move points with a control.

    With --given, the column `row` is the number of the context, from 0.

    \b
    Examples:
      switchflow sample model.npz --at species=Gentoo,flipper_length_mm=220 -n 1000 --seed 0
      switchflow sample model.npz --given new_rows.csv -n 1000 --keep id -o draws.parquet
      switchflow sample joint.npz --at sex=female -n 1000 -o synthetic.csv
      switchflow sample control.npz --domain 0:1,0:1 -n 1000 -o moved.csv
    """
    from switchflow.cli.rows import draws_at, draws_for_rows, moved_rows, moved_uniform
    from switchflow.tables.writing import with_gaps, write_table

    table = given or points
    check_table_output(output, model, table)
    if n > _MOST_DRAWS:
        raise ValueError(f"-n is {n:,}, and the limit is {_MOST_DRAWS:,} draws for each context")
    if sum(map(bool, (at, given, points, domain))) > 1:
        raise ValueError("pass only one of --at, --given, --points and --domain")
    if keep and not table:
        raise ValueError("--keep copies columns from a table, so it needs --given or --points")
    file = reading.open(table) if table else None
    whole = sf.load(model)
    loaded = at_context(whole, target, at, file, gaps)
    if isinstance(loaded, sf.Control):
        if file:
            batches = moved_rows(loaded, file, keep)
        elif domain:
            batches = moved_uniform(loaded, parse_domain(domain), n, seed)
        else:
            raise ValueError(f"{model} holds a control: pass the points, as --points or --domain")
    elif points or domain:
        raise ValueError(f"{model} holds a sampler: pass the context, as --at or --given")
    elif file:
        batches = draws_for_rows(loaded, file, n, seed, keep)
    else:
        batches = draws_at(loaded, parse_context(loaded, at, " or --given TABLE"), n, seed)
    if is_joint(whole):
        batches = ({name: with_gaps(cells) for name, cells in batch.items()} for batch in batches)
    write_table(batches, output)
    if is_joint(whole):
        loaded.exempt.warn()
