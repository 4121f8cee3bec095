"""The caller's `bounds` and `encodings`, checked against the columns, and the stated limits."""

from collections.abc import Mapping, Sequence, Set
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from switchflow.tables.frames import to_array, to_table
from switchflow.tables.table import CellError, listed, parse_number, require_names
from switchflow.tables.timescale import TimeScale

MAX_TARGETS = 256
MAX_CONTEXT_WIDTH = 10_000
MAX_CATEGORIES = 2_000
MAX_TARGET_LABELS = 256
MAX_POINT_MASSES = 64
MIN_ROWS = 10

FORCED_KINDS = ("linear", "log", "heavy")
GIVEN_KINDS = ("auto", *FORCED_KINDS, "category", "periodic")
TARGET_KINDS = ("auto", *FORCED_KINDS, "continuous", "grid", "periodic", "category")

Limits = tuple[float | None, float | None]
"""A low and a high end. None leaves it to the fit; an infinity says that there is none."""
Ends = tuple[float | str | None, float | str | None]
"""The same, where an end may also be the name of a column."""


def check_sizes(targets: Sequence[str], givens: Sequence[str]) -> None:
    """Refuse column lists that cannot be fitted, before any row is read."""
    if not 0 < len(targets) <= MAX_TARGETS:
        raise ValueError(f"a model takes 1 to {MAX_TARGETS} targets, not {len(targets)}")
    if len(givens) > MAX_CONTEXT_WIDTH:
        raise ValueError(
            f"a model takes at most {MAX_CONTEXT_WIDTH} context columns, not {len(givens)}"
        )
    names, counts = np.unique([*targets, *givens], return_counts=True)
    if counts.max() > 1:
        raise ValueError(
            f"each column is a target or a context, once; named twice: "
            f"{listed(names[counts > 1].tolist())}"
        )


def read_bounds(
    bounds: Any,
    targets: Sequence[str],
    givens: Sequence[str],
    kinds: Mapping[str, str],
    times: Mapping[str, TimeScale],
) -> dict[str, Ends]:
    """A (low, high) for every target, and for every periodic context column.

    Those of a column among `times` may be times too.
    """
    if bounds is None or bounds is False:
        bounds = {} if bounds is None else dict.fromkeys(targets, (-np.inf, np.inf))
    if not isinstance(bounds, Mapping):
        pairs = list(bounds)
        if len(pairs) == 2 and all(np.ndim(end) == 0 for end in pairs) and len(targets) == 1:
            pairs = [pairs]
        if len(pairs) != len(targets):
            raise ValueError(
                f"bounds must hold a (low, high) for each of the {len(targets)} targets, "
                f"not {len(pairs)} entries"
            )
        bounds = dict(zip(targets, pairs, strict=True))
    named = {str(name): pair for name, pair in bounds.items()}
    periodic = [name for name, kind in kinds.items() if kind == "periodic"]
    if unknown := [name for name in named if name not in (*targets, *periodic)]:
        raise ValueError(
            f"bounds names {listed(unknown)}, but the targets are {listed(targets)}"
            + "; a context column has bounds only if it is periodic" * (unknown[0] in givens)
        )
    numbers = [n for n in (*targets, *givens) if kinds.get(n) not in ("category", "periodic")]
    ends = {name: _ends(name, named.get(name), numbers, times) for name in (*targets, *periodic)}
    for name in periodic:
        if not all(isinstance(end, float) and np.isfinite(end) for end in ends[name]):
            raise ValueError(
                f"{name!r} is periodic, so its bounds must be a period, as (0, 360) is"
            )
    return _without_cycles(ends)


def constant_ends(ends: Ends) -> Limits:
    """The ends that are numbers."""
    low, high = (None if isinstance(end, str) else end for end in ends)
    return low, high


def read_kinds(
    encodings: Mapping[str, str] | None, targets: Sequence[str], givens: Sequence[str]
) -> dict[str, str]:
    """The overridden encodings by column name."""
    kinds = {str(name): kind for name, kind in (encodings or {}).items()}
    require_names(kinds, [*targets, *givens])
    for name, kind in kinds.items():
        allowed = TARGET_KINDS if name in targets else GIVEN_KINDS
        if kind not in allowed:
            raise ValueError(
                f"the encoding of {name!r} must be one of {listed(allowed)}, not {kind!r}"
            )
    return kinds


def read_optional(optional: Any, givens: Sequence[str], bounds: Mapping[str, Ends]) -> list[str]:
    """The context columns that queries may leave out. True means all that bound no target."""
    limiting = limiting_columns(bounds)
    if optional is None or isinstance(optional, bool | np.bool_):
        return [name for name in givens if optional and name not in limiting]
    names = [
        str(name)
        for name in (optional if np.ndim(optional) or isinstance(optional, Set) else [optional])
    ]
    if others := [name for name in names if name not in givens]:
        raise ValueError(
            f"optional names {listed(others)}, but the context is {listed(givens) or 'empty'}"
        )
    if needed := [name for name in names if name in limiting]:
        raise ValueError(f"{listed(needed)} cannot be optional, since it bounds a target")
    return [name for name in givens if name in names]


def limiting_columns(bounds: Mapping[str, Ends]) -> set[str]:
    """The columns that are an end of some bound."""
    return {end for ends in bounds.values() for end in ends if isinstance(end, str)}


def _ends(name: str, pair: Any, columns: Sequence[str], times: Mapping[str, TimeScale]) -> Ends:
    if pair is None:
        return None, None
    ends = pair if isinstance(pair, list | tuple) else to_array(pair, f"the bounds of {name!r}")
    if np.shape(ends) != (2,):
        raise ValueError(f"the bounds of {name!r} must be a pair (low, high), not {pair!r}")
    if time := times.get(name):
        ends = [_counted(name, end, columns, time) for end in ends]
    low, high = (_end(name, end, columns) for end in ends)
    for other in (end for end in (low, high) if isinstance(end, str)):
        if len({(t.is_instant, t.unit) if t else None for t in (time, times.get(other))}) > 1:
            raise ValueError(f"{other!r} cannot bound {name!r}: give both one type of date or time")
    least, most = constant_ends((low, high))
    in_order = (-np.inf if least is None else least) < (np.inf if most is None else most)
    if not in_order or (low is not None and low == high):
        raise ValueError(f"the bounds of {name!r} must have low < high, not ({low}, {high})")
    return low, high


def _counted(name: str, end: Any, columns: Sequence[str], time: TimeScale) -> Any:
    """An end that is a time, as its number."""
    if end is None or type(end) is int or isinstance(end, float):
        return end
    if isinstance(end, str) and (end in columns or parse_number(end) is not None):
        return end
    try:
        return time.numbers(to_table({name: end}, [name])[name], name).item()
    except CellError as error:
        raise ValueError(f"a bound of {name!r} is no column, and {error.problem}") from None


def _end(name: str, end: Any, columns: Sequence[str]) -> float | str | None:
    if not isinstance(end, str):
        return None if end is None else float(end)
    if (number := parse_number(end)) is not None:
        return number
    if end not in columns or end == name:
        others = listed([column for column in columns if column != name]) or "none"
        raise ValueError(
            f"a bound of {name!r} is {end!r}, which is neither a number nor another numeric column "
            f"of the model; those are {others}"
        )
    return str(end)


def _without_cycles(bounds: dict[str, Ends]) -> dict[str, Ends]:
    """Where two targets name each other, as a start and its end may, the later keeps the limit."""
    for name, (low, high) in bounds.items():
        below = isinstance(low, str) and bounds.get(low, (None, None))[1] == name
        above = isinstance(high, str) and bounds.get(high, (None, None))[0] == name
        bounds[name] = None if below else low, None if above else high
    reads = {name: [end for end in ends if isinstance(end, str)] for name, ends in bounds.items()}
    try:
        TopologicalSorter(reads).prepare()
    except CycleError as error:
        names = listed(error.args[1][1:])
        raise ValueError(f"the bounds of {names} name each other in a circle") from None
    return bounds
