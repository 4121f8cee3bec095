"""The tables of the manual, written from the stored results.

A page marks a table's place, and the rest of it is written by hand:

    <!-- benchmark fitting.nll rows=1000 -->
    <!-- end -->

That calls `nll` of fitting.py. Its parameters name sections of its module, and each gets a frame
of that section's cases and figures, filtered as on the command line. It returns rows, as dicts
from heading to cell, or a sentence. Rows are followed by the versions and machines behind them.
"""

import inspect
import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from importlib import import_module
from pathlib import Path

import pandas as pd

from benchmarks import store

DOCS = Path(__file__).parents[1] / "docs"
BLOCK = re.compile(r"(<!-- benchmark (\w+)\.(\w+)(.*?) -->\n)(.*?)(<!-- end -->)", re.DOTALL)

Rows = list[dict[str, object]]


def modules() -> list[str]:
    """Those that have a table on some page."""
    pages = (page.read_text() for page in DOCS.rglob("*.md"))
    return sorted({block[2] for page in pages for block in BLOCK.finditer(page)})


def write(sections: Collection[str]) -> list[str]:
    """Rewrite the tables that draw on those sections, and return them."""
    written, loaded = [], {name.partition(".")[0] for name in sections}

    def fill(block: re.Match) -> str:
        # A peer's environment can import only some of the modules.
        if block[2] not in loaded:
            return block[0]
        table = getattr(import_module(f"benchmarks.{block[2]}"), block[3])
        names = [f"{block[2]}.{part}" for part in inspect.signature(table).parameters]
        if not any(name in sections for name in names):
            return block[0]
        written.append(_text(table, [results(name, block[4].split()) for name in names]))
        return f"{block[1]}\n{written[-1]}\n\n{block[6]}"

    for page in sorted(DOCS.rglob("*.md")):
        if (text := BLOCK.sub(fill, old := page.read_text())) != old:
            page.write_text(text)
    return written


def results(name: str, filters: list[str]) -> pd.DataFrame:
    """A row for each stored case, in the order in which they are declared."""
    module, _, part = name.partition(".")
    cases = store.select(import_module(f"benchmarks.{module}").SECTIONS[part].cases, filters)
    stored = store.read(name)
    found = (stored[key] for key in map(store.key, cases) if key in stored)
    rows = [r["case"] | r["figures"] | {"stamp": (r["machine"], r["versions"])} for r in found]
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=[*cases[0], "stamp"])


def cells(frame: pd.DataFrame, formats: dict[str, str | Callable]) -> Rows:
    """By heading, a format string over a row's fields or a function of them. A gap is blank."""

    def cell(form: str | Callable, row: dict) -> str:
        row = defaultdict(lambda: math.nan, row)
        text = str(form(row)) if callable(form) else form.format_map(row)
        return "" if re.search(r"\bnan\b", text) else text

    return [{h: cell(form, row) for h, form in formats.items()} for row in frame.to_dict("records")]


def means(frame: pd.DataFrame, *fields: str) -> pd.DataFrame:
    """Each figure's mean, and the number of `runs`, for each value of the fields."""
    groups = frame.groupby(list(fields), sort=False)
    return groups.mean(numeric_only=True).assign(runs=groups.size()).reset_index()


def duration(seconds: float) -> str:
    units = (1, "s"), (1e-3, "ms"), (1e-6, "µs")
    size, unit = next((pair for pair in units if seconds >= pair[0] * 0.9995), (1e-9, "ns"))
    return f"{seconds / size:.3g} {unit}"


def _text(table: Callable, frames: list[pd.DataFrame]) -> str:
    if frames[0].empty:
        return "Not measured."
    if isinstance(rows := table(*frames), str):
        return rows
    header = list(dict.fromkeys(heading for row in rows for heading in row))
    lines = [header, ["---"] * len(header), *([row.get(h, "") for h in header] for row in rows)]
    body = "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
    return f"{body}\n\n<small>{_caption(s for frame in frames for s in frame['stamp'])}</small>"


def _caption(stamps: Iterable[tuple[str, dict]]) -> str:
    """Such as: On MACHINE: sbi 0.28.1, switchflow 0.3.0 (1a2b3c4, 5d6e7f8)."""
    found: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for machine, versions in stamps:
        for package, version in versions.items():
            release, *source = version.split("+")
            found[machine][f"{package} {release}"].update(source)
    sentences = []
    for machine, releases in found.items():
        names = (f"{r} ({', '.join(sorted(s))})" if s else r for r, s in sorted(releases.items()))
        sentences.append(f"On {machine}: {', '.join(names)}.")
    return " ".join(sentences)
