"""The model file: a NumPy `.npz` archive of plain arrays and one JSON header, with no pickle."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from switchflow.files import PathLike, atomic_write

FORMAT = "switchflow"
VERSION = 2
MAX_UNPACKED_BYTES = 4 * 2**30

Header = dict[str, Any]

_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    ValueError,
    MemoryError,
    RuntimeError,
)


def write_model(path: PathLike, header: Header, arrays: Mapping[str, np.ndarray]) -> None:
    """Write `header` and `arrays` to exactly `path`, atomically."""
    text = json.dumps({"format": FORMAT, "version": VERSION, **header}, allow_nan=False)
    members: dict[str, Any] = {"header": np.frombuffer(text.encode(), np.uint8), **arrays}
    # Each member also has a header of 128 bytes. A file that would not open is not written.
    _check_size(path, sum(member.nbytes + 128 for member in members.values()))
    with atomic_write(path) as stream:
        np.savez_compressed(stream, **members)


def read_model(path: PathLike) -> tuple[Header, dict[str, np.ndarray]]:
    """The header and arrays of a model file, or a `ValueError` that says why it is not one."""
    with Path(path).open("rb") as stream:
        try:
            archive = zipfile.ZipFile(stream)
        except _DAMAGE as error:
            raise ValueError(f"{path} is not a switchflow model file, or is cut off") from error
        _check_size(path, sum(member.file_size for member in archive.infolist()))
        if "header.npy" not in archive.namelist():
            raise ValueError(f"{path} is not a switchflow model file: it has no header")
        try:
            arrays = {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
                for name in archive.namelist()
            }
            header = json.loads(arrays.pop("header").tobytes())
        except _DAMAGE as error:
            raise ValueError(f"{path} is damaged: {error}") from error
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise ValueError(f"{path} is not a switchflow model file: its header names another format")
    if header.get("version") == 1:
        return header, arrays | _relu_hinges(arrays)
    if header.get("version") != VERSION:
        raise ValueError(
            f"{path} has format version {header.get('version')}, and this release reads up to "
            f"version {VERSION}: upgrade switchflow"
        )
    return header, arrays


def _relu_hinges(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The knots and gains that version 1, whose units are all ReLUs, leaves unsaid."""
    biases = {name[4:]: array for name, array in arrays.items() if name.startswith("bias")}
    knots = {f"knots{i}": np.zeros(1) for i in biases}
    return knots | {f"gains{i}": np.ones((1, bias.size)) for i, bias in biases.items()}


def _check_size(path: PathLike, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise ValueError(
            f"{path} holds {size / 2**30:.1f} GiB unpacked; the limit for a model file is "
            f"{MAX_UNPACKED_BYTES / 2**30:g} GiB"
        )
