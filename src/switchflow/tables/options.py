"""What a caller may say about a table file, where the file itself leaves it open."""

import codecs
from collections.abc import Collection
from dataclasses import dataclass

from switchflow.tables.dates import ORDERS

SEPARATOR_WORDS = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """The keywords of `TableFile`. The command line has an option for each, under the same name.

    Attributes:
        separator: One character, "tab", or "space" for runs of spaces and tabs.
        decimal: The decimal mark, "." or ",". The other one then groups thousands.
        date_order: "dmy", "mdy" or "ymd", for a column of dates that does not show its own.
        charset: The encoding of a text file, such as "cp1252" or "utf-16".
        sheet: The name of a workbook's sheet.
        header: The row that holds the names, from 1; or 0 if there is none.
        names: A name for each column, in place of the file's.
        skip_rows: Rows of the file to leave out, from 1.
        missing: More spellings of an empty cell, such as "-999".
        not_missing: Labels, such as "NA", that would otherwise be empty cells.
        text: Columns to read as labels even if they look like numbers.
    """

    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    charset: str = "utf-8"
    sheet: str | None = None
    header: int | None = None
    names: Collection[str] = ()
    skip_rows: Collection[int] = ()
    missing: Collection[str] = ()
    not_missing: Collection[str] = ()
    text: Collection[str] = ()

    def __post_init__(self) -> None:
        for field in ("names", "missing", "not_missing", "text"):
            given = getattr(self, field)
            values = [given] if isinstance(given, str | int | float) else given
            object.__setattr__(self, field, tuple(map(str, values)))
        if self.separator is not None:
            separator = SEPARATOR_WORDS.get(self.separator, self.separator)
            if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
                raise ValueError(
                    f"the separator must be one character, 'tab' or 'space', not {separator!r}"
                )
            object.__setattr__(self, "separator", separator)
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"the decimal mark must be '.' or ',', not {self.decimal!r}")
        if self.date_order not in (None, *ORDERS):
            raise ValueError(f"the date_order must be dmy, mdy or ymd, not {self.date_order!r}")
        if self.header is not None and self.header < 0:
            raise ValueError(f"the header must be a row number, or 0 for none, not {self.header}")
        try:
            "".encode(self.charset)
            object.__setattr__(self, "charset", codecs.lookup(self.charset).name)
        except LookupError:
            raise ValueError(f"there is no charset {self.charset!r}; try cp1252") from None
