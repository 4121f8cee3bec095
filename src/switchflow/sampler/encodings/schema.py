"""Encodings as the JSON of the model file's header."""

import math
from dataclasses import fields, is_dataclass
from typing import Any

from switchflow.sampler.encodings import cells, columns, warps

# These names and the classes' field names are part of the file format.
_TYPES: dict[str, type] = {
    "standard": warps.Standard,
    "asinh": warps.Asinh,
    "log": warps.Log,
    "wall": warps.Wall,
    "walls": warps.Walls,
    "tails": warps.Tails,
    "reach": warps.Reach,
    "gap": warps.Gap,
    "grid": cells.Grid,
    "point_mass": cells.PointMass,
    "cells": cells.Cells,
    "levels": cells.Levels,
    "target": columns.Target,
    "number": columns.Number,
    "category": columns.Category,
    "constant": columns.Constant,
}
_NAMES = {kind: name for name, kind in _TYPES.items()}


def to_json(value: Any) -> Any:
    """An encoding, or a sequence of them, as plain lists and dictionaries."""
    if is_dataclass(value):
        entries = {field.name: to_json(getattr(value, field.name)) for field in fields(value)}
        return {"type": _NAMES[type(value)], **entries}
    return [to_json(item) for item in value] if isinstance(value, list | tuple) else value


def from_json(value: Any) -> Any:
    """The inverse of `to_json`."""
    if isinstance(value, dict):
        entries = {name: from_json(entry) for name, entry in value.items() if name != "type"}
        return _TYPES[value["type"]](**entries)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"an encoding holds {value}")
    return tuple(map(from_json, value)) if isinstance(value, list) else value
