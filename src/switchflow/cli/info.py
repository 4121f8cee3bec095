"""`switchflow info`."""

import json
import textwrap
from collections.abc import Iterator
from typing import Any

import switchflow as sf
from switchflow.cli.models import is_joint
from switchflow.cli.options import AsJson, ModelPath


def info(model: ModelPath, as_json: AsJson = False) -> None:
    """Describe a model file: its columns and how it was made.

    \b
    Examples:
      switchflow info model.npz
      switchflow info control.npz --json
    """
    loaded: Any = sf.load(model)
    if is_joint(loaded):
        facts = {"kind": loaded.kind, "columns": loaded.schema.describe(), "record": loaded.record}
    else:
        facts = _control_facts(loaded) if isinstance(loaded, sf.Control) else _sampler_facts(loaded)
    print(json.dumps(facts, indent=2) if as_json else "\n".join(_lines(facts)))


def _control_facts(control: "sf.Control") -> dict[str, Any]:
    weights = control.w, control.a, control.b
    return {
        "kind": "control",
        "dimension": control.dim,
        "pieces": len(control),
        "switches": control.switches,
        "total_time": control.total_time,
        "largest_weight": max(float(abs(values).max(initial=0)) for values in weights),
    }


def _sampler_facts(model: "sf.Sampler") -> dict[str, Any]:
    flows = [factor.flow for factor in model.factors]
    return {
        "kind": model.kind,
        "noise": model.base,
        "pieces": sum(len(flow.pieces) for flow in flows),
        "context_units": sum(len(flow.coupling) - flow.context_dim for flow in flows),
        "targets": {column.name: _described(column) for column in model.targets.columns},
        "given": {column.name: _described(column) for column in model.givens.columns},
        "record": model.record,
    }


def _described(column: Any) -> str:
    return ": ".join(part.describe() for part in (column.time, column) if part)


def _lines(facts: dict[str, Any], indent: str = "") -> Iterator[str]:
    """Names and values side by side, and a dictionary as a list below its name."""
    shown = {name: value for name, value in facts.items() if value not in (None, {}, [])}
    width = max((len(name) for name, v in shown.items() if not isinstance(v, dict)), default=0)
    for name, value in shown.items():
        if isinstance(value, dict):
            yield indent + name
            yield from _lines(value, indent + "  ")
        else:
            yield f"{indent}{name:{width}}  {_text(value)}"


def _text(value: Any) -> str:
    if isinstance(value, list):
        return textwrap.shorten(str(value), 70, placeholder=" ...")
    return f"{value:.6g}" if isinstance(value, float) else str(value)
