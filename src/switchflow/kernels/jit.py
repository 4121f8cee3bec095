"""The one way that kernels are compiled and cached."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import caching

from switchflow.progress import announce

Function = TypeVar("Function", bound=Callable[..., Any])

# "contract" allows fused multiply-adds. The other fastmath flags may turn NaN into numbers.
_OPTIONS = {
    "nogil": True,
    "fastmath": {"contract"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def kernel(function: Function, **options: Any) -> Function:
    """Compile a serial loop that releases the GIL, cached on disk where a folder is writable.

    Indices are not checked, so callers check shapes. Only this folder's files key the cache, so a
    kernel's callees and constants must live here too.
    """
    dispatcher = numba.njit(**_OPTIONS | options)(function)
    dispatcher._cache = _Cache(function)
    return dispatcher


def in_place(function: Function) -> Function:
    """A `kernel` that makes no array. Counting references to views would triple its compilation."""
    return kernel(function, _nrt=False)


def inner(function: Function) -> Function:
    """An `in_place` kernel that only other kernels call."""
    return kernel(function, _nrt=False, no_cpython_wrapper=True)


def uncontracted(function: Function) -> Function:
    """An `in_place` kernel whose loops round alike in their vectorised part and in their tail."""
    return kernel(function, _nrt=False, fastmath=False)


def in_place_for(signature: str) -> Callable[[Function], Function]:
    """`in_place` for one signature. Callers convert to it, and so compile no further versions."""

    def compiled(function: Function) -> Function:
        dispatcher: Any = in_place(function)
        dispatcher.compile(signature)
        dispatcher.disable_compile()
        return dispatcher

    return compiled


@cache
def _sources_digest() -> bytes:
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


class _Cache(caching.NullCache):
    """Numba's cache, keyed on every kernel. Where it is full or damaged, the kernel is compiled."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._disk = caching.NullCache()
        # Numba raises this where no folder is writable.
        with suppress(RuntimeError):
            self._disk = caching.FunctionCache(function)
            files = self._disk._impl
            # Numba's own stamp covers the kernel's file, but not those of its callees.
            stamp = files.locator.get_source_stamp(), _sources_digest()
            self._disk._cache_file = _Entries(self._disk.cache_path, files.filename_base, stamp)

    @property
    def cache_path(self) -> str | None:
        return self._disk.cache_path

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            if compiled := self._disk.load_overload(signature, context):
                return compiled
        except Exception:  # Unpickling a damaged file can raise anything.
            with suppress(OSError):
                self._disk.flush()
        announce("compiling kernels for this machine, which is needed only once")
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError, EOFError):
            self._disk.save_overload(signature, compiled)


class _Entries(caching.IndexDataCacheFile):
    """Entries that carry their own key.

    Numba writes the index first and reuses file names, so after a full disk or a race between
    processes the index can point at other code.
    """

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (self._source_stamp, key, data))

    def load(self, key: Any) -> Any:
        entry = super().load(key)
        return entry[2] if entry and entry[:2] == (self._source_stamp, key) else None
