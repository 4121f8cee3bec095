"""How often `check` fails a right model, and models that are wrong in known ways.

python -m benchmarks.calibration
"""

import numpy as np

import switchflow as sf
from tests.affine import affine_sampler

SLOPES = np.array([[1.0, 0.5, 0.0], [0.0, 1.0, -1.0]])
FACTOR = np.array([[1.0, 0.0], [0.8, 0.6]])
MARGINAL = np.linalg.cholesky(SLOPES @ SLOPES.T + FACTOR @ FACTOR.T)
ROWS = (50, 200, 1000)
MODELS = {
    "right": affine_sampler(SLOPES, FACTOR),
    "20% too narrow": affine_sampler(SLOPES, 0.8 * FACTOR),
    "25% too wide": affine_sampler(SLOPES, 1.25 * FACTOR),
    "one target shifted by 0.25 standard deviations": affine_sampler(SLOPES, FACTOR, [0.25, 0]),
    "correlation 0.5 in place of 0.8": affine_sampler(SLOPES, [[1, 0], [0.5, 0.75**0.5]]),
    "blind to the context": affine_sampler(0 * SLOPES, MARGINAL),
}


def fails(model: sf.Sampler, rows: int, seed: int) -> bool:
    rng = np.random.default_rng(seed)
    y = rng.normal(size=(rows, 3))
    x = y @ SLOPES.T + rng.normal(size=(rows, 2)) @ FACTOR.T
    return not sf.check(model, x, y, seed=seed).passed


def main() -> None:
    print(f"| Model | {' | '.join(f'{rows:,} rows' for rows in ROWS)} |")
    print("|---" * (len(ROWS) + 1) + "|")
    for name, model in MODELS.items():
        seeds = range(1000 if name == "right" else 100)
        rates = [np.mean([fails(model, rows, seed) for seed in seeds]) for rows in ROWS]
        print(f"| {name} | {' | '.join(f'{100 * rate:.3g}%' for rate in rates)} |", flush=True)


if __name__ == "__main__":
    main()
