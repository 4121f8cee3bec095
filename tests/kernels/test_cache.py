"""The cache of compiled kernels never runs stale code, and never stops a run."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import switchflow

KERNEL = "from switchflow.kernels.jit import kernel\n{}\n@kernel\ndef {}():\n    return {}\n"
CALL = "from switchflow.kernels.outer import outer; print(outer(), len(outer.stats.cache_hits))"
NO_ROOM = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)); "
ON_COMMAND_LINE = "from switchflow import progress; progress.on_command_line = True; "


@pytest.fixture
def kernels(tmp_path):
    """A small copy of the package, in which the kernel `outer` calls `inner` in another file."""
    source, folder = Path(switchflow.__file__).parent, tmp_path / "switchflow" / "kernels"
    folder.mkdir(parents=True)
    for name in ("progress.py", "kernels/jit.py", "kernels/lanes.py"):
        shutil.copy(source / name, folder.parent / name)
    (folder.parent / "__init__.py").touch()
    (folder / "inner.py").write_text(KERNEL.format("", "inner", 1))
    callee = "from switchflow.kernels.inner import inner"
    (folder / "outer.py").write_text(KERNEL.format(callee, "outer", "inner()"))
    return folder


def run(kernels, script, **variables):
    root = kernels.parents[1]
    env = os.environ | {"PYTHONPATH": str(root), "NUMBA_CACHE_DIR": str(root / "cache")}
    command = [sys.executable, "-B", "-c", script]
    return subprocess.run(command, env=env | variables, capture_output=True, text=True, check=True)


@pytest.mark.skipif(os.name == "nt", reason="needs a limit on the size of files")
def test_an_edited_callee_is_noticed_even_after_a_full_disk(kernels):
    first, second = (run(kernels, ON_COMMAND_LINE + CALL) for _ in range(2))
    assert (first.stdout, first.stderr.count("compiling")) == ("1 0\n", 1)
    assert (second.stdout, second.stderr) == ("1 1\n", "")
    (kernels / "inner.py").write_text(KERNEL.format("", "inner", 2))
    # The index fits and the code does not, which leaves a new index beside the old code.
    assert run(kernels, NO_ROOM + CALL).stdout == "2 0\n"
    assert run(kernels, CALL).stdout == "2 0\n"


def test_an_empty_index_is_written_again(kernels):
    assert run(kernels, CALL).stderr == ""
    for index in kernels.parents[1].rglob("*.nbi"):
        index.write_bytes(b"")
    assert [run(kernels, CALL).stdout for _ in range(2)] == ["1 0\n", "1 1\n"]


@pytest.mark.parametrize(("features", "size"), [("", "256\n"), ("+avx2,+avx512f", "512\n")])
def test_the_width_of_lanes_follows_the_key_and_not_the_host(kernels, features, size):
    script = "from switchflow.kernels.lanes import BYTES; print(BYTES)"
    done = run(kernels, script, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=features)
    assert done.stdout == size
