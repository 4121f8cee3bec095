"""The stored figures as the results page."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean, geometric_mean
from string import Template

from benchmarks import c2st, release, store, tables, wide
from benchmarks.tasks import tasks
from benchmarks.timing import machine

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks" / "fitting.md"
NAMES = list(tasks(Path()))
MISSING = "not run"


def write() -> None:
    template = Template(Path(__file__).with_name("fitting.template.md").read_text())
    PAGE.write_text(
        template.substitute(
            machine=machine(),
            accuracy=accuracy_table(10_000),
            small=accuracy_table(1_000),
            large=accuracy_table(100_000),
            c2st=_c2st_table(),
            tables=_real_tables(),
            units=_units_table(),
            speed=speed_table(),
            release=release.page(),
            times=_times_table(),
            encodings=_encodings_table(),
            wide=_wide_table(),
            growth=_growth_table(),
        )
    )


def speed_table(only: Sequence[str] | None = None) -> str:
    """How many times faster than NSF, task by task."""
    keys = "fit", "draw", "score"
    runs = {n: r for n, r in _in_order("speed") if "nsf.fit" in r and n in (only or NAMES)}
    ratios = {n: [r[f"nsf.{k}"] / r[f"switchflow.{k}"] for k in keys] for n, r in runs.items()}
    rows = [
        [
            name,
            *(f"{ratio:.1f}x" for ratio in ratios[name]),
            f"{run['nsf.nll'] - run['switchflow.nll']:.3f}",
            f"{run['switchflow.memory']:.2f}",
        ]
        for name, run in runs.items()
    ]
    means = (f"**{geometric_mean(column):.1f}x**" for column in zip(*ratios.values(), strict=True))
    header = ["Task", "Fit", "Draws", "`log_prob`"]
    header += ["NLL lower by", "Memory / output"]
    return _table(header, [*rows, ["geometric mean", *means, "", ""]] if rows else [])


def _times_table() -> str:
    rows = [
        [name, who, *(_time(run[f"{who}.{key}"]) for key in ("fit", "draw", "score", "one_draw"))]
        for name, run in _in_order("speed")
        for who in ("switchflow", "nsf", "mdn", "cnf")
        if f"{who}.fit" in run
    ]
    return _table(["Task", "Model", "Fit", "Per draw", "Per `log_prob` row", "One draw"], rows)


def _encodings_table() -> str:
    def added(run: dict, part: str, whole: str) -> str:
        own = run[f"switchflow.{part}"]
        return f"{own / (run[f'switchflow.{whole}'] - own):.0%}"

    rows = [
        [n, added(r, "decode", "draw"), added(r, "encode", "score")] for n, r in _in_order("speed")
    ]
    return _table(["Task", "Added to drawing", "Added to `log_prob`"], rows)


def accuracy_table(size: int, only: Sequence[str] | None = None) -> str:
    """Mean test NLL at that many training rows."""

    def scores(contender: str, name: str, figure: str = "nll") -> list[float]:
        runs = store.read(f"accuracy-{contender}").items()
        return [r[figure] for key, r in runs if key.startswith(f"{name}/{size}/") and figure in r]

    def cell(values: list[float]) -> str:
        return f"{fmean(values):.3f} ({len(values)})" if values else MISSING

    rows = []
    for name, task in tasks(Path()).items():
        if only and name not in only:
            continue
        ours, nsf = scores("switchflow", name), scores("nsf", name)
        rival = scores("nsf", name, "corrected_nll") if task.bounds else nsf
        lead = f"{fmean(rival) - fmean(ours):.3f}" if ours and rival else MISSING
        corrected = cell(rival) if task.bounds else ""
        others = (cell(scores(peer, name)) for peer in ("mdn", "cnf"))
        rows.append([name, cell(ours), cell(nsf), corrected, *others, lead])
    header = ["Task", "switchflow", "NSF", "NSF, corrected", "MDN", "CNF", "Lead over NSF"]
    return _table(header, rows)


def _c2st_table() -> str:
    rows = []
    for name, published in c2st.PUBLISHED.items():
        values = [run["c2st"] for run in store.read(f"c2st-{name}").values()]
        mean = f"{fmean(values):.3f}" if values else MISSING
        rows.append([name, mean, len(values), published])
    return _table(["Task", "switchflow", "Observations", "NPE, published"], rows)


def _real_tables() -> str:
    rows = [
        [
            name,
            f"{run['nll']:.3f} ± {run['error']:.3f}",
            *(f"{figure:.2f}" for figure in tables.PUBLISHED[name]),
            _time(run["fit"]),
        ]
        for name, run in store.read("tables").items()
    ]
    peers = ["MC dropout", "NGBoost", "Deep ensembles", "TabResFlow", "TabPFN"]
    return _table(["Table", "switchflow", *peers, "CPU time a fit"], rows)


def _units_table() -> str:
    rows = [
        [
            f"{name}, {run['units']:.0f} units",
            *(
                cell
                for key in ("default", "independent")
                for cell in (f"{run[f'{key} nll']:.2f}", f"{run[f'{key} held']:.0%}")
            ),
        ]
        for name, run in store.read("tables-by-unit").items()
    ]
    held = "90% intervals hold"
    return _table(["Table", "NLL by default", held, "NLL with `groups=False`", held], rows)


def _wide_table() -> str:
    runs = store.read("wide")
    labels = {"fit": "`fit`, 10,000 rows"}
    for key, label in (
        ("draws", "draws"),
        ("contexts", "contexts, a draw each"),
        ("score", "rows scored"),
    ):
        labels |= {f"{key}.{rows}": f"{label}: {rows:,}" for rows in wide.ROWS}
    labels |= {"quantile": "`quantile`, one context", "check": "`check`, 1,000 rows"}
    labels |= {"cli.sample": "`switchflow sample`, 1,000", "cli.score": "`switchflow score`, 1,000"}
    labels |= {"cli.fit": "`switchflow fit`, 1,000", "cli.first": "The first `sample` ever"}
    shapes = [", ".join(str(int(size)) for size in key.split("/")) for key in runs]
    rows = [[label, *(_time(run[key]) for run in runs.values())] for key, label in labels.items()]
    return _table(["Targets, contexts", *shapes], rows if runs else [])


def _growth_table() -> str:
    rows, before = [], None
    for size, run in store.read("growth").items():
        ratios = [f"{run[key] / before[key]:.2f}x" if before else "" for key in ("fit", "peak")]
        time, peak = _time(run["fit"]), f"{run['peak'] / 1e6:.0f} MB"
        rows.append([f"{int(size):,}", time, ratios[0], peak, ratios[1], f"{run['nll']:.3f}"])
        before = run
    return _table(["Rows", "Fit", "Growth", "Peak memory", "Growth", "Test NLL"], rows)


def _in_order(section: str) -> list[tuple[str, dict]]:
    runs = store.read(section)
    return [(name, runs[name]) for name in NAMES if name in runs]


def _time(value: float) -> str:
    units = ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (0, "ns"))
    size, unit = next(pair for pair in units if value >= pair[0] * 0.9995)
    return f"{value / (size or 1e-9):.3g} {unit}"


def _table(header: list[str], rows: Iterable[list]) -> str:
    rows = list(rows)
    return store.table(header, rows) if rows else "Not run."
