"""Sections and their results. Each result is a line of results/MODULE.SECTION.jsonl."""

import hashlib
import json
import os
import platform
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from importlib import metadata, util
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

RESULTS = Path(__file__).parent / "results"

Case = dict[str, Any]
Figures = dict[str, float]


class Section(NamedTuple):
    """`measure` takes a case's fields as keywords, and the folder `data` if it names that.

    A case with the field `by` measures that contender alone, and any other case measures switchflow
    beside all the `peers`. These map a contender to its package, where the two names differ. Unless
    a section is `timed`, its results hold on every machine.
    """

    measure: Callable[..., Figures]
    cases: list[Case]
    peers: Mapping[str, str] = {}
    timed: bool = True


def grid(**fields: Iterable) -> list[Case]:
    """Every combination. The first field changes most slowly as the cases run."""
    return [dict(zip(fields, values, strict=True)) for values in product(*fields.values())]


def select(cases: list[Case], filters: list[str]) -> list[Case]:
    """Those that agree with each FIELD=VALUE,... whose field they have."""
    for field, _, values in (word.partition("=") for word in filters):
        cases = [c for c in cases if field not in c or str(c[field]) in values.split(",")]
    return cases


def state(name: str, section: Section, case: Case) -> str:
    stored, versions = read(name).get(key(case)), _versions(section, case)
    if None in versions.values():
        return "not installed"
    if not stored:
        return "missing"
    moved = section.timed and stored["machine"] != machine()
    return "stale" if moved or stored["versions"] != versions else "current"


def key(case: Case) -> str:
    return json.dumps(case, sort_keys=True)


def read(name: str) -> dict[str, dict]:
    path = RESULTS / f"{name}.jsonl"
    lines = path.read_text().splitlines() if path.exists() else []
    return {key(result["case"]): result for result in map(json.loads, lines)}


def record(name: str, section: Section, case: Case, figures: Figures) -> Figures:
    figures = {figure: float(f"{value:.7g}") for figure, value in figures.items()}
    stamp = {"versions": _versions(section, case), "machine": machine()}
    results = read(name) | {key(case): {"case": case, "figures": figures} | stamp}
    lines = sorted(f"{json.dumps(result)}\n" for result in results.values())
    (RESULTS / f"{name}.jsonl").write_text("".join(lines))
    return figures


def _versions(section: Section, case: Case) -> dict[str, str | None]:
    contenders = [case["by"]] if "by" in case else ["switchflow", *section.peers]
    return {package: _version(package) for package in (section.peers.get(c, c) for c in contenders)}


@cache
def _version(package: str) -> str | None:
    """Ours ends in a fingerprint of the source that is imported, which changes between releases."""
    try:
        version = metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
    if package != "switchflow":
        return version
    files = sorted(Path(util.find_spec(package).origin).parent.rglob("*.py"))
    return f"{version}+{hashlib.sha256(b''.join(map(Path.read_bytes, files))).hexdigest()[:7]}"


@cache
def machine() -> str:
    """The processor, its widest vectors and its cores."""
    path = Path("/proc/cpuinfo")
    info = path.read_text() if path.exists() else ""
    name = re.search(r"model name\s*: (.*)", info)
    vectors = " with AVX-512" if "avx512f" in info else " with AVX2" if "avx2" in info else ""
    return f"{name[1] if name else platform.machine()}{vectors}, {os.cpu_count()} cores"
