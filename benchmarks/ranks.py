"""Two workers against one, a sorted table against one in memory, and a second thread.

    python -m benchmarks.ranks [scores] [timed]

`timed` needs a quiet machine with two cores.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from switchflow.train.recipe import Recipe

import switchflow as sf
from benchmarks import scale, store
from benchmarks.streaming import make_table
from switchflow.train import team
from switchflow.train.loop import train, training_mode
from switchflow.train.network import Network
from switchflow.train.trainer import Batch, Trainer

ROWS, FILES = 6_000_000, 8
EFFORT = 0.1


def probe(table: str) -> None:
    """One worker's fit, with a clock on each part of a step."""
    clocks: Counter[str] = Counter()

    def clocked(name: str, method: Callable) -> Callable:
        def call(owner: object, *arguments: object) -> object:
            if name == "gradient" and not owner.step:
                clocks.update(weights=len(owner.optimizer.weights), batch=owner.recipe.batch)
            started = time.perf_counter()
            result = method(owner, *arguments)
            clocks[f"{name} calls"] += 1
            # The first calls load the kernels.
            clocks[name] += (time.perf_counter() - started) * (clocks[f"{name} calls"] > 1)
            return result

        return call

    Trainer.accumulate = clocked("gradient", Trainer.accumulate)
    Trainer.advance = clocked("update", Trainer.advance)
    team._Workers.add_up = clocked("exchange", team._Workers.add_up)
    model = sf.fit(table, "y", effort=EFFORT, distributed=True)
    if os.environ.get("RANK", "0") == "0":
        steps = model.record["steps"]
        figures = {name: 1e3 * clocks[name] / steps for name in ("gradient", "update", "exchange")}
        figures |= {"steps": steps, "weights": clocks["weights"], "batch": clocks["batch"]}
        model.save(Path(table).with_name("m.npz"))
        print(json.dumps(figures))


def launch(table: Path, workers: int) -> dict[str, float]:
    """The probe's figures, and the seconds from launch to exit."""
    command = ["-m", "benchmarks.ranks", "probe", str(table)]
    if workers > 1:
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            address = f"--master-addr 127.0.0.1 --master-port {free.getsockname()[1]}"
        command = f"-m torch.distributed.run --nproc-per-node {workers} {address}".split() + command
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    started = time.perf_counter()
    output = subprocess.check_output([sys.executable, *command], env=environment)
    return json.loads(output) | {"seconds": time.perf_counter() - started}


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


def scores(runs: Path) -> None:
    make_table(runs.with_name("test.parquet"), 200_000, seed=1)
    test = read(runs.with_name("test.parquet"))
    a = 2 * (test["a"] - np.sin(test["y"]))
    nlls = {"exact": np.log(np.pi) + np.mean(a**2 + (test["b"] - a * test["y"]) ** 2) / 2}
    model = sf.fit(read(runs.with_name("all.parquet")), "y", effort=EFFORT)
    nlls["in memory"] = -model.log_prob(test).mean()
    for workers in (1, 2):
        launch(runs, workers)
        nlls[f"workers {workers}"] = -sf.load(runs.with_name("m.npz")).log_prob(test).mean()
    store.record("scale", "scores", nlls)


@contextmanager
def busy_cores() -> Iterator[None]:
    spin = [sys.executable, "-c", "while True: pass"]
    spinners = [subprocess.Popen(spin) for _ in range(os.cpu_count() or 1)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def step_milliseconds(recipe: Recipe, threads: int) -> float:
    """The mean over two seconds of steps, after ten to warm up."""
    rows = recipe.batch
    residuals, contexts = torch.randn(rows, 1, 2), torch.randn(rows, 1)
    batch = Batch(residuals, contexts, torch.ones(rows), torch.zeros(rows, 1))
    with training_mode():
        trainer = Trainer(Network(2, 1, recipe, np.random.default_rng(0)), recipe, batch, batch)
        train(trainer, repeat(batch), description=None, stop=lambda: trainer.step == 10)
        torch.set_num_threads(threads)
        started = time.perf_counter()
        train(
            trainer, repeat(batch), description=None, stop=lambda: time.perf_counter() > started + 2
        )
        torch.set_num_threads(1)
    return 1e3 * (time.perf_counter() - started) / (trainer.step - 10)


def timed(runs: Path) -> None:
    for workers in (1, 2):
        store.record("scale", f"workers {workers}", launch(runs, workers))
    for recipe in (Recipe.for_table(rows, 2, effort=1000) for rows in (10_000, ROWS)):
        for threads in (1, 2):
            figures = {"batch": recipe.batch, "threads": threads}
            figures["idle"] = step_milliseconds(recipe, threads)
            with busy_cores():
                figures["busy"] = step_milliseconds(recipe, threads)
            store.record("scale", f"threads, {recipe.batch:5}, {threads}", figures)
    scale.record_machine()


def main(parts: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        runs = make_sorted(Path(folder))
        for part in parts or ["scores", "timed"]:
            {"scores": scores, "timed": timed}[part](runs)
    scale.write_page()


if __name__ == "__main__":
    if sys.argv[1:2] == ["probe"]:
        probe(*sys.argv[2:])
    else:
        main(sys.argv[1:])
