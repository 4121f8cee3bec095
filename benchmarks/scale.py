"""The page of the figures that `benchmarks.streaming` and `benchmarks.ranks` have recorded."""

import os
import platform
from pathlib import Path

from benchmarks import store

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks" / "scale.md"
COMMANDS = ["fit", "sample", "score", "check"]
FORMATS = ["csv", "parquet"]
# Of the network that the estimate assumes: seconds for a message, and bytes a second.
LATENCY, BANDWIDTH = 50e-6, 10e9 / 8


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


def workers(stored: dict) -> dict[str, str]:
    one, two = stored["workers 1"], stored["workers 2"]
    parts = ("gradient", "update", "exchange")
    steps = [sum(found[part] for part in parts) for found in (one, two)]
    cells = [
        [str(count), *(f"{found[part]:.2f}" for part in parts), f"{found['seconds']:.1f}"]
        for count, found in ((1, one), (2, two))
    ]

    def estimate(count: int) -> float:
        ring = 2 * (count - 1) * (LATENCY + 4 * one["weights"] / count / BANDWIDTH)
        return steps[0] / (one["gradient"] / count + one["update"] + 1e3 * ring)

    return {
        "workers": rows_of(cells),
        "run_speed_up": f"{one['seconds'] / two['seconds']:.2f}",
        "step_speed_up": f"{steps[0] / steps[1]:.2f}",
        "steps": f"{one['steps']:,.0f}",
        "batch": f"{one['batch']:,.0f}",
        "kilobytes": f"{4 * one['weights'] / 1e3:.0f}",
        "estimates": ", ".join(f"{estimate(count):.1f}" for count in (4, 8, 16, 32)),
    }


def timed(stored: dict) -> dict[str, str]:
    [(machine, found), *_] = [item for item in stored.items() if item[0].startswith("machine")]
    threads = [
        [f"{t['batch']:,.0f}", f"{t['threads']:.0f}", f"{t['idle']:.2f}", f"{t['busy']:.2f}"]
        for key, t in stored.items()
        if key.startswith("threads")
    ]
    return workers(stored) | {
        "machine": f"{machine.removeprefix('machine ')} with {found['cores']:.0f} cores",
        "start_up": f"{stored['start-up']['seconds']:.2f}",
        "seconds": growth(stored, "seconds", 1),
        "threads": rows_of(threads),
    }


def write_page() -> None:
    stored = store.read("scale")
    template = Path(__file__).with_suffix(".template.md").read_text()
    always, when_timed = template.split("<!-- timed -->\n")
    scores = [stored.get("scores", {}).get(key) for key in ("in memory", "workers 1", "workers 2")]
    scores.append(stored.get("scores", {}).get("exact"))
    text = always.format(
        megabytes=growth(stored, "megabytes", 0),
        scores=["not measured" if nll is None else f"{nll:.4f}" for nll in scores],
    )
    is_timed = {"start-up", "workers 2"} <= stored.keys()
    PAGE.write_text(text + (when_timed.format(**timed(stored)) if is_timed else ""))


if __name__ == "__main__":
    write_page()
