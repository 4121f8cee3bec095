"""Two workers against one, on a sorted table. It needs a quiet machine with two cores.

python -m benchmarks.ranks
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import switchflow as sf
from benchmarks import scale, store
from benchmarks.streaming import make_table

ROWS, FILES = 6_000_000, 8


def launch(table: Path, workers: int) -> float:
    """The seconds from launch to exit."""
    command = ["-m", "switchflow", "fit", table, "-t", "a,b", "-g", "y", "-o", table.with_name("m")]
    if workers > 1:
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            address = f"--master-addr 127.0.0.1 --master-port {free.getsockname()[1]}"
        command = f"-m torch.distributed.run --nproc-per-node {workers} {address}".split() + command
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    started = time.perf_counter()
    subprocess.run([sys.executable, *command], env=environment, check=True)
    return time.perf_counter() - started


def read(path: Path) -> dict[str, np.ndarray]:
    table = pq.read_table(path)
    return {name: table[name].to_numpy() for name in table.column_names}


def make_sorted(folder: Path) -> Path:
    """The rows of all.parquet in the order of their first target, in several files."""
    make_table(folder / "all.parquet", ROWS)
    table, runs = pq.read_table(folder / "all.parquet").sort_by("a"), folder / "runs"
    runs.mkdir()
    for index in range(FILES):
        pq.write_table(table.slice(index * ROWS // FILES, ROWS // FILES), runs / f"{index}.parquet")
    return runs


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        runs = make_sorted(Path(folder))
        make_table(runs.with_name("test.parquet"), 200_000, seed=1)
        test = read(runs.with_name("test.parquet"))
        a = 2 * (test["a"] - np.sin(test["y"]))
        exact = np.log(np.pi) + np.mean(a**2 + (test["b"] - a * test["y"]) ** 2) / 2
        for workers in (1, 2):
            seconds, model = launch(runs, workers), sf.load(runs.with_name("m"))
            figures = {"seconds": seconds, "nll": -model.log_prob(test).mean(), "exact": exact}
            store.record("scale", f"workers {workers}", figures | {"steps": model.record["steps"]})
    scale.record_machine()
    scale.write_page()


if __name__ == "__main__":
    main()
