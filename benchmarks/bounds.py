"""What folding does at the bounds of a prior's box: the mass there, the score and its cost."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd

import switchflow as sf
from benchmarks.pages import Rows, cells, means
from benchmarks.store import Figures, Section, grid
from benchmarks.tasks import Pairs, Task, tasks
from benchmarks.timing import seconds

ROWS, GAP = 10_000, 1e-4


def box(dim: int, rng: np.random.Generator, n: int) -> Pairs:
    x = rng.uniform(-1, 1, (n, dim))
    return x, rng.normal(x, 0.3)


def over_every_image(model: sf.Sampler, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The log density, summed over the 2^d ways to mirror each row in its nearest bounds."""
    u, log_jacobian = model.targets.encode(x)
    folds, terms = [column.fold for column in model.targets.columns], []
    images, slopes = np.transpose(
        [
            f.image(np, v, np.where(v - f.low < f.high - v, 1, -1))
            for f, v in zip(folds, u.T, strict=True)
        ],
        (1, 2, 0),
    )
    contexts, edges = model.givens.encode(y), np.arange(len(x) + 1)
    for taken in product((False, True), repeat=len(folds)):
        z, log_det = model.flow.reversed.move(np.where(taken, images, u), contexts, edges, True)
        terms.append(model.distribution.base.log_density(z) + log_det + slopes @ taken)
    return np.logaddexp.reduce(terms) + log_jacobian


TASKS = {name: tasks(None)[name] for name in ("two_moons", "slcp")}
TASKS["box10"] = Task(partial(box, 10), [(-1, 1)] * 10)


def folding(seed: int, name: str) -> Figures:
    task = TASKS[name]
    model = sf.fit(*task.training_rows(ROWS, seed), bounds=task.bounds, seed=seed)
    (x, y), bound = task.test_rows(), task.bounds[0][1]
    scores, draws = model.log_prob(x, y), model.sample(200, y, seed=seed)
    errors = abs(scores[:200] - over_every_image(model, x[:200], y[:200]))
    return {
        "mass": (bound - abs(draws) < GAP).mean() * bound / GAP,
        "mean_error": errors.mean(),
        "largest_error": errors.max(),
        "cost": seconds(partial(model.log_prob, x, y)) / seconds(partial(model.sample, 1, y)),
    }


SECTIONS = {"folding": Section(folding, grid(seed=range(3), name=TASKS))}


def folding_table(folding: pd.DataFrame) -> Rows:
    largest = folding.groupby("name")["largest_error"].max()
    columns = {
        "Task": lambda run: f"{run['name']}, {len(TASKS[run['name']].bounds)} targets",
        "Mass within 1e-4 of a bound, over the truth": "{mass:.2f}",
        "Mean error of `log_prob`, nats": "{mean_error:.4f}",
        "Largest error": lambda run: f"{largest[run['name']]:.3f}",
        "Time of a score, over a draw's": "{cost:.1f}",
    }
    return cells(means(folding, "name"), columns)
