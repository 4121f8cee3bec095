"""Loading a model, and the question that a command's options put to it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import switchflow as sf
from switchflow.cli.options import Items, columns_option, parse_named, parse_pairs, split
from switchflow.tables.names import REST, Names
from switchflow.tables.table import CellError, listed

if TYPE_CHECKING:
    from switchflow.sampler.protocol import SamplerLike
    from switchflow.tables.reading import TableFile

Asked = Annotated[
    Items, columns_option("For a joint model: the columns to answer for.", "--target", "-t")
]
Known = Annotated[Items, columns_option("For a joint model: the context.", "--given", "-g")]


def load_sampler(path: Path, command: str) -> Any:
    """The sampler or joint model in a file, or an error if it holds a bare control."""
    model = sf.load(path)
    if isinstance(model, sf.Control):
        raise ValueError(f"{path} holds a control, which has no density; {command} needs a sampler")
    return model


def load_control(path: Path, at: Items, target: Items = None) -> "sf.Control":
    """The control in a model file, or that of its sampler at the context `--at`."""
    model = at_context(sf.load(path), target, at)
    if isinstance(model, sf.Sampler):
        return model.control_at(parse_context(model.factors[-1], at))
    if at:
        raise ValueError(f"{path} holds a control, which has no context, so leave --at out")
    return model


def parse_context(model: "SamplerLike", at: Items, otherwise: str = "") -> dict[str, str]:
    """The whole context that `--at` gives, checked. `otherwise` ends the error with another way."""
    if at and not model.given_names:
        raise ValueError("the model has no context, so leave --at out")
    for name in set(parse_pairs(at, "--at", "species=Gentoo")).intersection(model.target_names):
        raise ValueError(f"{name!r} is a target: to give it, fit it in --given, or a joint model")
    context = parse_named(at, "--at", model.given_names)
    needed = [column.name for column in model.givens.columns if not column.may_be_absent]
    if lacking := [name for name in needed if name not in context]:
        raise ValueError(f"the model needs {listed(lacking)}: pass --at NAME=VALUE,...{otherwise}")
    try:
        model.read_contexts(context)
    except CellError as error:
        raise ValueError(f"--at {error.column}: {error.problem}") from None
    return context


def is_joint(model: Any) -> bool:
    from switchflow.sampler import protocol

    return protocol.is_joint(model)


def columns_in(file: "TableFile", names: Sequence[str]) -> list[str]:
    """Those of a joint model's columns that a table has."""
    file.names(list(names))
    if not (held := [name for name in names if file.has(name)]):
        raise ValueError(f"{file.label} has none of the model's columns, {listed(names)}")
    return held


def selected(names: Sequence[str], specs: Items, rest: Sequence[str] = ()) -> list[str]:
    """Those of a model's columns that an option means."""
    lookup = Names(names)
    found = (
        rest if spec == REST and spec not in names else [names[j] for j in lookup.select(spec)]
        for spec in split(specs)
    )
    return list(dict.fromkeys(name for some in found for name in some))


def at_context(
    model: Any, target: Items, at: Items = None, file: "TableFile | None" = None, gaps: bool = False
) -> Any:
    """A joint model's targets given `--at`, or given the other columns that a table has.

    Any other model is returned as it is.
    """
    if not is_joint(model):
        _refuse_joint_options({"--target": target, "--gaps": gaps})
        return model
    held = columns_in(file, model.names) if file else list(parse_named(at, "--at", model.names))
    asked = selected(model.names, target, [name for name in model.names if name not in held])
    if file and not asked and len(held) == len(model.names):
        raise ValueError(f"{file.label} has every column: choose those to answer for with --target")
    given = [name for name in held if not (file and name in asked)]
    return model.question(asked or None, given, gaps=gaps)


def of_rows(model: Any, target: Items, given: Items, file: "TableFile", whole: bool = False) -> Any:
    """Of the columns that a table has, `--target` given `--given`.

    By default the targets are all the others, or if rows must be `whole`, those never empty.
    """
    if not is_joint(model):
        _refuse_joint_options({"--target": target, "--given": given})
        return model
    held = columns_in(file, model.names)
    named = selected(model.names, target)
    known = selected(model.names, given, [name for name in held if name not in named])
    rest = [name for name in held if name not in known]
    asked = selected(model.names, target, rest) or (model.checkable(rest) if whole else rest)
    return model.question(asked, known)


def _refuse_joint_options(options: dict[str, object]) -> None:
    for option, value in options.items():
        if value:
            raise ValueError(f"{option} is for a joint model; this one was fitted for one question")
