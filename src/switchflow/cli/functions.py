"""The user's own Python functions, named on the command line as `file.py:name`."""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from switchflow.laws import is_law


class Functions:
    """Loads functions by running their files, each file once."""

    def __init__(self) -> None:
        self.modules: dict[Path, ModuleType] = {}

    def load(self, text: str) -> Callable[..., Any]:
        """The function that `file.py:name` names."""
        return self._member(text, callable, "function")

    def value(self, text: str) -> Any:
        """The function or the law that `file.py:name` names."""
        return self._member(
            text, lambda member: callable(member) or is_law(member), "function or law"
        )

    def data(self, text: str) -> Any:
        """The array, list or frame that `file.py:name` names."""
        return self._member(
            text, lambda member: hasattr(member, "__len__") and not callable(member), "data set"
        )

    def optional(self, text: str | None) -> Callable[..., Any] | None:
        return None if text is None else self.load(text)

    def _member(self, text: str, fits: Callable[[Any], bool], kind: str) -> Any:
        file, _, name = text.rpartition(":")
        if not file.endswith(".py") or not name:
            raise ValueError(f"name a {kind} as file.py:name, such as maps.py:swirl, not {text!r}")
        members = vars(self._module(Path(file).resolve(strict=True)))
        if not fits(members.get(name)):
            known = [key for key, value in members.items() if fits(value) and key[0] != "_"]
            raise ValueError(f"{file} has no {kind} {name!r}; it has: {', '.join(known) or 'none'}")
        return members[name]

    def _module(self, path: Path) -> ModuleType:
        if path not in self.modules:
            spec = spec_from_file_location(f"_switchflow_{path.stem}", path)
            assert spec is not None
            assert spec.loader is not None
            self.modules[path] = sys.modules[spec.name] = module_from_spec(spec)
            # The file may import its neighbours. They come last, so they shadow no library.
            sys.path.append(str(path.parent))
            spec.loader.exec_module(self.modules[path])
        return self.modules[path]


@contextmanager
def user_functions() -> Iterator[Functions]:
    """Yield a loader. An error in a file that it has run becomes one that names the line."""
    functions = Functions()
    try:
        yield functions
    except SyntaxError as error:
        raise ValueError(f"{error.filename}, line {error.lineno}: {error.msg}") from error
    except Exception as error:
        # An error of ours may wrap the user's, to say what the function was given.
        cause = error.__cause__ or error
        frames = [f for e in (error, cause) for f in traceback.extract_tb(e.__traceback__)]
        for frame in reversed(frames):
            if Path(frame.filename) in functions.modules:
                place = f"{frame.filename}, line {frame.lineno}"
                raise ValueError(f"{place}: {type(error).__name__}: {error}") from error
        if isinstance(error, TypeError):
            # What the file holds is input here, as a function in the place of a prior is.
            raise ValueError(str(error)) from error
        raise
