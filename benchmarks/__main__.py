"""switchflow beside its peers. Prints the results, and writes docs/benchmarks/fitting.md.

With no arguments it races sbi's NSF on two_moons and slcp at 10,000 rows, and scores three seeds,
which takes a few minutes. Figures of what is not run are kept, and so are the peers' scores.
"""

import argparse
import os
import warnings
from itertools import product
from pathlib import Path

# BLAS reads this once, as it loads.
os.environ["OMP_NUM_THREADS"] = "1"

from benchmarks import accuracy, c2st, growth, page, speed, tables, timing, wide
from benchmarks.contenders import CONTENDERS
from benchmarks.tasks import tasks

PARTS = ("speed", "accuracy", "c2st", "tables", "wide", "growth")

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("parts", nargs="*", help=f"{', '.join(PARTS)}, all, or page to run none")
parser.add_argument("--data", type=Path, help="the folder that holds sbibm/ and tables/")
parser.add_argument("--only", nargs="+", metavar="NAME", help="the tasks or tables to run")
parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=["switchflow", "nsf"])
parser.add_argument("--rows", nargs="+", type=int, help="by default 1000 10000 100000")
parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
options = parser.parse_args()

parts = set(PARTS if "all" in options.parts else options.parts or ["speed", "accuracy"])
sizes = options.rows or ([1_000, 10_000, 100_000] if options.parts else [10_000])
only = options.only or (None if options.parts else ["two_moons", "slcp"])
data = options.data and options.data.resolve()
if unknown := parts - {*PARTS, "page"}:
    parser.error(f"there is no part {', '.join(unknown)}")
if parts & {"c2st", "tables"} and not data:
    parser.error("c2st and tables need --data")
if unknown := set(only or ()) - {*tasks(data), *tables.PUBLISHED}:
    parser.error(f"there is no task {', '.join(unknown)}; bernoulli_glm needs --data")

warnings.filterwarnings("ignore", ".*training range")
timing.use_threads(1)
for name, task in tasks(data).items():
    if only and name not in only:
        continue
    if "speed" in parts:
        speed.race(options.contenders, name, task)
    if "accuracy" in parts:
        for contender, rows, seed in product(options.contenders, sizes, options.seeds):
            accuracy.score(contender, name, task, rows, seed)
    if "c2st" in parts and name in c2st.PUBLISHED:
        c2st.score(name, task, data)
for name in tables.PUBLISHED if "tables" in parts else ():
    if not only or name in only:
        tables.score(name, data)
        if name in tables.UNIT_COLUMNS:
            tables.score_by_unit(name, data)
for shape in wide.SHAPES if "wide" in parts else ():
    wide.measure(*shape)
if "growth" in parts:
    growth.measure()
page.write()
if "speed" in parts:
    print(f"\nNSF's time over switchflow's, and one seed's NLL:\n{page.speed_table(only)}")
for rows in sizes if "accuracy" in parts else ():
    print(f"\nTest NLL at {rows:,} rows (seeds):\n{page.accuracy_table(rows, only)}")
