"""Progress bars and notices on standard error, for Python and the command line alike."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

# Work that ends sooner shows nothing, and does not pay for importing Rich.
QUIET_SECONDS = 1.0

on_command_line = False
"""Set by the command line, whose notices belong in a job's log too."""


@cache
def announce(notice: str) -> None:
    """Explain a wait, once in a process, to someone at a terminal or on the command line."""
    if sys.stderr is not None and (on_command_line or sys.stderr.isatty()):
        print(f"note: {notice}", file=sys.stderr, flush=True)


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Yield `advance(steps=1, status=None)`, where a status takes the description's place.

    The bar shows only in a terminal or notebook, and then clears.
    """
    started, done = time.monotonic(), 0
    show: Callable[[int, str], None] | None = None

    with ExitStack() as stack:

        def advance(steps: int = 1, status: str | None = None) -> None:
            nonlocal done, show
            done += steps
            if show is None and time.monotonic() - started > QUIET_SECONDS:
                show = stack.enter_context(_bar(description, total))
            if show is not None:
                show(done, status or description)

        yield advance


@contextmanager
def _bar(description: str, total: int | None) -> Iterator[Callable[[int, str], None]]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        # Older releases of Rich print a blank line even for a disabled bar.
        yield lambda *_: None
        return
    with Progress(console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(description), total=total)
        yield lambda done, text: bar.update(task, completed=done, description=escape(text))
