"""Reading the values of options that several commands share."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from switchflow.tables.names import Names

BATCH_VALUES = 2**19
"""About how many cells a command holds before it writes them."""


def output_option(text: str) -> Any:
    return typer.Option("--output", "-o", metavar="FILE", help=text)


def function_option(text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar="FILE.py:NAME", help=text)


def columns_option(text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar="COLUMNS", help=text)


def box_option(text: str = "A box. Repeat it for a union of boxes.") -> Any:
    return typer.Option(metavar="LOW:HIGH,...", help=text)


Items = list[str] | None
"""The values of an option that may be repeated."""

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]
ModelOutput = Annotated[Path, output_option("The model file to write.")]
At = Annotated[Items, typer.Option(metavar="NAME=VALUE,...", help="One context.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for other programs.")]
Seed = Annotated[int, typer.Option(min=0, help="Fixes the result.")]
FreshSeed = Annotated[
    int | None, typer.Option(min=0, help="Fixes the draws.  [default: fresh ones]")
]


def parse_bounds(text: str) -> tuple[str | None, str | None]:
    """`low:high`, each a number or a column's name. An end that is left out is None."""
    if text.count(":") != 1:
        raise ValueError(f"--bounds needs low:high, such as 0:1 or start:, not {text!r}")
    low, high = (end.strip() or None for end in text.split(":"))
    return low, high


def parse_domain(boxes: Iterable[str]) -> list[list[tuple[float, float]]]:
    """Each `--domain 0:1,0:2` as a box: a (low, high) per axis."""

    def interval(text: str) -> tuple[float, float]:
        try:
            low, high = map(float, text.split(":"))
        except ValueError:
            raise ValueError(
                f"--domain needs both ends of each axis, as low:high, such as 0:1,0:2, not {text!r}"
            ) from None
        return low, high

    return [list(map(interval, box.split(","))) for box in boxes]


def parse_pairs(values: Iterable[str] | None, option: str, example: str) -> dict[str, str]:
    """`a=1,b=2` by name. A comma with no `=` after it belongs to the value, as in `a=1,5`."""
    pairs: dict[str, str] = {}
    for text in values or ():
        for item in [text] if text.count("=") == 1 else re.split(r",(?=[^,=]*=)", text):
            name, equals, value = (part.strip() for part in item.partition("="))
            if not (name and equals):
                raise ValueError(f"{option} takes NAME=VALUE, such as {example}, not {item!r}")
            if name in pairs:
                raise ValueError(f"{option} names {name!r} twice")
            pairs[name] = value
    return pairs


def parse_named(values: list[str] | None, option: str, known: Sequence[str]) -> dict[str, str]:
    """`a=1,b=2` under the model's own names."""
    names, pairs = Names(known), parse_pairs(values, option, "species=Gentoo")
    return {names.names[names.index(name)]: value for name, value in pairs.items()}


def split(values: Iterable[str] | None) -> list[str]:
    """The items of an option that takes commas and may be repeated. Quotes protect a comma."""
    rows = (next(csv.reader([value], skipinitialspace=True), []) for value in values or ())
    return [item.strip() for row in rows for item in row if item.strip()]
