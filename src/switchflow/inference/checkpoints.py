"""What a run has drawn and computed so far, in memory and on disk."""

import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from switchflow.arrays import Floats
from switchflow.files import PathLike
from switchflow.flow.model_file import Arrays, Header, read_model, write_model
from switchflow.tables.table import DataWarning

# At most this share of a run's time goes into its checkpoints.
_OVERHEAD = 0.05


class Calls:
    """Every call of a run, round by round. Pass it as `resume=` to go on from them.

    Attributes:
        facts: What identifies the run, as JSON values.
        rounds: Each round's points `x`, their `values`, which of those are `done`, and whatever
            else it takes to use them again.
    """

    def __init__(self) -> None:
        self.facts: Header = {}
        self.rounds: list[Arrays] = []

    def __len__(self) -> int:
        return sum(int(each["done"].sum()) for each in self.rounds)

    @property
    def x(self) -> Floats:
        """The points that have been evaluated, in order."""
        return self._done("x")

    @property
    def values(self) -> Floats:
        """What the function returned at each."""
        return self._done("values")

    def _done(self, name: str) -> Floats:
        return np.concatenate([each[name][each["done"]] for each in self.rounds])


class Checkpoint:
    """Keeps `calls` at `path`, if there is one, writing every so many seconds."""

    def __init__(self, path: PathLike | None, every: float, resume: bool | Calls) -> None:
        if not every >= 0:
            raise ValueError(f"the time between checkpoints must not be negative, but is {every}")
        if resume is True and path is None:
            raise ValueError("resume needs the path of a checkpoint")
        self.path, self._every = None if path is None else Path(path), every
        self.calls, self._due, self._saved = Calls(), time.monotonic() + every, 0
        if self.path and self.path.exists():
            self._read(self.path, resume is not False)
        elif self.path:
            # Better to learn now than after an hour that it cannot be written.
            write_model(self.path, self._header(), {})
            self.path.unlink()
        if isinstance(resume, Calls):
            self.calls = resume

    def _read(self, path: Path, resume: bool) -> None:
        refusal = f"{path} is not a checkpoint of calls, or is damaged: name another file"
        try:
            header, arrays = read_model(path)
        except ValueError as error:
            raise ValueError(refusal) from error
        if header.get("kind") != "checkpoint" or "rounds" not in header:
            raise ValueError(refusal)
        self.calls.facts, self.calls.rounds = header["facts"], [{} for _ in range(header["rounds"])]
        for key, array in arrays.items():
            number, name = key.split("_", 1)
            self.calls.rounds[int(number)][name] = array
        self._saved = len(self.calls)
        if not resume:
            raise ValueError(
                f"{path} holds {len(self.calls):,} calls of an earlier run: "
                "go on with --resume (in Python, resume=True), or remove it to start again"
            )

    def recognise(self, **facts: Any) -> None:
        """Refuse earlier calls of a run that had other facts."""
        for name, value in facts.items():
            if (before := self.calls.facts.setdefault(name, value)) != value:
                raise self.refusal(f"the {name} {before}, not {value}")

    def refusal(self, difference: str) -> ValueError:
        remedy = "; remove it to start again" if self.path else ""
        return ValueError(f"{self.path or 'resume'} holds calls made with {difference}{remedy}")

    def save_if_due(self) -> None:
        if self.path and time.monotonic() >= self._due:
            self.save()

    def save(self) -> None:
        """A failure is only a warning: the run is worth more than its checkpoint."""
        if self.path is None or (count := len(self.calls)) == self._saved:
            return
        started, rounds = time.monotonic(), enumerate(self.calls.rounds)
        arrays = {f"{k}_{name}": array for k, each in rounds for name, array in each.items()}
        try:
            write_model(self.path, self._header(), arrays)
            self._saved = count
        except (OSError, ValueError) as error:
            warnings.warn(f"the checkpoint {self.path} was not written: {error}", DataWarning, 2)
        now = time.monotonic()
        self._due = now + max(self._every, (now - started) / _OVERHEAD)

    def _header(self) -> Header:
        return {"kind": "checkpoint", "facts": self.calls.facts, "rounds": len(self.calls.rounds)}
