"""The command line: arguments and messages.

Every command's module loads at start-up. So each reaches the library through `sf`, whose names load
on first use, and imports anything that needs Arrow or the kernels, such as `rows`, inside its
function.
"""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from switchflow import progress
from switchflow.cli import (
    check,
    construct,
    density,
    export,
    fit,
    impute,
    infer,
    info,
    plot,
    predict,
    sample,
    score,
)
from switchflow.cli.messages import reported, standard_streams


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        with reported():
            return super().invoke(ctx)


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"switchflow {version('switchflow')}")
        raise typer.Exit


@app.callback()
def _switchflow(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Draws, intervals and densities from a table, a likelihood, a simulator or a map.

    \b
    Example:
      switchflow fit penguins.csv --target body_mass_g --given species,sex -o model.npz
      switchflow predict model.npz new_penguins.csv -o intervals.csv
      switchflow sample model.npz --at species=Gentoo,sex=female -n 1000 -o draws.csv
    """


# In the order of --help.
app.command()(fit.fit)
app.command()(predict.predict)
app.command()(sample.sample)
app.command()(impute.impute)
app.command()(score.score)
app.command()(check.check)
app.command()(infer.infer)
app.command()(construct.construct)
app.command()(density.from_density)
app.add_typer(plot.app, name="plot")
app.command()(export.export)
app.command()(info.info)


def main() -> None:
    """Run the command in `sys.argv`."""
    progress.on_command_line = True
    with standard_streams():
        # On Windows, Typer would expand `--target theta_*` against the files of the folder.
        app(prog_name="switchflow", windows_expand_args=False)
