"""`switchflow plot`, with a command for each picture."""

from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any

import typer

import switchflow as sf
from switchflow.cli.functions import user_functions
from switchflow.cli.messages import say
from switchflow.cli.models import (
    Asked,
    Known,
    at_context,
    is_joint,
    load_control,
    load_sampler,
    of_rows,
    parse_context,
    selected,
)
from switchflow.cli.options import (
    At,
    Items,
    ModelPath,
    Seed,
    box_option,
    columns_option,
    function_option,
    output_option,
    parse_domain,
    parse_named,
    split,
)
from switchflow.cli.outputs import check_output
from switchflow.cli.tables import Reading, TablePath, reads_tables

if TYPE_CHECKING:
    from switchflow.tables.reading import TableFile

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Draw a picture of a sampler or a control."
)

# Of a longer table, this many rows are chosen at random.
_MOST_ROWS = 100_000

Output = Annotated[Path, output_option("A .png, .svg or .pdf file.")]
Shown = Annotated[Items, columns_option("The targets to show.  [default: all]", "--target", "-t")]
Data = Annotated[Path | None, typer.Option(metavar="TABLE", help="Rows to lay over the picture.")]
Plane = Annotated[str, typer.Option(metavar="I,J", help="The two axes to show, from 0.")]


@app.command()
@reads_tables
def corner(
    model: ModelPath,
    *,
    output: Output,
    at: At = None,
    truth: Annotated[
        Items, typer.Option(metavar="NAME=VALUE,...", help="The targets' true values.")
    ] = None,
    data: Data = None,
    target: Shown = None,
    seed: Seed = 0,
    reading: Reading,
) -> None:
    """Draws at one context: each target, and each pair.

    \b
    Example:
      switchflow plot corner model.npz --at species=Gentoo,sex=female -o corner.png
    """
    plot, sampler = _pictures(output, model, data), load_sampler(model, "plot corner")
    if is_joint(sampler):
        sampler, target = at_context(sampler, target, at), None
    shown = selected(sampler.target_names, target)
    known = parse_named(truth, "--truth", sampler.target_names)
    columns = [c for c in sampler.targets.columns if c.name in (shown or sampler.target_names)]
    if file := data and reading.open(data):
        file.names([column.name for column in columns])
        columns += [c for c in sampler.givens.columns if c.labels and file.has(c.name)]
    figure = plot.corner(
        sampler,
        parse_context(sampler, at),
        truth=dict.fromkeys(sampler.target_names) | known if known else None,
        data=_rows(file, columns) if file else None,
        targets=shown or None,
        seed=seed,
    )
    _write(figure, output)


@app.command()
@reads_tables
def bands(
    model: ModelPath,
    *,
    output: Output,
    against: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The context column along the axis.")
    ] = None,
    at: Annotated[
        Items,
        typer.Option(metavar="NAME=VALUE,...", help="Other columns.  [default: typical ones]"),
    ] = None,
    data: Data = None,
    target: Shown = None,
    reading: Reading,
) -> None:
    """The median and central intervals against one context column.

    \b
    Example:
      switchflow plot bands model.npz --against flipper_length_mm --data penguins.csv -o bands.png
    """
    plot, sampler = _pictures(output, model, data), load_sampler(model, "plot bands")
    along = [against] if against else []
    if is_joint(sampler):
        if not against:
            raise ValueError("a joint model needs --against, the column along the axis")
        known = [*selected(sampler.names, along), *parse_named(at, "--at", sampler.names)]
        sampler, target = sampler.question(selected(sampler.names, target) or None, known), None
    columns = [*sampler.targets.columns, *sampler.givens.columns]
    figure = plot.bands(
        sampler,
        next(iter(selected(sampler.given_names, along)), None),
        at=parse_named(at, "--at", sampler.given_names),
        data=_rows(reading.open(data), columns) if data else None,
        targets=selected(sampler.target_names, target) or None,
    )
    _write(figure, output)


@app.command()
@reads_tables
def calibration(
    model: ModelPath,
    table: TablePath,
    *,
    output: Output,
    target: Shown = None,
    given: Known = None,
    seed: Seed = 0,
    reading: Reading,
) -> None:
    """Ranks and coverage on rows that the model was not fitted on.

    \b
    Example:
      switchflow plot calibration model.npz test.csv -o calibration.png
    """
    plot, sampler = _pictures(output, model, table), load_sampler(model, "plot calibration")
    file, asked = reading.open(table), target if is_joint(sampler) else None
    sampler = of_rows(sampler, asked, given, file, whole=True)
    shown = selected(sampler.target_names, None if asked else target) or None
    # Too many to show are refused before the long work.
    plot.figures.chosen_targets(sampler.target_names, shown)
    _write(plot.calibration(sf.check(sampler, file, seed=seed), targets=shown), output)


@app.command()
def predictive(
    model: ModelPath,
    *,
    output: Output,
    show: Annotated[Items, columns_option("The outputs.  [default: all]")] = None,
) -> None:
    """A simulator's outputs at the posterior, beside the observations.

    \b
    Example:
      switchflow plot predictive post.npz -o predictive.png
    """
    plot, posterior = _pictures(output, model), load_sampler(model, "plot predictive")
    if not isinstance(posterior, sf.SimulatedPosterior):
        raise ValueError(f"{model} holds no simulations: it must come from infer --simulator")
    shown = selected(posterior.output_names, show) or None
    _write(plot.predictive(posterior, outputs=shown), output)


@app.command()
def grid(
    model: ModelPath,
    *,
    output: Output,
    domain: Annotated[list[str], box_option()],
    phi: Annotated[
        str | None, function_option("The map to compare; its file is run.", "--map")
    ] = None,
    at: At = None,
    plane: Plane = "0,1",
) -> None:
    """A grid moved by a control, beside its target.

    \b
    Example:
      switchflow plot grid control.npz --domain 0:1,0:1 --map maps.py:swirl -o grid.png
    """
    plot, control, boxes = _pictures(output, model), load_control(model, at), parse_domain(domain)
    with user_functions() as functions:
        figure = plot.grid(control, boxes, functions.optional(phi), plane=_axes(plane))
    _write(figure, output)


@app.command()
def weights(model: ModelPath, *, output: Output, at: At = None, target: Asked = None) -> None:
    """The weights theta(t) of a control, or of a sampler at one context.

    \b
    Example:
      switchflow plot weights control.npz -o weights.png
    """
    _write(_pictures(output, model).weights(load_control(model, at, target)), output)


@app.command()
def animate(
    model: ModelPath,
    *,
    output: Annotated[Path, output_option("A .gif file.")],
    at: At = None,
    domain: Annotated[Items, box_option()] = None,
    plane: Plane = "0,1",
    frames: Annotated[int, typer.Option(min=2, max=1000, help="The number of times.")] = 40,
) -> None:
    """The density that the flow carries: a sampler's noise, or the uniform one on --domain.

    \b
    Examples:
      switchflow plot animate model.npz --at species=Gentoo,sex=female -o flow.gif
      switchflow plot animate control.npz --domain 0:1,0:1 -o flow.gif
    """
    plot = _pictures(output, model, animated=True)
    loaded: Any = sf.load(model)
    if is_joint(loaded):
        raise ValueError("a joint model's controls each move one column: see plot weights")
    given = at if isinstance(loaded, sf.Control) else parse_context(loaded.factors[-1], at)
    boxes = parse_domain(domain) if domain else None
    _write(plot.animate(loaded, given, domain=boxes, plane=_axes(plane), frames=frames), output)


def _pictures(output: Path, *inputs: Path | None, animated: bool = False) -> ModuleType:
    """The plotting module, once it is clear that the picture can be written."""
    from switchflow import plot

    check_output(output, *inputs)
    plot.figures.check_format(output, animated)
    plot.figures.plt.switch_backend("agg")  # Needs no display.
    return plot


def _write(picture: Any, output: Path) -> None:
    from switchflow.plot import save

    save(picture, output)
    say(f"Wrote {output}")


def _axes(text: str) -> list[int]:
    parts = split([text])
    if not all(part.isdecimal() for part in parts):
        raise ValueError(f"--plane takes two axes, such as 0,2, not {text!r}")
    return list(map(int, parts))


def _rows(file: "TableFile", columns: Any) -> dict[str, Any]:
    """The table's rows, or a uniform sample of them, in memory that does not grow with the file."""
    from switchflow.data.reservoir import Reservoir
    from switchflow.sampler.streams import as_input, model_blocks

    kept = Reservoir(_MOST_ROWS, salt=0)
    for block in model_blocks(file, columns):
        kept.add_alike(block.table)
    return as_input(kept.sample().columns)
