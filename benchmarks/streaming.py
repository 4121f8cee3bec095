"""Peak memory and time of `sample`, `score` and `check` at two sizes, and `sample`'s start-up.

    python -m benchmarks.streaming [--rows 20000000] [--draws 30000000]

The tables go to a temporary folder; the larger CSV takes 60 bytes a row.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# Linux starts a child's peak memory at its parent's, so this process imports nothing large.
_MAKE_TABLE = """
import sys, numpy as np
from switchflow.tables.writing import write_table
rng, rows = np.random.default_rng(0), int(sys.argv[2])
def batch(start):
    y, a, b = rng.normal(size=(3, min(rows - start, 10**6)))
    return {"a": np.sin(y) + a / 2, "b": a * y + b, "y": y}
write_table(map(batch, range(0, rows, 10**6)), sys.argv[1])
"""


def measure(command: str, folder: Path) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak MB of one run of the command line."""
    started = time.perf_counter()
    arguments = [sys.executable, "-m", "switchflow", *command.split()]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(arguments, cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError((folder / "log").read_text())
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, megabytes


def make_table(path: Path, rows: int) -> None:
    subprocess.run([sys.executable, "-c", _MAKE_TABLE, path, str(rows)], check=True)


def report(name: str, size: int, runs: list[tuple[float, float, float]]) -> None:
    cells = [
        " / ".join(f"{run[i]:.{digits}f}" for run in runs) for i, digits in enumerate((1, 1, 0))
    ]
    print(
        f"| {name} | {size:,} | {' | '.join(cells)} | {runs[1][2] / runs[0][2]:.2f} |", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--draws", type=int, default=30_000_000)
    parser.add_argument("--formats", nargs="+", default=["csv", "parquet"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        make_table(folder / "fit.csv", 5000)
        measure("fit fit.csv --target a,b --given y -o m.npz", folder)
        starts = [measure("sample m.npz --at y=0 -n 1000 -o out.csv", folder) for _ in range(4)]
        wall, cpu, _ = sorted(starts[1:])[1]
        print(f"sample -n 1000, median of 3: {wall:.2f} s, {cpu:.2f} CPU s\n")
        print("| Command | Rows | Seconds, a tenth / all | CPU seconds | Peak MB | Ratio |")
        print("|---|---|---|---|---|---|")
        for kind in options.formats:
            sizes = {"tenth": options.rows // 10, "all": options.rows}
            for label, rows in sizes.items():
                make_table(folder / f"{label}.{kind}", rows)
            draw = f"sample m.npz --at y=0 -o out.{kind} -n"
            runs = [measure(f"{draw} {n}", folder) for n in (options.draws // 10, options.draws)]
            report(f"sample, {kind}", options.draws, runs)
            for command, output in (("score", f"-o out.{kind}"), ("check", "")):
                runs = [measure(f"{command} m.npz {s}.{kind} {output}", folder) for s in sizes]
                report(f"{command}, {kind}", options.rows, runs)


if __name__ == "__main__":
    main()
