"""Files appear whole or not at all, and streams are written to, never replaced."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from switchflow.files import atomic_write

posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals and devices")


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_leaves_no_draft(tmp_path, name):
    (tmp_path / "draws.csv").write_text("earlier")
    script = (
        "import signal; from switchflow.files import atomic_write\n"
        f"with atomic_write('draws.csv') as stream: signal.raise_signal(signal.{name})"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path)
    assert done.returncode == -getattr(signal, name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_handlers_are_put_back_and_a_long_name_is_written(tmp_path):
    before, path = signal.getsignal(signal.SIGTERM), tmp_path / ("n" * 250)
    with atomic_write(path) as stream:
        stream.write(b"whole")
    assert (path.read_bytes(), signal.getsignal(signal.SIGTERM)) == (b"whole", before)


@posix
def test_an_open_descriptor_is_appended_to(tmp_path):
    (log := tmp_path / "log").write_text("earlier\n")
    with log.open("ab") as shell:
        (tmp_path / "stdout").symlink_to(f"/dev/fd/{shell.fileno()}")
        with atomic_write(tmp_path / "stdout") as stream:
            stream.write(b"later\n")
    assert log.read_text() == "earlier\nlater\n"


@posix
def test_an_archive_written_to_an_appending_descriptor_opens(tmp_path):
    with (tmp_path / "a.npz").open("ab") as shell, atomic_write(f"/dev/fd/{shell.fileno()}") as out:
        np.savez_compressed(out, x=np.arange(3))
    assert np.load(tmp_path / "a.npz")["x"].tolist() == [0, 1, 2]


def test_a_write_protected_file_stays(tmp_path, monkeypatch):
    (path := tmp_path / "model.npz").write_text("earlier")
    # The superuser may write anything, so a mode of 0o444 would not do.
    monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(PermissionError, match=r"model\.npz"), atomic_write(path):
        pass
    assert path.read_text() == "earlier"
