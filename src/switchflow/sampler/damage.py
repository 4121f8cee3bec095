"""What must hold of a model that comes from a file. Each check raises a `ValueError`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import is_dataclass
from functools import cache
from itertools import pairwise
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from switchflow.flow.control import Control
from switchflow.sampler.encodings.columns import Given, Target
from switchflow.sampler.encodings.joint import JointColumn
from switchflow.sampler.protocol import SamplerLike
from switchflow.tables.dates import KINDS
from switchflow.tables.timescale import DAY

_TRIALS = 256


def _increases(values: Sequence[float]) -> bool:
    return all(one < other for one, other in pairwise(values))


# What a field of this name must satisfy, in any encoding, beyond having its annotated type.
_RULES: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("scale", "width", "margin", "length", "step", "denominator"), lambda v: v > 0),
    "share": lambda share: 0 < share < 1,
    "side": lambda side: abs(side) == 1,
    "values": lambda values: len(values) > 0 and _increases(values),
    "masses": lambda masses: _increases([mass.value for mass in masses]),
    "inferred": lambda flags: isinstance(flags, bool) or len(flags) == 2,
    "end_widths": lambda widths: len(widths) == 2 and min(widths) >= 0,
    "kind": lambda kind: kind in KINDS,
    "zone": lambda zone: zone is None or bool(re.fullmatch(r"[+-]\d\d:?\d\d|[A-Z][\w/+-]*", zone)),
    "changes": _increases,
    "offsets": lambda offsets: all(abs(offset) < DAY for offset in offsets),
    "gaps": lambda count: count >= 0,
    "hiding": lambda share: 0 <= share <= 1,
    "counts": lambda counts: all(count > 0 for count in counts),
    "labels": lambda labels: 0 < len(labels) == len({label.strip() for label in labels} - {""}),
}
_annotations: Any = cache(get_type_hints)


def check_columns(targets: Any, givens: Any, record: Any) -> None:
    """Refuse encodings with a field of the wrong type or range, and a record that misleads."""
    if not (_conforms(targets, tuple[Target, ...]) and _conforms(givens, tuple[Given, ...])):
        raise ValueError("its columns are not encodings of targets and of a context")
    if any(len({column.name for column in side}) < len(side) for side in (targets, givens)):
        raise ValueError("two columns have one name")
    numbers = {
        column.name
        for column in (*targets, *(c for c in givens if not c.takes_gaps))
        if not column.labels
    }
    if not all(numbers.issuperset(column.reads) for column in targets):
        raise ValueError("a target is limited by a column that the model lacks")
    if not isinstance(record, dict):
        raise ValueError("its record is not a dictionary")
    if "nodes" in record:
        axes = _conforms(tuple(map(tuple, record["nodes"])), tuple[tuple[float, ...], ...])
        is_grid = axes and all(len(axis) > 1 and _increases(axis) for axis in record["nodes"])
        if not (is_grid and all(type(cell) is int for cell in record["refused"])):
            raise ValueError("its grid of contexts is not one")


def check_joint_columns(columns: Any, record: Any) -> None:
    """The same for a joint model."""
    if not (columns and _conforms(columns, tuple[JointColumn, ...])):
        raise ValueError("its columns are not those of a joint model")
    if not all(kind in ("int64", "bool") for kind in record.get("types", {}).values()):
        raise ValueError("its record names an unknown type")


def _conforms(value: Any, kind: Any) -> bool:
    if isinstance(kind, UnionType):
        return any(_conforms(value, option) for option in get_args(kind))
    if get_origin(kind) is tuple:
        return type(value) is tuple and all(_conforms(item, get_args(kind)[0]) for item in value)
    if kind is float:
        return type(value) in (int, float)
    if getattr(kind, "_is_protocol", False):
        fits = all(hasattr(value, method) for method in vars(kind) if method[0] != "_")
    else:
        fits = isinstance(value, kind)
    if fits and is_dataclass(value):
        _check_fields(value)
    return fits


def _check_fields(encoding: Any) -> None:
    own, kinds = vars(encoding), _annotations(type(encoding))
    for name, value in own.items():
        if not (_conforms(value, kinds[name]) and _RULES.get(name, lambda _: True)(value)):
            raise ValueError(f"the {name} of an encoding cannot be {value!r:.60}")
    if None not in (own.get("low"), own.get("high")) and own["low"] > own["high"]:
        raise ValueError(f"an encoding's range runs backwards, from {own['low']} to {own['high']}")


@np.errstate(all="ignore")
def check_results(model: SamplerLike | Control) -> None:
    """Refuse a model whose draws or densities are not finite where any model's are."""
    rng = np.random.default_rng(0)
    if isinstance(model, Control):
        points = rng.normal(size=(_TRIALS, model.dim))
        results = [model(points), model.inverse(points)]
    else:
        y = np.empty((_TRIALS, len(model.given_names)))
        for values, column in zip(y.T, model.givens.columns, strict=True):
            shares = rng.random(_TRIALS)
            if labels := column.labels:
                values[:] = np.floor(shares * len(labels))
            else:
                values[:] = (1 - shares) * column.low + shares * column.high
        y = y[~model.givens.outside(y).any(axis=1)]
        draws = model.distribution.draw(y, 1, 0, 0, 0, len(y))
        results = [draws, model.distribution.log_prob(draws, y)]
    if not all(np.isfinite(result).all() for result in results):
        raise ValueError("its draws or densities are not finite")
