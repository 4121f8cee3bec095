"""Each adapter beside the direct call, and the sbi plug-in beside sbi's own NSF."""

from collections.abc import Callable
from functools import cache

import numpy as np
import onnxruntime
import pandas as pd
import torch
from sbi.inference import NPE
from sbi.neural_nets import NSFConfig
from sbi.utils import BoxUniform

from benchmarks.contenders import quiet_sbi
from benchmarks.pages import Rows, cells, duration, means
from benchmarks.store import Figures, Section, grid
from benchmarks.tasks import tasks
from benchmarks.timing import load_kernels, seconds, timed
from switchflow.interop.onnx import to_onnx
from switchflow.interop.sbi import builder, posterior
from switchflow.interop.sklearn import FlowRegressor
from switchflow.interop.torch import ControlTransform, Flow

TASK, ROWS, SEEDS = tasks(None)["two_moons"], 10_000, (0, 1)
SIZES = (10, 100_000)
# A gradient keeps a number for each point and piece, so its large batch is smaller.
GRADIENT_ROWS = 10_000

Call = Callable[[], object]


def tensor(values: np.ndarray) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float32)


def prior() -> BoxUniform:
    return BoxUniform(*tensor(np.array(TASK.bounds)).T)


def pairs_of_calls(regressor: FlowRegressor, n: int) -> dict[str, tuple[Call, Call]]:
    """By name: the call through an adapter, and the direct one."""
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
        "Flow: sample": (lambda: flow(ys[0]).sample((n,)), draw),
        "Flow: log_prob": (torch.no_grad()(lambda: flow(ys).log_prob(xs)), score),
        "Flow: log_prob and all gradients": (
            lambda: flow(ys[:few]).log_prob(xs[:few]).sum().backward(),
            lambda: model.log_prob(x[:few], y[:few]),
        ),
        "ControlTransform": (lambda: transform(zs), lambda: control(noise)),
        "sbi posterior: sample": (
            lambda: estimate.sample((n,), x=ys[:1], show_progress_bars=False),
            draw,
        ),
        "sbi posterior: log_prob": (
            lambda: estimate.log_prob(xs, x=ys[:1]),
            lambda: model.log_prob(x, y[0]),
        ),
        "FlowRegressor: sample": (lambda: regressor.sample(y), draw_each),
        "FlowRegressor: score": (lambda: regressor.score(y, x), score),
        "ONNX Runtime": (lambda: session.run(None, {"noise": noise, "given": y}), draw_each),
    }


@cache
def _regressor() -> FlowRegressor:
    return FlowRegressor(bounds=TASK.bounds).fit(*TASK.training_rows(ROWS, 0)[::-1])


def calls(size: int) -> Figures:
    figures = {}
    for name, (adapted, direct) in pairs_of_calls(_regressor(), size).items():
        figures |= {name: seconds(adapted), f"{name}/direct": seconds(direct)}
    return figures


ESTIMATORS = {"builder(bounds)": lambda: builder(TASK.bounds), "builder()": builder}
ESTIMATORS["NSFConfig()"] = NSFConfig


def npe(by: str, seed: int) -> Figures:
    """Time `NPE.train` at its defaults, and score the estimator that it returns."""
    load_kernels()
    torch.manual_seed(seed)
    with quiet_sbi():
        method = NPE(prior(), density_estimator=ESTIMATORS[by](), show_progress_bars=False)
        method.append_simulations(*map(tensor, TASK.training_rows(ROWS, seed)))
        estimator, spent = timed(method.train)
    with torch.no_grad():
        nll = estimator.eval().loss(*map(tensor, TASK.test_rows())).mean()
    return {"nll": float(nll), "seconds": spent}


PACKAGES = dict.fromkeys(ESTIMATORS, "switchflow") | {"NSFConfig()": "sbi"}
SECTIONS = {
    "calls": Section(calls, grid(size=SIZES)),
    "npe": Section(npe, grid(by=ESTIMATORS, seed=SEEDS), PACKAGES),
}


def calls_table(calls: pd.DataFrame) -> Rows:
    return [
        {"Adapter": name}
        | {
            f"{r['size']:,} rows": f"{duration(r[name])}, {r[name] / r[f'{name}/direct']:.1f}x"
            for r in calls.to_dict("records")
        }
        for name in calls
        if f"{name}/direct" in calls
    ]


def npe_table(npe: pd.DataFrame) -> Rows:
    columns = {"`density_estimator`": "`{by}`", "Test NLL": "{nll:.3f}", "Seconds": "{seconds:.1f}"}
    return cells(means(npe, "by"), columns)
