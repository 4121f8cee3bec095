"""The page of the figures that `benchmarks.streaming` and `benchmarks.ranks` have recorded."""

import os
import platform
from pathlib import Path

from benchmarks import store

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks" / "scale.md"
COMMANDS = ["fit", "sample", "score", "check"]
FORMATS = ["csv", "parquet"]


def record_machine() -> None:
    name = f"machine {platform.system()} {platform.machine()}"
    store.record("scale", name, {"cores": os.cpu_count() or 1})


def rows_of(cells: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def growth(stored: dict, field: str, digits: int) -> str:
    cells = []
    for key, found in stored.items():
        if key.startswith(field):
            _, command, kind = key.split(", ")
            sizes = [f"{found[size]:.{digits}f}" for size in ("tenth", "all")]
            ratio = f"{found['all'] / found['tenth']:.2f}"
            kind = {"csv": "CSV", "parquet": "Parquet"}[kind]
            cells.append([f"`{command}`", kind, f"{found['rows'] / 1e6:g} million", *sizes, ratio])
    return rows_of(cells)


def write_page() -> None:
    stored = store.read("scale")
    [(machine, found), *_] = [item for item in stored.items() if item[0].startswith("machine")]
    runs = one, two = stored["workers 1"], stored["workers 2"]
    workers = [
        [str(count), f"{run['steps']:,.0f}", f"{run['seconds']:.0f}", f"{run['nll']:.4f}"]
        for count, run in enumerate(runs, 1)
    ]
    text = Path(__file__).with_suffix(".template.md").read_text()
    PAGE.write_text(
        text.format(
            megabytes=growth(stored, "megabytes", 0),
            machine=f"{machine.removeprefix('machine ')} with {found['cores']:.0f} cores",
            start_up=stored["start-up"]["seconds"],
            seconds=growth(stored, "seconds", 1),
            workers=rows_of(workers),
            speed_up=one["seconds"] / two["seconds"],
            exact=one["exact"],
        )
    )


if __name__ == "__main__":
    write_page()
