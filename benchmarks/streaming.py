"""Peak memory and time of `fit`, `sample`, `score` and `check` at two sizes.

    python -m benchmarks.streaming [--timed] [--commands fit score] [--formats csv]

Times are recorded only with --timed, which needs a quiet machine. The tables go to a temporary
folder; the larger CSV takes 1.2 GB.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks import scale, store

ROWS, DRAWS = 20_000_000, 30_000_000

# Linux starts a child's peak memory at its parent's, so this process imports nothing large.
_MAKE_TABLE = """
import sys, numpy as np
from switchflow.tables.writing import write_table
rng, rows = np.random.default_rng(int(sys.argv[3])), int(sys.argv[2])
def batch(start):
    y, a, b = rng.normal(size=(3, min(rows - start, 10**6)))
    return {"a": np.sin(y) + a / 2, "b": a * y + b, "y": y}
write_table(map(batch, range(0, rows, 10**6)), sys.argv[1])
"""


class Usage(NamedTuple):
    seconds: float
    megabytes: float


def measure(command: str, folder: Path) -> Usage:
    """One run of the command line."""
    started = time.perf_counter()
    arguments = [sys.executable, "-m", "switchflow", *command.split()]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(arguments, cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError((folder / "log").read_text())
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return Usage(time.perf_counter() - started, megabytes)


def make_table(path: Path, rows: int, seed: int = 0) -> None:
    subprocess.run([sys.executable, "-c", _MAKE_TABLE, path, str(rows), str(seed)], check=True)


def run(command: str, kind: str, size: int, effort: float, folder: Path) -> Usage:
    table = f"{size}.{kind}"
    if command != "sample" and not (folder / table).exists():
        make_table(folder / table, size)
    arguments = {
        "fit": f"{table} --target a,b --given y --effort {effort} -o fitted.npz",
        "sample": f"m.npz --at y=0 -n {size} -o out.{kind}",
        "score": f"m.npz {table} -o out.{kind}",
        "check": f"m.npz {table}",
    }
    return measure(f"{command} {arguments[command]}", folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--timed", action="store_true")
    parser.add_argument("--commands", nargs="+", choices=scale.COMMANDS, default=scale.COMMANDS)
    parser.add_argument("--formats", nargs="+", choices=scale.FORMATS, default=scale.FORMATS)
    parser.add_argument("--effort", type=float, default=0.02, help="of fit")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        make_table(folder / "fit.csv", 5000)
        measure("fit fit.csv --target a,b --given y -o m.npz", folder)
        if options.timed:
            starts = [measure("sample m.npz --at y=0 -n 1000 -o out.csv", folder) for _ in range(4)]
            store.record("scale", "start-up", {"seconds": sorted(starts[1:])[1].seconds})
            scale.record_machine()
        for kind in options.formats:
            for command in options.commands:
                size = DRAWS if command == "sample" else ROWS
                runs = [run(command, kind, n, options.effort, folder) for n in (size // 10, size)]
                label = f"fit --effort {options.effort}" if command == "fit" else command
                for field in ("megabytes", "seconds")[: 1 + options.timed]:
                    tenth, whole = (getattr(usage, field) for usage in runs)
                    figures = {"rows": size, "tenth": tenth, "all": whole}
                    store.record("scale", f"{field}, {label}, {kind}", figures)
    scale.write_page()


if __name__ == "__main__":
    main()
