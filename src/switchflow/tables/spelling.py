"""What the text of one cell means: a number, a label or nothing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

EMPTY_LABELS = frozenset(
    {"", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "\\N"}
    | {"#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"}
)
"""Empty in any column. "None", "-" and "Na" are not here, because they are often labels."""

_EMPTY_NUMBERS = frozenset(
    {label.casefold() for label in EMPTY_LABELS}
    | {"none", "nil", "missing", "n.a.", "#na", "-nan", "?", ".", "..", "-", "--", "---"}
    | {"\N{EN DASH}", "\N{EM DASH}", "#nv", "#wert!", "#zahl!"}
)
_WORDS = {"true": 1.0, "false": 0.0} | {
    sign + word: float(sign + "inf")
    for sign in ("", "+", "-")
    for word in ("inf", "infinity", "\N{INFINITY}")
}
# The typographic minus, the full-width minus and point, and the curly apostrophe of 1'234.
_SIGNS = str.maketrans("\u2212\uff0d\uff0e\u2019", "--.'")
_NUMBER = {
    point: re.compile(
        rf"(?P<sign>[+-]?)(?=\{point}?\d)"
        rf"(?P<whole>\d*|[1-9]\d{{0,2}}(?P<group>[{other}' ])\d{{3}}(?:(?P=group)\d{{3}})*)"
        rf"(?:\{point}(?P<part>\d*))?(?:[eEdD](?P<power>[+-]?\d+))?"
    )
    for point, other in (".,", ",.")
}
# A quantity that carries a unit, a currency, a limit or a sign that we do not read.
_MEASURE = re.compile(
    r"[$€£¥<>≤≥~(] ?[-+]?\d|\W?\d+([.,]\d+\D*$| ?%| [^\W\d]{1,4}$| ?[$€£¥°]|[-*]$)"
)
# What a spreadsheet would run as a formula, behind any apostrophes that already guard it.
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")


class Reading(NamedTuple):
    """A cell's value under one decimal mark, and whether the other mark grouped its digits."""

    value: float
    grouped: bool = False


def readings(cell: str) -> dict[str, Reading]:
    """The number in a tidy cell, for each decimal mark under which it is one."""
    cell = cell.translate(_SIGNS)
    if (word := _WORDS.get(cell.lower())) is not None:
        return dict.fromkeys(_NUMBER, Reading(word))
    found = {}
    for point, pattern in _NUMBER.items():
        parts = pattern.fullmatch(cell)
        if parts and not (parts["group"] and parts["power"]):
            whole = parts["whole"].replace(parts["group"] or " ", "")
            value = float(f"{parts['sign']}0{whole}.{parts['part'] or 0}e{parts['power'] or 0}")
            found[point] = Reading(value, parts["group"] in _NUMBER)
    return found


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most of the first cells need in order to be numbers; None if none needs one."""
    marked = islice((cell for cell in cells if "." in cell or "," in cell), 200)
    marks = Counter(mark for found in map(readings, marked) if len(found) == 1 for mark in found)
    return max(sorted(marks, reverse=True), key=marks.__getitem__, default=None)


def is_empty_number(cell: str) -> bool:
    """Whether a tidy cell is one of the usual ways to say that a number is missing."""
    return cell.casefold() in _EMPTY_NUMBERS


def is_word(cell: str) -> bool:
    """Whether a tidy cell holds something other than a number."""
    return not is_empty_number(cell) and not readings(cell)


def is_measure(cell: str) -> bool:
    """Whether a tidy cell is a number in disguise, such as `3.1 mm`, `<0.5` or `12%`."""
    return bool(_MEASURE.match(cell))


def tidy(cell: str) -> str:
    """A cell without what the eye does not see: stray spaces, and the form of its accents."""
    cell = " ".join(unicodedata.normalize("NFC", cell).strip("\0\ufeff\u200b").split())
    # The reader leaves the quotes on a cell that follows a separator and a space.
    if len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in cell[1:-1]:
        cell = cell[1:-1].strip()
    return cell


def folded(label: str) -> str:
    """A label without its case, its stray spaces, the width of its letters or a final full stop."""
    return re.sub(r"(?<=\w)\.$", "", unicodedata.normalize("NFKC", tidy(label)).casefold())


def guarded(text: str) -> str:
    """Text for a CSV file, behind an apostrophe if a spreadsheet would take it for a formula."""
    return "'" + text if _FORMULA.match(text) and not readings(text) else text


def unguarded(cell: str) -> str:
    """The inverse of `guarded`."""
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell
