"""Encodings as the JSON of the model file's header."""

import math
from dataclasses import fields, is_dataclass
from typing import Any

from switchflow.sampler.encodings import (
    bijections,
    bins,
    calendar,
    columns,
    folds,
    incomplete,
    joint,
    limited,
    periodic,
)
from switchflow.tables.timescale import TimeScale

# These names, and the classes' field names or their `_KEYS`, are part of the file format.
_TYPES: dict[str, type] = {
    "standard": bijections.Standard,
    "asinh": bijections.Asinh,
    "log": bijections.Log,
    "wall": bijections.InverseSoftplus,
    "walls": bijections.SoftLogit,
    "tails": bijections.LogTails,
    "reach": bijections.Reach,
    "gap": bijections.Gap,
    "grid": bins.ValueGrid,
    "heaps": bins.Heaps,
    "point_mass": bins.PointMass,
    "cells": bins.Bins,
    "levels": bins.Levels,
    "target": columns.Target,
    "mirror": folds.Mirror,
    "wrap": folds.Wrap,
    "limit": limited.Limit,
    "limited": limited.Limited,
    "periodic_target": periodic.PeriodicTarget,
    "periodic_number": periodic.PeriodicNumber,
    "number": columns.Number,
    "category": columns.Category,
    "constant": columns.Constant,
    "empty": columns.Empty,
    "calendar": calendar.Calendar,
    "time": TimeScale,
    "incomplete": incomplete.Incomplete,
    "normal_scores": joint.NormalScores,
    "exemption": joint.Exemption,
    "joint_column": joint.JointColumn,
}
_KEYS = {"bijections": "warps", "bins": "cells"}
_FIELDS = {key: name for name, key in _KEYS.items()}
_NAMES = {kind: name for name, kind in _TYPES.items()}


def to_json(value: Any) -> Any:
    """An encoding, or a sequence of them, as plain lists and dictionaries."""
    if is_dataclass(value):
        entries = {
            _KEYS.get(f.name, f.name): to_json(getattr(value, f.name)) for f in fields(value)
        }
        return {"type": _NAMES[type(value)], **entries}
    return [to_json(item) for item in value] if isinstance(value, list | tuple) else value


def from_json(value: Any) -> Any:
    """The inverse of `to_json`."""
    if isinstance(value, dict):
        entries = {
            str(_FIELDS.get(key, key)): from_json(v) for key, v in value.items() if key != "type"
        }
        return _TYPES[value["type"]](**entries)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"an encoding holds {value}")
    return tuple(map(from_json, value)) if isinstance(value, list) else value
