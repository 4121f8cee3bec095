"""Writing a file so that it appears whole or not at all."""

import io
import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]

_FATAL = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
# Each scratch file, with the process that owns it: a forked child must leave it alone.
_scratch: dict[Path, int] = {}


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Open a draft beside `path`, and move it there only once it is complete and on disk."""
    path = Path(path)
    if is_stream(path):
        number = _descriptor(path)
        # Opening /dev/stdout afresh would empty the file that the shell appends it to.
        with io.BufferedWriter(_Stream(path if number is None else os.dup(number), "w")) as stream:
            yield stream
        return
    check_writable(path)
    path = Path(os.path.realpath(path))
    with scratch_file(path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.part")) as draft:
        with draft.open("xb") as stream:
            if path.exists():
                shutil.copymode(path, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)


def check_writable(path: Path) -> None:
    """Refuse a file in no folder, or a protected one, which moving a draft would replace."""
    if not (folder := Path(os.path.realpath(path)).parent).is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {folder}")
    if not all(os.access(each, os.W_OK) for each in (folder, path) if each.exists()):
        raise PermissionError(f"cannot write {path}: permission denied")


def is_stream(path: Path) -> bool:
    """Whether this is a pipe, a device or an open descriptor, which is never replaced."""
    return path.exists() and (not path.is_file() or _descriptor(path) is not None)


@contextmanager
def scratch_file(path: Path) -> Iterator[Path]:
    """Remove `path` afterwards, even if SIGTERM or SIGHUP ends the process."""
    _scratch[path] = os.getpid()
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in _FATAL:
                if signal.getsignal(number) == signal.SIG_DFL:
                    stack.callback(signal.signal, number, signal.signal(number, _clean_and_die))
        stack.callback(_scratch.pop, path)
        stack.callback(path.unlink, missing_ok=True)
        yield path


def _clean_and_die(number: int, _frame: object) -> None:
    for path, owner in list(_scratch.items()):
        if owner == os.getpid():
            path.unlink(missing_ok=True)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    # The first process of a container ignores a signal that has no handler.
    raise SystemExit(128 + number)


def _descriptor(path: Path) -> int | None:
    """The number behind a name such as /dev/stdout or /dev/fd/3."""
    while path.parent.resolve() != Path("/dev/fd").resolve():
        if not path.is_symlink():
            return None
        path = path.parent / path.readlink()
    return int(path.name)


class _Stream(io.FileIO):
    """Tells writers of archives not to go back: every write to an appended file goes to its end."""

    def seekable(self) -> bool:
        return False
