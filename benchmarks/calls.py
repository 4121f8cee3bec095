"""The time of every public call and command, on one row, a thousand and a million."""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import switchflow as sf
from benchmarks.pages import Rows, duration
from benchmarks.store import Figures, Section, grid
from benchmarks.timing import load_kernels, seconds, timed

SHOWN = 1, 1_000, 1_000_000
GIVEN, LEVELS = [f"y{j}" for j in range(8)], [0.05, 0.5, 0.95]
TARGETS = {"one number": ["a"], "a share": ["share"], "three numbers": ["a", "b", "c"]}
TARGETS |= {"a label": ["kind"], "50 numbers, 500 contexts": None}

Call = Callable[[], object]
Calls = dict[str, Callable[[int], Call]]
"""By name, a function that sets up a call on that many rows."""


@cache
def table(rows: int) -> pd.DataFrame:
    """Targets that bend with eight context columns: three numbers, a share and a label."""
    rng = np.random.default_rng(rows)
    y, noise = rng.normal(size=(8, rows)).round(4), rng.normal(size=(3, rows))
    a = np.sin(2 * y[0]) + y[1] * y[2] + np.exp(y[3] / 2) * noise[0]
    targets = {"a": a, "b": abs(a) + y[4] * noise[1], "c": np.tanh(a * y[5]) + noise[2]}
    targets["share"] = rng.beta(1, 1 + np.exp(y[0]))
    targets["kind"] = np.where(y[0] * y[1] + y[6] > rng.logistic(size=rows), "yes", "no")
    return pd.DataFrame(dict(zip(GIVEN, y, strict=True)) | targets)


def simulate(rows: int, targets: int, contexts: int) -> tuple[np.ndarray, np.ndarray]:
    """Targets that bend with a few of the contexts, and share a factor that is not Gaussian."""
    rng = np.random.default_rng(0)
    y = rng.standard_normal((rows, contexts))
    mixing = np.random.default_rng(1).standard_normal((min(contexts, 3), targets))
    shared = rng.choice([-0.5, 0.5], (rows, 1))
    return np.sin(y[:, :3] @ mixing) + shared + 0.3 * rng.standard_normal((rows, targets)), y


def pairs(name: str, rows: int) -> tuple[Any, Any]:
    if not TARGETS[name]:
        return simulate(rows, 50, 500)
    return table(rows)[TARGETS[name]], table(rows)[GIVEN]


@cache
def fitted(name: str) -> tuple[Any, float]:
    """A model at its defaults, and the seconds that it took."""
    load_kernels()
    if name == "joint":
        return timed(sf.fit_joint, table(10_000))
    if name == "posterior":
        return timed(sf.from_likelihood, lambda x: -abs(x**2 - 1).sum(axis=1), [stats.norm()] * 5)
    if name == "simulated":
        return timed(sf.infer, lambda x, rng: rng.normal(x**2, 0.5), [stats.norm()] * 5, np.ones(5))
    return timed(
        sf.fit, *pairs(name, 10_000), bounds={"share": (0, 1)} if "share" in name else None
    )


def sampler(name: str) -> Calls:
    model, rows = fitted(name)[0], partial(pairs, name)
    calls = {
        "`sample`, one context": lambda n: partial(model.sample, n, np.asarray(rows(1)[1])[0]),
        "`sample`, a draw each": lambda n: partial(model.sample, 1, rows(n)[1]),
        "`log_prob`": lambda n: partial(model.log_prob, *rows(n)),
        "`summary`": lambda n: partial(model.summary, rows(n)[1]),
        "`check`": lambda n: partial(sf.check, model, *rows(max(n, 100))),
    }
    ordered = {
        "`quantile`": lambda n: partial(model.quantile, LEVELS, rows(n)[1]),
        "`cdf`": lambda n: partial(model.cdf, *rows(n)),
    }
    if name == "a share":
        return {"`log_prob`": calls["`log_prob`"], "`quantile`": ordered["`quantile`"]}
    return calls if name == "a label" else calls | ordered


def with_gaps(rows: int) -> pd.DataFrame:
    return table(rows).mask(np.random.default_rng(0).random(table(rows).shape) < 0.2)


def joint() -> Calls:
    model, given = fitted("joint")[0], lambda n: table(n)[GIVEN]
    return {
        "`sample`": lambda n: partial(model.sample, n),
        "`impute`, a fifth of the cells": lambda n: partial(model.impute, with_gaps(n)),
        "`log_prob`": lambda n: partial(model.log_prob, table(n)),
        "`quantile` of one": lambda n: partial(model.quantile, LEVELS, given(n), target="a"),
        "`summary` of one": lambda n: partial(model.summary, given(n), target="a"),
    }


def points(rows: int, dim: int) -> np.ndarray:
    return np.random.default_rng(0).normal(size=(rows, dim))


def posterior() -> Calls:
    model = fitted("posterior")[0]
    return {
        "`sample`": lambda n: partial(model.sample, n),
        "`log_prob`": lambda n: partial(model.log_prob, points(n, 5)),
        "`cdf`": lambda n: partial(model.cdf, points(n, 5)),
    }


def simulated() -> Calls:
    model = fitted("simulated")[0]
    return {
        "`sample`": lambda n: partial(model.sample, n),
        "`log_prob`": lambda n: partial(model.log_prob, points(n, 5)),
        "`predictive`": lambda n: partial(model.predictive, n),
    }


def control() -> Calls:
    own = fitted("three numbers")[0].control_at(np.zeros(8))
    calls = {"a call": own, "`inverse_and_log_det`": own.inverse_and_log_det}
    calls["`kinetic_energy`"] = own.kinetic_energy
    return {name: lambda n, f=f: partial(f, points(n, 3)) for name, f in calls.items()}


def adapters() -> Calls:
    import onnxruntime
    import torch

    from switchflow.interop import onnx, sbi
    from switchflow.interop.sklearn import FlowRegressor
    from switchflow.interop.torch import Flow

    model, options = fitted("three numbers")[0], onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(onnx.to_onnx(model).SerializeToString(), options)
    prior = torch.distributions.MultivariateNormal(torch.zeros(3), 100 * torch.eye(3))
    flow, estimate = Flow(model), sbi.posterior(model, prior)
    regressor = FlowRegressor(effort=0.01).fit(*pairs("three numbers", 1_000)[::-1])
    regressor.model_ = model

    def on_tensors(call: Callable[[Any, Any], object]) -> Callable[[int], Call]:
        return lambda n: partial(
            call, *(torch.tensor(side.to_numpy(np.float32)) for side in pairs("three numbers", n))
        )

    return {
        "PyTorch, `sample`": on_tensors(lambda _, y: flow(y).sample()),
        "PyTorch, `log_prob`": on_tensors(torch.no_grad()(lambda x, y: flow(y).log_prob(x))),
        "The same, with all gradients": on_tensors(
            lambda x, y: flow(y).log_prob(x).sum().backward()
        ),
        "sbi, `sample` at one context": on_tensors(
            lambda _, y: estimate.sample((len(y),), x=y[:1], show_progress_bars=False)
        ),
        "scikit-learn, `score`": lambda n: partial(
            regressor.score, *pairs("three numbers", n)[::-1]
        ),
        "ONNX Runtime, a draw each": lambda n: partial(
            session.run, None, {"noise": points(n, 3), "given": table(n)[GIVEN].to_numpy()}
        ),
    }


@cache
def _folder() -> TemporaryDirectory:
    return TemporaryDirectory()


def command(model: str, words: str, rows: int, **variables: str) -> Call:
    """From the interpreter's start. MODEL, ROWS and N in `words` stand for the files and count."""
    folder = Path(_folder().name)
    fitted(model)[0].save(folder / "MODEL")
    (with_gaps if "impute" in words else table)(rows).to_parquet(folder / "ROWS.parquet")
    words = words.replace("ROWS", "ROWS.parquet").replace("-n N", f"-n {rows}")
    line = [sys.executable, "-m", "switchflow", *words.split()]
    options = {"cwd": folder, "env": os.environ | variables, "capture_output": True}
    return partial(subprocess.run, line, check=True, **options)


def commands() -> Calls:
    at, out = ",".join(f"{name}=0" for name in GIVEN), "-o out.parquet"
    lines = {
        "`sample`": ("three numbers", f"sample MODEL --at {at} -n N {out}"),
        "`sample`, to CSV": ("three numbers", f"sample MODEL --at {at} -n N -o out.csv"),
        "`score`": ("three numbers", f"score MODEL ROWS {out}"),
        "`predict`": ("three numbers", f"predict MODEL ROWS {out}"),
        "`predict`, one number": ("one number", f"predict MODEL ROWS {out}"),
        "`predict -q`, one number": ("one number", f"predict MODEL ROWS -q 0.05,0.5,0.95 {out}"),
        "`predict`, a label": ("a label", f"predict MODEL ROWS {out}"),
        "`impute`": ("joint", f"impute MODEL ROWS {out}"),
    }
    return {name: partial(command, *line) for name, line in lines.items()}


def once() -> Figures:
    model, name = fitted("three numbers")[0], "three numbers"
    models = *TARGETS, "joint", "posterior", "simulated"
    figures = {f"Fitting {each}": fitted(each)[1] for each in models}
    path = Path(_folder().name, "model.npz")
    calls = {"`save`": partial(model.save, path), "`load`": partial(sf.load, path)}
    calls["`load` and a first draw"] = lambda: sf.load(path).sample(1, np.zeros(8))
    figures |= {key: seconds(call) for key, call in calls.items()}
    for words in (
        "info MODEL",
        "check MODEL ROWS",
        "export MODEL -o out.onnx",
        "plot bands MODEL --against y0 --data ROWS -o out.png",
        "fit ROWS -t a,b,c -g y* -o out.npz",
    ):
        figures[f"`switchflow {words.split()[0]}`"] = timed(command(name, words, 1_000))[1]
    first = command(name, "sample MODEL --given ROWS -o out.csv", 1, NUMBA_CACHE_DIR="kernels")
    return figures | {"The first `switchflow sample` ever, which compiles": timed(first)[1]}


def across_sizes(prepare: Callable[[int], Call], is_command: bool) -> Figures:
    """Ten times the rows, until that would take over a few seconds; the rest is extrapolated."""
    sizes = [1, 1_000, 100_000, 1_000_000] if is_command else [1, *(10**k for k in range(2, 7))]
    prepare(1)()
    times: dict[int, float] = {}
    for rows in sizes:
        spent = timed(call := prepare(rows))[1]
        times[rows] = spent if spent > 0.1 else seconds(call, 0.03)
        if (gain := times[rows] - times[1]) > (1.5 if is_command else 0.25):
            break
    return {str(n): times.get(n, times[1] + gain * n / rows) for n in SHOWN} | {"most": rows}


GROUPS = {name: partial(sampler, name) for name in TARGETS}
GROUPS |= {g.__name__: g for g in (joint, posterior, simulated, control, adapters, commands)}


def measure(of: str) -> Figures:
    if of == "once":
        return once()
    return {
        f"{name}/{size}": value
        for name, prepare in GROUPS[of]().items()
        for size, value in across_sizes(prepare, of == "commands").items()
    }


SECTIONS = {"calls": Section(measure, grid(of=[*GROUPS, "once"]))}


def sizes_table(calls: pd.DataFrame) -> Rows:
    return [
        {"Of": r["of"], "Call": name}
        | {f"{n:,} row{'s' * (n > 1)}": "~" * (n > r[key]) + _long(r[f"{name}/{n}"]) for n in SHOWN}
        for r in calls.to_dict("records")
        for key in _measured(r)
        if (name := key.removesuffix("/most")) != key
    ]


def python_table(calls: pd.DataFrame) -> Rows:
    return sizes_table(calls[~calls["of"].isin(["adapters", "commands"])])


def _measured(figures: dict) -> list[str]:
    return [key for key, value in figures.items() if isinstance(value, float) and value > 0]


def _long(time: float) -> str:
    return duration(time) if time < 600 else f"{time / 60:,.0f} min"


def once_table(calls: pd.DataFrame) -> Rows:
    [figures] = calls.to_dict("records")
    return [{"Call": key, "Time": duration(figures[key])} for key in _measured(figures)]
