"""The command line on millions of rows. The larger CSV takes 1.2 GB of temporary space."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import switchflow as sf
from benchmarks.pages import Rows, cells
from benchmarks.store import Figures, Section, grid
from switchflow.tables.writing import write_table

ROWS, DRAWS, SORTED_ROWS, FILES = 20_000_000, 30_000_000, 6_000_000, 8
COMMANDS = {
    "fit": "fit {table} --target a,b --given y --effort 0.02 -o fitted.npz",
    "sample": "sample m.npz --at y=0 -n {rows} -o {out}",
    "score": "score m.npz {table} -o {out}",
    "check": "check m.npz {table}",
}
# Linux starts a child's peak memory at its parent's, so a small process stands between.
_LAUNCH = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def simulate(rows: int, seed: int) -> dict[str, np.ndarray]:
    y, u, v = np.random.default_rng(seed).normal(size=(3, rows))
    return {"a": np.sin(y) + u / 2, "b": u * y + v, "y": y}


def launch(arguments: str, folder: str) -> tuple[float, float]:
    """The wall seconds and peak megabytes of Python with those arguments."""
    command = [sys.executable, "-c", _LAUNCH, sys.executable, *arguments.split()]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    started = time.perf_counter()
    peak = int(subprocess.check_output(command, cwd=folder, env=environment))
    return time.perf_counter() - started, peak / (1e6 if sys.platform == "darwin" else 1e3)


def commands(kind: str, command: str) -> Figures:
    figures = {"rows": (size := DRAWS if command == "sample" else ROWS)}
    with tempfile.TemporaryDirectory() as folder:
        write_table([simulate(5_000, 0)], Path(folder, "small.csv"))
        launch("-m switchflow fit small.csv --target a,b --given y -o m.npz", folder)
        for part, rows in {"tenth": size // 10, "all": size}.items():
            if command != "sample":
                batches = (simulate(10**6, seed) for seed in range(rows // 10**6))
                write_table(batches, Path(folder, f"{part}.{kind}"))
            words = COMMANDS[command].format(table=f"{part}.{kind}", rows=rows, out=f"out.{kind}")
            spent, peak = launch(f"-m switchflow {words}", folder)
            figures |= {f"seconds_{part}": spent, f"megabytes_{part}": peak}
    return figures


def workers(count: int) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        table = pd.DataFrame(simulate(SORTED_ROWS, 0)).sort_values("a", ignore_index=True)
        Path(folder, "runs").mkdir()
        for index, part in table.groupby(table.index * FILES // SORTED_ROWS):
            part.to_parquet(Path(folder, "runs", f"{index}.parquet"), index=False)
        words = "-m switchflow fit runs -t a,b -g y -o m.npz"
        if count > 1:
            with socket.socket() as free:
                free.bind(("127.0.0.1", 0))
                address = f"--master-addr 127.0.0.1 --master-port {free.getsockname()[1]}"
            words = f"-m torch.distributed.run --nproc-per-node {count} {address} {words}"
        spent, model = launch(words, folder)[0], sf.load(Path(folder, "m.npz"))
    test = simulate(200_000, 1)
    u = 2 * (test["a"] - np.sin(test["y"]))
    exact = np.log(np.pi) + np.mean(u**2 + (test["b"] - u * test["y"]) ** 2) / 2
    figures = {"seconds": spent, "nll": -model.log_prob(test).mean(), "exact": exact}
    return figures | {"steps": model.record["steps"]}


SECTIONS = {
    "commands": Section(commands, grid(kind=("parquet", "csv"), command=COMMANDS)),
    "workers": Section(workers, grid(count=(1, 2))),
}


def commands_table(commands: pd.DataFrame) -> Rows:
    columns = {"Command": "`{command}`", "Format": "{kind}", "Rows": "{rows:,.0f}"}
    columns |= {"MB at a tenth": "{megabytes_tenth:.0f}", "MB at all": "{megabytes_all:.0f}"}
    columns |= {"Seconds at a tenth": "{seconds_tenth:.1f}", "Seconds at all": "{seconds_all:.1f}"}
    return cells(commands, columns)


def workers_table(workers: pd.DataFrame) -> Rows:
    columns = {"Workers": "{count}", "Steps": "{steps:,.0f}", "Seconds": "{seconds:.0f}"}
    columns |= {"Speed-up": "{gain:.2f}x", "NLL": "{nll:.4f}", "True NLL": "{exact:.4f}"}
    return cells(workers.assign(gain=workers["seconds"][0] / workers["seconds"]), columns)
