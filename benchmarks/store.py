"""Measured figures, kept between runs as one JSON file per section."""

import json
from pathlib import Path

RESULTS = Path(__file__).parent / "results"


def read(section: str, folder: Path = RESULTS) -> dict:
    path = folder / f"{section}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def record(section: str, key: str, figures: dict[str, float]) -> None:
    rounded = {name: float(f"{value:.6g}") for name, value in figures.items()}
    print(section, key, rounded, flush=True)
    entries = sorted((read(section) | {key: rounded}).items())
    lines = ",\n".join(f" {json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries)
    (RESULTS / f"{section}.json").write_text(f"{{\n{lines}\n}}\n")


def table(header: list, rows: list) -> str:
    """In Markdown."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
