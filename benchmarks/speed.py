"""Fitting, drawing and scoring times of the contenders, side by side in one run."""

import time
import tracemalloc

from benchmarks import store
from benchmarks.contenders import CONTENDERS, Switchflow
from benchmarks.tasks import Task
from benchmarks.timing import seconds, use_threads
from switchflow.sampler.noise import BLOCK

ROWS = 10_000
DRAWS = {"switchflow": 200_000, "mdn": 200_000, "nsf": 20_000, "cnf": 5_000}


def race(contenders: list[str], name: str, task: Task) -> None:
    """Time each contender on one task, and replace all the stored times of that task."""
    x, y = task.training_rows(ROWS, seed=0)
    # Loading the libraries and compiling the kernels happen once, and are timed apart.
    Switchflow(x[:2_000], y[:2_000], task.bounds, 0)
    figures = {}
    for contender in contenders:
        use_threads(1)
        started = time.perf_counter()
        model = CONTENDERS[contender](x, y, task.bounds, 0)
        own = {"fit": time.perf_counter() - started} | _queries(model, DRAWS[contender], task)
        figures |= {f"{contender}.{key}": value for key, value in own.items()}
    store.record("speed", name, figures)


def _queries(model: Switchflow, draws: int, task: Task) -> dict[str, float]:
    x, y = task.test_rows()
    figures = {"nll": -float(model.log_prob(x, y).mean())}
    figures["one_draw"] = seconds(lambda: model.sample(1, y[0]))
    if isinstance(model, Switchflow):
        tracemalloc.start()
        size = model.sample(1_000_000, y[0]).nbytes
        figures["memory"] = tracemalloc.get_traced_memory()[1] / size
        tracemalloc.stop()
    figures["draw"] = seconds(lambda: model.sample(draws, y[0])) / draws
    figures["score"] = seconds(lambda: model.log_prob(x, y)) / len(x)
    if isinstance(model, Switchflow):
        # One chunk's worth, as the sampler itself encodes them.
        sampler, x, y = model.model, x[:BLOCK], y[:BLOCK]
        u = sampler.encode(x)
        figures["decode"] = seconds(lambda: sampler.targets.decode(u)) / BLOCK
        figures["encode"] = (
            seconds(lambda: (sampler.targets.encode(x), sampler.givens.encode(y))) / BLOCK
        )
    return figures
