"""What the command line says on standard error: notes, and one line for an error."""

import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer

from switchflow.tables.table import DataWarning


def say(message: str) -> None:
    """Write a line to standard error, which leaves standard output to the results."""
    print(message, file=sys.stderr)


def note(message: str) -> None:
    """Tell the user of something that did not stop the work."""
    say(f"note: {message}")


@contextmanager
def reported() -> Iterator[None]:
    """Show each distinct warning as a note, and end on bad input with one line and status 1."""
    seen: set[str] = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            note(str(message))

    with warnings.catch_warnings():
        warnings.simplefilter("always", DataWarning)
        warnings.showwarning = show
        try:
            yield
            sys.stdout.flush()
        except BrokenPipeError:
            # The reader, such as `head`, has all that it wants. Typer ends this quietly.
            raise
        except (ValueError, OSError, ImportError, MemoryError, OverflowError) as error:
            say(f"error: {_one_line(error)}")
            raise typer.Exit(1) from error


@contextmanager
def standard_streams() -> Iterator[None]:
    """Print in UTF-8 under any locale, and end with no traceback if a stream is closed or full."""
    # With no standard error, `print` would put the notes among the results.
    sys.stderr = sys.stderr or io.StringIO()
    sys.stdin = sys.stdin or io.TextIOWrapper(_Closed("input"))
    sys.stdout = sys.stdout or io.TextIOWrapper(_Closed("output"))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    try:
        yield
    except OSError as error:
        sys.exit(f"error: {_one_line(error)}")
    finally:
        try:
            sys.stdout.flush()
        except OSError:
            # The failure has been reported, and Python would try again as it exits.
            sys.stdout = io.StringIO()


class _Closed(io.BytesIO):
    """Stands in for a standard stream that the shell closed."""

    def __init__(self, direction: str) -> None:
        self.name = f"standard {direction}"

    def write(self, _: Any = None) -> Any:
        raise OSError(f"{self.name} is closed")

    read = write

    def writelines(self, lines: Any) -> None:
        self.write()


def _one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return " ".join(map(str.strip, str(error).splitlines())) or type(error).__name__
