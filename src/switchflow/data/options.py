"""The caller's `bounds` and `encodings`, checked against the columns, and the stated limits."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from switchflow.tables.frames import to_array
from switchflow.tables.table import listed, require_names

MAX_TARGETS = 256
MAX_CONTEXT_WIDTH = 10_000
MAX_CATEGORIES = 2_000
MAX_POINT_MASSES = 64
MIN_ROWS = 10

FORCED_KINDS = ("linear", "log", "heavy")
GIVEN_KINDS = ("auto", *FORCED_KINDS, "category")
TARGET_KINDS = ("auto", *FORCED_KINDS, "continuous", "grid")

Limits = tuple[float | None, float | None]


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


def read_bounds(bounds: Any, targets: Sequence[str]) -> dict[str, Limits]:
    """A (low, high) for every target, with None where it is open."""
    if bounds is None:
        bounds = {}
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
    if unknown := [name for name in named if name not in targets]:
        raise ValueError(f"bounds names {listed(unknown)}, but the targets are {listed(targets)}")
    return {name: _limits(name, named.get(name)) for name in targets}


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


def _limits(name: str, pair: Any) -> Limits:
    if pair is None:
        return None, None
    ends = to_array(pair, f"the bounds of {name!r}")
    if ends.shape != (2,):
        raise ValueError(f"the bounds of {name!r} must be a pair (low, high), not {pair!r}")
    low = -np.inf if ends[0] is None else float(ends[0])
    high = np.inf if ends[1] is None else float(ends[1])
    if not low < high:
        raise ValueError(f"the bounds of {name!r} must have low < high, not ({low}, {high})")
    return low if np.isfinite(low) else None, high if np.isfinite(high) else None
