"""The model file: a NumPy `.npz` archive of plain arrays and one JSON header, with no pickle."""

import hashlib
import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from switchflow.files import PathLike, atomic_write

FORMAT = "switchflow"
VERSION = 3
MAX_UNPACKED_BYTES = 4 * 2**30

Header = dict[str, Any]
Arrays = dict[str, np.ndarray]


def write_model(path: PathLike, header: Header, arrays: Mapping[str, np.ndarray]) -> None:
    """Write `header` and `arrays` to exactly `path`, atomically."""
    whole = {"format": FORMAT, "version": VERSION, **header}
    # Keys become text on the way, and so may sort in another order.
    whole = json.loads(json.dumps(whole, allow_nan=False))
    text = json.dumps(whole | {"checksum": _checksum(whole, arrays)})
    members: dict[str, Any] = {"header": np.frombuffer(text.encode(), np.uint8), **arrays}
    # Each member also has a header of 128 bytes. A file that would not open is not written.
    _check_size(path, sum(member.nbytes + 128 for member in members.values()))
    with atomic_write(path) as stream:
        np.savez_compressed(stream, **members)


def read_model(path: PathLike) -> tuple[Header, Arrays]:
    """The header and arrays of a model file, or a `ValueError` that says why it is not one."""
    with _opened(path) as (archive, header):
        version = header.get("version")
        if type(version) is int and version > VERSION:
            raise ValueError(
                f"{path} has format version {version}, and this release reads up to "
                f"version {VERSION}: upgrade switchflow"
            )
        with _as_damage(f"{path} is damaged"):
            names = [name for name in archive.namelist() if name != "header.npy"]
            arrays = {name.removesuffix(".npy"): _member(archive, name) for name in names}
            return header, _in_present_form(header, arrays)


def is_model_file(path: PathLike) -> bool:
    """Whether the file's header says that it holds a model, of any version."""
    try:
        with _opened(path) as (_, header):
            return header.get("kind") != "checkpoint"
    except ValueError:
        return False


@contextmanager
def _opened(path: PathLike) -> Iterator[tuple[zipfile.ZipFile, Header]]:
    foreign = f"{path} is not a switchflow model file, or is damaged"
    with Path(path).open("rb") as stream:
        with _as_damage(foreign):
            archive = zipfile.ZipFile(stream if stream.seekable() else io.BytesIO(stream.read()))
        if "header.npy" not in archive.namelist():
            raise ValueError(f"{foreign}: it has no header")
        _check_size(path, sum(member.file_size for member in archive.infolist()))
        with _as_damage(f"{path} is damaged"):
            header = json.loads(_member(archive, "header.npy").tobytes())
            # Python reads NaN and 1e999, which are never written.
            json.dumps(header, allow_nan=False)
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise ValueError(f"{foreign}: its header names another format")
        yield archive, header


@contextmanager
def _as_damage(verdict: str) -> Iterator[None]:
    """One flipped bit makes zipfile, zlib or NumPy's parser raise any of a dozen exceptions."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"{verdict}: {error}") from error


def _member(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as stream:
        array = np.lib.format.read_array(stream)
        # The checksum is compared only once the end is reached.
        if stream.read(1):
            raise ValueError(f"{name} is longer than its shape")
    return array


def _checksum(header: Header, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.str, array.shape]).encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def _in_present_form(header: Header, arrays: Arrays) -> Arrays:
    """The arrays as this version would hold them, if they are those of the version claimed.

    The header is brought up to date in place.
    """
    version, checksum = header.get("version"), header.pop("checksum", None)
    if type(version) is not int or version < 1:
        raise ValueError(f"there is no format version {version!r}")
    has_splines = any(name.startswith(("knots", "gains")) for name in arrays)
    if (version < 3 and checksum) or (version == 1 and has_splines):
        raise ValueError(f"it claims format version {version}, but holds parts of a later one")
    if version >= 3 and checksum != _checksum(header, arrays):
        raise ValueError("its contents do not match their checksum")
    # Before version 3, only its record told a sampler on a box from a fitted one.
    if version < 3 and header.get("kind") == "sampler" and "nodes" in header.get("record", ()):
        header["kind"] = "box_sampler"
    if version > 1:
        return arrays
    # Every unit of version 1 is a ReLU: one knot at 0, with a gain of 1.
    biases = {name[4:]: array for name, array in arrays.items() if name.startswith("bias")}
    knots = {f"knots{i}": np.zeros(1) for i in biases}
    return arrays | knots | {f"gains{i}": np.ones((1, bias.size)) for i, bias in biases.items()}


def _check_size(path: PathLike, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise ValueError(
            f"{path} holds {size / 2**30:.1f} GiB unpacked; the limit for a model file is "
            f"{MAX_UNPACKED_BYTES / 2**30:g} GiB"
        )
