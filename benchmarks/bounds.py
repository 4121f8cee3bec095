"""What folding does at the bounds of a prior's box: the mass there, the score and its cost.

python -m benchmarks.bounds [TASK ...]
"""

import sys
import time
import timeit
import warnings
from functools import partial
from itertools import product

import numpy as np

import switchflow as sf
from benchmarks import store
from benchmarks.tasks import Pairs, Task, tasks

ROWS, SEEDS, GAP = 10_000, (0, 1, 2), 1e-5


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


def measure(task: Task, seed: int) -> dict[str, float]:
    model = sf.fit(*task.training_rows(ROWS, seed), bounds=task.bounds, seed=seed)
    (x, y), bound = task.test_rows(), task.bounds[0][1]
    scores, draws = model.log_prob(x, y), model.sample(200, y, seed=seed)
    errors = abs(scores[:200] - over_every_image(model, x[:200], y[:200]))
    score, draw = (
        min(timeit.repeat(call, timer=time.process_time, number=1, repeat=3))
        for call in (partial(model.log_prob, x, y), partial(model.sample, 1, y))
    )
    return {
        "nll": -scores.mean(),
        "mass over truth": (bound - abs(draws) < GAP).mean() * bound / GAP,
        "mean error": errors.mean(),
        "largest error": errors.max(),
        "score over draw": score / draw,
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    bounded = {name: tasks(None)[name] for name in ("two_moons", "slcp")}
    bounded["box10"] = Task(partial(box, 10), [(-1, 1)] * 10)
    for name, seed in product(sys.argv[1:] or bounded, SEEDS):
        store.record("bounds", f"{name}/{seed}", measure(bounded[name], seed))
