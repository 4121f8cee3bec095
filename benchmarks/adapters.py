"""Each adapter beside the direct call, and the sbi plug-in beside sbi's own NSF.

    python -m benchmarks.adapters [calls] [plug-in] [nsf]

Without arguments it runs `calls` and `plug-in`, in about two minutes; `nsf` takes three more. Every
run rewrites docs/benchmarks/adapters.md from all the stored figures.
"""

import argparse
import contextlib
import io
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from sbi.inference import NPE
from sbi.neural_nets import NSFConfig
from sbi.utils import BoxUniform

import switchflow as sf
from benchmarks import store
from benchmarks.tasks import tasks
from benchmarks.timing import machine, seconds, use_threads
from switchflow.interop.onnx import to_onnx
from switchflow.interop.sbi import builder, posterior
from switchflow.interop.sklearn import FlowRegressor
from switchflow.interop.torch import ControlTransform, Flow

PAGE = Path(__file__).parents[1] / "docs/benchmarks/adapters.md"
SECTION = "adapters"
TASK, ROWS, SEEDS = tasks(None)["two_moons"], 10_000, (0, 1)
SIZES = (10, 100_000)
# A gradient keeps a number for each point and piece, so its large batch is smaller.
GRADIENT_ROWS = 10_000

Call = Callable[[], object]


def tensor(values: np.ndarray) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float32)


def prior() -> BoxUniform:
    return BoxUniform(*tensor(np.array(TASK.bounds)).T)


def pairs_of_calls(regressor: FlowRegressor, n: int) -> dict[str, tuple[int, Call, Call]]:
    """By name: the rows, the call through an adapter, and the direct one."""
    model, rng, few = regressor.model_, np.random.default_rng(0), min(n, GRADIENT_ROWS)
    (x, y), noise = TASK.simulate(rng, n), rng.standard_normal((n, 2))
    xs, ys, zs, control = tensor(x), tensor(y), tensor(noise), model.control_at(y[0])
    flow, transform, estimate = Flow(model), ControlTransform(control), posterior(model, prior())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString(), options)

    def draw() -> object:
        return model.sample(n, y[0])

    def draw_each() -> object:
        return model.sample(1, y)

    def score() -> object:
        return model.log_prob(x, y)

    return {
        "Flow: sample": (n, lambda: flow(ys[0]).sample((n,)), draw),
        "Flow: log_prob": (n, torch.no_grad()(lambda: flow(ys).log_prob(xs)), score),
        "Flow: log_prob and all gradients": (
            few,
            lambda: flow(ys[:few]).log_prob(xs[:few]).sum().backward(),
            lambda: model.log_prob(x[:few], y[:few]),
        ),
        "ControlTransform": (n, lambda: transform(zs), lambda: control(noise)),
        "sbi posterior: sample": (
            n,
            lambda: estimate.sample((n,), x=ys[:1], show_progress_bars=False),
            draw,
        ),
        "sbi posterior: log_prob": (
            n,
            lambda: estimate.log_prob(xs, x=ys[:1]),
            lambda: model.log_prob(x, y[0]),
        ),
        "FlowRegressor: sample": (n, lambda: regressor.sample(y), draw_each),
        "FlowRegressor: score": (n, lambda: regressor.score(y, x), score),
        "ONNX Runtime": (n, lambda: session.run(None, {"noise": noise, "given": y}), draw_each),
    }


def time_calls() -> None:
    x, y = TASK.training_rows(ROWS, 0)
    regressor = FlowRegressor(bounds=TASK.bounds).fit(y, x)
    store.record(SECTION, "model", {"pieces": len(regressor.model_.flow.pieces)})
    for n in SIZES:
        for name, (rows, adapted, direct) in pairs_of_calls(regressor, n).items():
            figures = {"rows": rows, "adapter": seconds(adapted), "direct": seconds(direct)}
            store.record(SECTION, f"call/{name}/{n}", figures)


def train_npe(name: str, make: Callable[[], object]) -> None:
    """Time `NPE.train` at its defaults, and score the estimator that it returns."""
    x, y = map(tensor, TASK.test_rows())
    for seed in SEEDS:
        torch.manual_seed(seed)
        # sbi writes a log folder and prints as it trains.
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
            contextlib.chdir(scratch),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            npe = NPE(prior(), density_estimator=make(), show_progress_bars=False)
            npe.append_simulations(*map(tensor, TASK.training_rows(ROWS, seed)))
            started = time.perf_counter()
            estimator = npe.train().eval()
            elapsed = time.perf_counter() - started
        with torch.no_grad():
            nll = float(estimator.loss(x, y).mean())
        store.record(SECTION, f"npe/{name}/{seed}", {"nll": nll, "seconds": elapsed})


def train_plug_in() -> None:
    # The first fit in a process loads the compiled kernels, or compiles them.
    sf.fit(*TASK.training_rows(ROWS, 0), effort=0.01)
    train_npe("builder(bounds)", lambda: builder(TASK.bounds))
    train_npe("builder()", builder)


PARTS = {
    "calls": time_calls,
    "plug-in": train_plug_in,
    "nsf": lambda: train_npe("NSFConfig()", NSFConfig),
}


def call_rows(figures: dict) -> str:
    names = dict.fromkeys(key.split("/")[1] for key in figures if key.startswith("call/"))

    def cells(f: dict) -> str:
        return (
            f"{1e3 * f['adapter']:.3g} | {1e3 * f['direct']:.3g} | {f['adapter'] / f['direct']:.1f}"
        )

    return "\n".join(
        f"| {name} | {' | '.join(cells(figures[f'call/{name}/{n}']) for n in SIZES)} |"
        for name in names
    )


def npe_rows(figures: dict) -> str:
    lines = []
    for name in ("builder(bounds)", "builder()", "NSFConfig()"):
        runs = [figures.get(f"npe/{name}/{seed}") for seed in SEEDS]
        cells = [
            ", ".join(format(run[key], style) if run else "not run" for run in runs)
            for key, style in (("nll", ".3f"), ("seconds", ".1f"))
        ]
        lines.append(f"| `{name}` | {' | '.join(cells)} |")
    return "\n".join(lines)


def write_page() -> None:
    figures = store.read(SECTION)
    machines = [key.removeprefix("machine/") for key in figures if key.startswith("machine/")]
    PAGE.write_text(f"""# Adapters

`python -m benchmarks.adapters calls plug-in nsf` writes this page. Times are wall-clock, on one
thread. Machine: {"; ".join(machines) or "not run"}.

## The sbi plug-in and sbi's NSF

Each estimator is trained by `NPE(...).train()` at sbi's defaults, on {ROWS:,} simulations of
two_moons, for seeds 0 and 1. The time is that of the whole call. The score is the estimator's mean
negative log density on 10,000 other simulations, in nats, with no correction for leakage. Lower is
better.

| `density_estimator` | Test NLL | Seconds |
|---|---|---|
{npe_rows(figures)}

## Each adapter and the direct call

The model is `sf.fit` on the same task. Each time is the least of repeated calls after a warm-up, in
milliseconds.
Small is {SIZES[0]} rows and large is {SIZES[1]:,}, or {GRADIENT_ROWS:,} with gradients.
The direct call is `Sampler.sample`, `Sampler.log_prob` or the `Control`; it has no gradients.
`Flow: sample` and the sbi posterior work at one context, and the others at one for each row.

| Adapter | Small | Direct | Ratio | Large | Direct | Ratio |
|---|---|---|---|---|---|---|
{call_rows(figures)}

ONNX Runtime makes two passes over the rows for each piece, where the compiled kernels keep the
rows in registers. With gradients, PyTorch runs the context's network densely and in float64.
""")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=["calls", "plug-in"])
    parts = parser.parse_args().parts
    if not set(parts) <= set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    use_threads(1)
    warnings.filterwarnings("ignore", message=".*outside the training range")
    for part in parts:
        PARTS[part]()
    store.record(SECTION, f"machine/{machine()}", {})
    write_page()


if __name__ == "__main__":
    main()
