"""The message for an optional library that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def extra(name: str, library: str) -> Iterator[None]:
    """Around the imports of `library`, which the extra `name` installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this needs {library} ({error}): run `pip install {library}`, or "
            f'`pip install ".[{name}]"` in a clone of switchflow',
            name=error.name,
        ) from error
