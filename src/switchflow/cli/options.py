"""Reading the values of options that several commands share."""

import os
from collections.abc import Iterable
from pathlib import Path


def parse_interval(text: str, option: str) -> tuple[float | None, float | None]:
    """`low:high` as two numbers. An end that is left out is None."""
    try:
        low, high = (float(end) if end.strip() else None for end in text.split(":"))
    except ValueError:
        raise ValueError(f"{option} needs low:high, such as 0:1, not {text!r}") from None
    return low, high


def parse_domain(boxes: Iterable[str]) -> list[list[tuple[float, float]]]:
    """Each `--domain 0:1,0:2` as a box: a (low, high) per axis."""
    return [[_closed_interval(side) for side in box.split(",")] for box in boxes]


def check_output(path: Path | None, *inputs: Path | None) -> None:
    """Refuse, before any long work, a path that cannot be written or that is one of the inputs."""
    if path is None or str(path) == "-":
        return
    if path.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder, so name a file in it")
    if path.exists() and not path.is_file():
        return
    folder = path.resolve().parent
    if not folder.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {folder}")
    if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise ValueError(f"cannot write {path}: permission denied")
    for source in inputs:
        if source is not None and source.exists() and path.exists() and path.samefile(source):
            raise ValueError(f"cannot write {path}: it is also an input, so choose another name")


def _closed_interval(text: str) -> tuple[float, float]:
    low, high = parse_interval(text, "--domain")
    if low is None or high is None:
        raise ValueError(f"--domain needs both ends of each axis, such as 0:1,0:2, not {text!r}")
    return low, high
