"""Reading the values of options that several commands share."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import switchflow as sf
from switchflow.files import check_writable, is_stream
from switchflow.tables.names import Names
from switchflow.tables.table import CellError, listed

if TYPE_CHECKING:
    from switchflow.sampler.protocol import SamplerLike

BATCH_VALUES = 2**19
"""About how many cells a command holds before it writes them."""


def output_option(text: str) -> Any:
    return typer.Option("--output", "-o", metavar="FILE", help=text)


def function_option(text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar="FILE.py:NAME", help=text)


def columns_option(text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar="COLUMNS", help=text)


def box_option(text: str = "A box. Repeat it for a union of boxes.") -> Any:
    return typer.Option(metavar="LOW:HIGH,...", help=text)


Items = list[str] | None
"""The values of an option that may be repeated."""

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]
ModelOutput = Annotated[Path, output_option("The model file to write.")]
At = Annotated[Items, typer.Option(metavar="NAME=VALUE,...", help="One context.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for other programs.")]
Seed = Annotated[int, typer.Option(min=0, help="Fixes the result.")]
FreshSeed = Annotated[
    int | None, typer.Option(min=0, help="Fixes the draws.  [default: fresh ones]")
]


def parse_bounds(text: str) -> tuple[str | None, str | None]:
    """`low:high`, each a number or a column's name. An end that is left out is None."""
    if text.count(":") != 1:
        raise ValueError(f"--bounds needs low:high, such as 0:1 or start:, not {text!r}")
    low, high = (end.strip() or None for end in text.split(":"))
    return low, high


def parse_domain(boxes: Iterable[str]) -> list[list[tuple[float, float]]]:
    """Each `--domain 0:1,0:2` as a box: a (low, high) per axis."""

    def interval(text: str) -> tuple[float, float]:
        try:
            low, high = map(float, text.split(":"))
        except ValueError:
            raise ValueError(
                f"--domain needs both ends of each axis, as low:high, such as 0:1,0:2, not {text!r}"
            ) from None
        return low, high

    return [list(map(interval, box.split(","))) for box in boxes]


def check_output(path: Path | None, *inputs: Path | None) -> None:
    """Refuse, before any long work, a path that cannot be written or that is one of the inputs."""
    # The shell may have pointed standard output at an input.
    file = Path("/dev/stdout") if path is None or str(path) == "-" else path
    if file.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder, so name a file in it")
    if file.is_file() and any(_is_read(file, source) for source in inputs if source is not None):
        raise ValueError(f"cannot write {file}: it is also an input, so choose another name")
    if file is path and not is_stream(file):
        check_writable(file)


def check_model_output(path: Path | None, *inputs: Path | None) -> None:
    """As `check_output`, for a model file, which replaces an earlier one and nothing else."""
    from switchflow.flow.model_file import is_model_file

    check_output(path, *inputs)
    if str(path) == "-":
        raise ValueError("a model is not written to standard output: name a file after -o")
    if path and path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet", ".png", ".onnx"):
        raise ValueError(f"-o takes a name such as model.npz: {path} is not a model file")
    if path and path.is_file() and path.stat().st_size and not is_model_file(path):
        raise ValueError(
            f"{path} exists and is not a model file: remove it, or choose another name"
        )


def _is_read(path: Path, source: Path) -> bool:
    """Whether reading `source` reads the file at `path`."""
    if source.is_dir():
        from switchflow.tables.formats.opening import tables_in

        return any(map(path.samefile, tables_in(source)))
    if str(source) == "-":
        # Standard input may be redirected from that very file.
        source = Path("/dev/stdin")
    return source.exists() and path.samefile(source)


def parse_pairs(values: Iterable[str] | None, option: str, example: str) -> dict[str, str]:
    """`a=1,b=2` by name. A comma with no `=` after it belongs to the value, as in `a=1,5`."""
    pairs: dict[str, str] = {}
    for text in values or ():
        for item in [text] if text.count("=") == 1 else re.split(r",(?=[^,=]*=)", text):
            name, equals, value = (part.strip() for part in item.partition("="))
            if not (name and equals):
                raise ValueError(f"{option} takes NAME=VALUE, such as {example}, not {item!r}")
            if name in pairs:
                raise ValueError(f"{option} names {name!r} twice")
            pairs[name] = value
    return pairs


def load_sampler(path: Path, command: str) -> Any:
    """The sampler or joint model in a file, or an error if it holds a bare control."""
    model = sf.load(path)
    if isinstance(model, sf.Control):
        raise ValueError(f"{path} holds a control, which has no density; {command} needs a sampler")
    return model


def load_control(path: Path, at: list[str] | None, target: list[str] | None = None) -> "sf.Control":
    """The control in a model file, or that of its sampler at the context `--at`."""
    from switchflow.cli.questions import at_context

    model = at_context(sf.load(path), target, at)
    if isinstance(model, sf.Sampler):
        return model.control_at(parse_context(model.factors[-1], at))
    if at:
        raise ValueError(f"{path} holds a control, which has no context, so leave --at out")
    return model


def parse_named(values: list[str] | None, option: str, known: Sequence[str]) -> dict[str, str]:
    """`a=1,b=2` under the model's own names."""
    names, pairs = Names(known), parse_pairs(values, option, "species=Gentoo")
    return {names.names[names.index(name)]: value for name, value in pairs.items()}


def parse_context(
    model: "SamplerLike", at: list[str] | None, otherwise: str = ""
) -> dict[str, str]:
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
