"""A fit's state on disk, in the model file's format, with what it takes to recognise the fit."""

import json
import os
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from switchflow.files import PathLike
from switchflow.fitting.factors import Factors
from switchflow.flow.model_file import Header, read_model, write_model
from switchflow.tables.table import DataWarning

State = dict[str, np.ndarray]

_REMEDY = "remove it to start again"


class Checkpoint:
    """Saves a fit to `path` every so many seconds; until it is opened, it does nothing.

    Args:
        options: The arguments of the fit that a resumed one must share, as JSON values.

    Attributes:
        was_needed: Whether the fit was resumed or has lasted until a checkpoint was due.
    """

    def __init__(
        self, path: PathLike | None, every: float, resume: bool, options: Mapping[str, Any]
    ) -> None:
        if not every >= 0:
            raise ValueError(f"the time between checkpoints must not be negative, but is {every}")
        if resume and path is None:
            raise ValueError("resume needs the path of a checkpoint")
        self.path, self.every, self.resume = None if path is None else Path(path), every, resume
        self._header: Header = {"kind": "checkpoint", "options": json.loads(json.dumps(options))}
        self._found: tuple[Header, State] | None = None
        self._since, self._is_open, self._has_failed = 0.0, False, False
        self.was_needed = False

    def open(self) -> None:
        """Become the one who writes it, and refuse what can be before the table is read."""
        if self.path is None:
            return
        if self.path.exists():
            self._found = self._read(self.path)
        elif not self.path.parent.is_dir():
            raise ValueError(f"cannot write {self.path}: there is no folder {self.path.parent}")
        if not os.access(self.path.parent, os.W_OK):
            raise ValueError(f"cannot write {self.path}: permission denied")
        self._is_open = True

    def _read(self, path: Path) -> tuple[Header, State]:
        refusal = f"{path} is not a checkpoint, or is damaged: name another file, or {_REMEDY}"
        try:
            header, state = read_model(path)
        except ValueError as error:
            raise ValueError(refusal) from error
        if header.get("kind") != "checkpoint":
            raise ValueError(refusal)
        if not self.resume:
            raise ValueError(
                f"{path} holds an earlier fit at step {header['step']:,}: "
                f"go on with --resume (in Python, resume=True), or {_REMEDY}"
            )
        for name, value in self._header["options"].items():
            if (before := header["options"].get(name)) != value:
                raise ValueError(f"{path} is of a fit with {name} {before}, not {value}; {_REMEDY}")
        return header, state

    def recognise_table(self, rows: int, fingerprint: int) -> None:
        """Refuse a checkpoint of any other rows."""
        self._header["table"] = [rows, f"{fingerprint:016x}"]
        if self._found and (before := self._found[0]["table"]) != self._header["table"]:
            how = "other values" if before[0] == rows else f"{before[0]:,} rows, not {rows:,}"
            raise ValueError(f"{self.path} is of a table with {how}; {_REMEDY}")

    def state(self, factors: Factors) -> State | None:
        """The state to go on from, if there is one and its fit set out as these `factors` do."""
        figures = factors.figures()
        self._header["figures"], self._since = figures, time.monotonic()
        if self._found is None:
            return None
        (header, state), self._found, self.was_needed = self._found, None, True
        before = header["figures"]
        if len(before) != len(figures) or not np.allclose(before, figures, rtol=1e-4, atol=1e-4):
            raise ValueError(f"{self.path} is of another release of switchflow; {_REMEDY}")
        return state

    def save_if_due(self, factors: Factors) -> None:
        if time.monotonic() - self._since >= self.every:
            self.save(factors)

    def save(self, factors: Factors) -> None:
        """A failure is only a warning: the fit is worth more than its checkpoint."""
        if self.path is None or not self._is_open:
            return
        try:
            write_model(self.path, self._header | {"step": factors.total_steps}, factors.state())
        except OSError as error:
            if not self._has_failed:
                message = f"the checkpoint {self.path} was not written: {error.strerror or error}"
                warnings.warn(message, DataWarning, stacklevel=2)
            self._has_failed = True
        self._since, self.was_needed = time.monotonic(), True
