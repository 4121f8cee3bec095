"""`switchflow sample`."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import switchflow as sf
from switchflow.cli.options import (
    BATCH_VALUES,
    At,
    FreshSeed,
    Items,
    ModelPath,
    box_option,
    parse_context,
    parse_domain,
)
from switchflow.cli.questions import Asked, at_context, is_joint
from switchflow.cli.tables import (
    Keep,
    Reading,
    TableOutput,
    beside,
    check_table_output,
    copied_columns,
    reads_tables,
)
from switchflow.progress import progress
from switchflow.tables.table import CellError, DataWarning

if TYPE_CHECKING:
    from switchflow.sampler.protocol import SamplerLike
    from switchflow.tables.reading import TableFile

Batches = Iterator[dict[str, Any]]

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
    from switchflow.cli.push import moved_rows, moved_uniform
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
        batches = _draws_for_rows(loaded, file, n, seed, keep)
    else:
        batches = _draws_at(loaded, at, n, seed)
    if is_joint(whole):
        batches = ({name: with_gaps(cells) for name, cells in batch.items()} for batch in batches)
    write_table(batches, output)
    if is_joint(whole):
        loaded.exempt.warn()


def _draws_at(model: "SamplerLike", at: list[str] | None, n: int, seed: int | None) -> Batches:
    context = parse_context(model, at, " or --given TABLE")
    with progress("Drawing", n) as advance:
        for batch in model.written_batches(n, context, seed, _batch_size(model)):
            yield batch
            advance(len(batch[model.target_names[0]]))


def _draws_for_rows(
    model: "SamplerLike", file: "TableFile", n: int, seed: int | None, keep: list[str] | None
) -> Batches:
    from switchflow.sampler.inputs import table_matrix
    from switchflow.sampler.noise import entropy
    from switchflow.sampler.streams import Tally, as_input, model_blocks
    from switchflow.tables.writing import rows_of

    if not model.given_names:
        raise ValueError("the model has no context, so leave --given out")
    seed, size, tally = entropy(seed), _batch_size(model), Tally()
    copies = copied_columns(file, keep, model.given_names)
    with progress("Drawing") as advance:
        for block in model_blocks(file, model.givens.columns, copies):
            try:
                # The tally speaks once for all blocks.
                with warnings.catch_warnings(action="ignore", category=DataWarning):
                    contexts, first = as_input(block.table), tally.rows
                    batches = model.written_batches(n, contexts, seed, size, first)
            except CellError as error:
                raise block.located(error) from None
            tally.count_outside(model, table_matrix(block.table, model.givens.columns), block)
            for batch in batches:
                rows = next(iter(batch.values())) - first
                yield beside({name: rows_of(c, rows) for name, c in block.copies.items()}, batch)
                advance(len(rows))
            tally.rows += len(block)
    tally.warn()


def _batch_size(model: "SamplerLike") -> int:
    return BATCH_VALUES // max(len(model.target_names), 2)
