"""The options for reading a table file, which every command that takes one shares."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from switchflow.cli.options import Items, columns_option, output_option, split

if TYPE_CHECKING:
    from switchflow.tables.reading import TableFile

TablePath = Annotated[
    Path,
    typer.Argument(
        metavar="TABLE", help="A CSV, Parquet or Excel file, a folder, or - for standard input."
    ),
]
TableOutput = Annotated[
    Path | None,
    output_option("A .csv, .tsv, .csv.gz or .parquet file.  [default: CSV on standard output]"),
]
Keep = Annotated[Items, columns_option("Columns to copy to the output, such as IDs; '*' for all.")]
Weights = Annotated[str | None, typer.Option(metavar="COLUMN", help="How much each row counts.")]
Groups = Annotated[
    Items,
    columns_option("Which rows belong together, as by a subject's ID.  [default: found from them]"),
]
NoGroups = Annotated[bool, typer.Option("--no-groups", help="The rows are independent.")]


def read_groups(groups: list[str] | None, no_groups: bool) -> list[str] | bool | None:
    """The argument `groups` that the two options mean."""
    if groups and no_groups:
        raise ValueError("pass --groups or --no-groups, not both")
    return False if no_groups else split(groups) or None


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


@dataclass(frozen=True)
class Reading:
    """What the user said about the table file. Each field is an option."""

    separator: Annotated[str | None, _option("CHAR", "One character, tab or space.")] = None
    decimal: Annotated[str | None, _option("MARK", "The decimal mark: '.' or ','.")] = None
    date_order: Annotated[str | None, _option("ORDER", "For dates: dmy, mdy or ymd.")] = None
    charset: Annotated[str, _option("NAME", "The text's encoding, such as cp1252.")] = "utf-8"
    sheet: Annotated[str | None, _option("NAME", "The sheet of a workbook.")] = None
    header: Annotated[int | None, _option("ROW", "The row of names; 0 if there is none.")] = None
    names: Annotated[Items, _option("NAMES", "A name for every column.")] = None
    skip_rows: Annotated[Items, _option("ROWS", "Rows to leave out, from 1.")] = None
    missing: Annotated[Items, _option("CELLS", "More marks of a gap, as -999.")] = None
    not_missing: Annotated[Items, _option("LABELS", "Real labels, such as NA.")] = None

    def open(self, path: Path) -> "TableFile":
        """The table at `path`."""
        from switchflow.tables.reading import TableFile

        lists = {name: split(getattr(self, name)) for name in ("names", "missing", "not_missing")}
        rows = split(self.skip_rows)
        if not all(row.isdecimal() for row in rows):
            raise ValueError(f"--skip-rows takes row numbers, such as 2,7, not {','.join(rows)!r}")
        return TableFile(path, **vars(self) | lists | {"skip_rows": set(map(int, rows))})


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the fields of `Reading` as options, and pass them on as its `reading`."""
    shared = inspect.signature(Reading).parameters
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]

    @functools.wraps(command)
    def with_options(**values: Any) -> None:
        reading = Reading(**{name: values.pop(name) for name in shared})
        command(**values, reading=reading)

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in [*own, *shared.values()]]
    vars(with_options)["__signature__"] = inspect.Signature(parameters)
    with_options.__annotations__ = {p.name: p.annotation for p in parameters}
    return with_options
