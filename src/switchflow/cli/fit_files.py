"""The files that `switchflow fit` writes, and what becomes of them when it ends early."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from switchflow.cli.messages import note, say
from switchflow.cli.outputs import check_model_output, check_output, checkpoint_beside
from switchflow.files import is_stream
from switchflow.fitting import interrupts

if TYPE_CHECKING:
    from switchflow.sampler.loading import Model


class FitFiles:
    """The model file and the checkpoint. Under `torchrun`, only the first worker `writes`."""

    def __init__(self, output: Path, checkpoint: Path | None, resumable: bool = True) -> None:
        self.output, self.checkpoint = output, checkpoint
        if resumable and checkpoint is None:
            self.checkpoint = checkpoint_beside(output)
        is_shared = int(os.environ.get("WORLD_SIZE", 1)) > 1
        self.writes = not is_shared or os.environ.get("RANK") == "0"

    def check(self, table: Path, resume: bool) -> None:
        """Refuse, before any long work, paths that cannot or must not be written."""
        if not self.writes:
            return
        check_model_output(self.output, table)
        if self.checkpoint:
            check_output(self.checkpoint, table)
            if self.checkpoint.resolve() == self.output.resolve():
                raise ValueError("the checkpoint and the model must be different files")
            if resume and not self.checkpoint.exists():
                note(f"there is no checkpoint {self.checkpoint}, so the fit starts afresh")

    @contextmanager
    def kept_if_stopped(self) -> Iterator[None]:
        """After Ctrl-C, SIGTERM or a lost worker, save what there is and say how to go on."""
        try:
            with interrupts.raised():
                yield
        except interrupts.Interrupted as stop:
            if self.writes:
                self._keep(stop.model)
            raise typer.Exit(128 + stop.number) from None
        except ConnectionError as error:
            raise ConnectionError(f"{error}{self._how_to_go_on()}") from error

    def finish(self, model: "Model") -> None:
        """Write the model, and only then remove the checkpoint."""
        self._save(model, self.output)
        if self.checkpoint:
            self.checkpoint.unlink(missing_ok=True)

    def _keep(self, model: "Model | None") -> None:
        if model is None:
            say(f"Interrupted with no model to keep{self._how_to_go_on()}")
            return
        path = self.output
        # Half a fit takes the place of nothing but half a fit.
        while model.record.get("interrupted") and _is_taken(path):
            path = path.with_stem(f"{path.stem}.interrupted")
        self._save(model, path)
        steps = f"Interrupted after {model.record['steps']:,} steps"
        say(f"{steps}. Wrote the best model so far to {path}{self._how_to_go_on()}")

    def _save(self, model: "Model", path: Path) -> None:
        with interrupts.held_back():
            try:
                model.save(path)
            except OSError as error:
                cause = f"cannot write {path}: {error.strerror or error}"
                if rescued := _rescued(model):
                    raise OSError(f"{cause}; the model is in {rescued} instead") from error
                raise OSError(f"{cause}{self._how_to_go_on()}") from error

    def _how_to_go_on(self) -> str:
        if self.checkpoint and self.checkpoint.exists():
            return f"; the same command with --resume goes on from {self.checkpoint}"
        return ""


def _rescued(model: "Model") -> Path | None:
    """The model's place in the temporary folder, which is often on another disk."""
    path = None
    try:
        with tempfile.NamedTemporaryFile(prefix="switchflow-", suffix=".npz", delete=False) as file:
            path = Path(file.name)
        model.save(path)
    except OSError:
        if path:
            path.unlink(missing_ok=True)
        return None
    return path


def _is_taken(path: Path) -> bool:
    """Whether there is a file here other than the model of an interrupted fit."""
    from switchflow.flow.model_file import read_model

    if is_stream(path) or not path.exists():
        return False
    try:
        return "interrupted" not in read_model(path)[0].get("record", {})
    except (OSError, ValueError):
        return True
