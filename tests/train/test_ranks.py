"""Two workers on this machine, which talk over the loopback interface."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import switchflow as sf
from switchflow.data import statistics
from tests.cli.running import run
from tests.train.children import PATHS, SMALL_SAMPLE, Child
from tests.train.curved import curved, score, write_sorted

FIT = "fit runs -t a,b -g y,kind --effort 0.15 -o m.npz"
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
TABLE = curved(20_000)


@pytest.fixture(scope="module")
def alone():
    return score(sf.fit(TABLE, ["y", "kind"], effort=0.15))


@pytest.fixture(autouse=True)
def _sorted_and_uneven_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_sorted(TABLE, tmp_path / "runs", [5000])


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def two_workers(command, accident=None, second_command=None):
    """Each worker's status and messages. The accident befalls the second."""
    shared = LOOPBACK | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "2"}
    first = Child(command, None, shared | {"RANK": "0"})
    second = Child(second_command or command, accident, shared | {"RANK": "1"})
    return first.wait(), second.wait()


def test_two_workers_reach_the_score_of_one(alone):
    first, second = two_workers(FIT)
    assert first[0] == 0
    assert "from 20,000 rows" in first[1]
    assert second == (0, "")
    assert score(sf.load("m.npz")) == pytest.approx(alone, abs=0.03)


def test_a_lost_worker_ends_the_run_and_one_process_can_finish_it(alone, monkeypatch):
    (status, said), _ = two_workers(FIT, ("exchange", 6, signal.SIGKILL))
    assert status == 1
    assert said.startswith("error: worker 0 of 2 lost contact with another worker")
    assert "--resume" in said
    assert not Path("m.npz").exists()
    (status, said), second = two_workers(f"{FIT} --resume", ("exchange", 4, signal.SIGTERM))
    assert status == second[0] == 128 + signal.SIGTERM
    assert "Interrupted after 196 steps" in said
    monkeypatch.setattr(statistics, "SAMPLE_ROWS", SMALL_SAMPLE)
    run(f"{FIT} --resume")
    assert score(sf.load("m.npz")) == pytest.approx(alone, abs=0.03)


def test_a_worker_may_have_no_rows():
    TABLE[:100].assign(a=float("nan")).to_parquet("runs/part-0.parquet")
    (status, said), second = two_workers(FIT.replace("0.15", "0.01"))
    assert (status, second) == (0, (0, ""))
    assert "100 of 15100 rows were left out" in said


def test_a_bad_cell_in_one_share_stops_both():
    for status, said in two_workers(f"{FIT} --bounds a=:2"):
        assert status == 1
        assert "part-1.parquet: row" in said


def test_workers_with_different_options_are_refused():
    for status, said in two_workers(FIT, second_command=f"{FIT} --seed 1"):
        assert status == 1
        assert "the same options" in said


def test_python_under_torchrun_gives_every_worker_the_model_twice():
    Path("script.py").write_text(
        "import os, switchflow as sf\n"
        "from tests.train.curved import curved\n"
        "for rows in (200, 2000):\n"
        "    model = sf.fit(curved(rows), ['y', 'kind'], effort=0.04, distributed=True)\n"
        "model.save(os.environ['RANK'])\n"
    )
    launch = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()} script.py"
    command = [sys.executable, "-m", "torch.distributed.run", *launch.split()]
    environment = os.environ | LOOPBACK | {"PYTHONPATH": PATHS}
    subprocess.run(command, env=environment, check=True, timeout=240)
    assert score(sf.load("0")) == score(sf.load("1"))
    assert sf.load("1").record["rows"] == 2000
