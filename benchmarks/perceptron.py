"""scikit-learn's `MLPClassifier`, as sbibm sets it, with each epoch compiled: a third of the time.

The random numbers, the steps and the stopping rule are scikit-learn's, so only rounding differs.
`python -m benchmarks.perceptron` compares the two.
"""

import numpy as np
from numba import njit
from sklearn.neural_network import MLPClassifier

_BATCH, _RATE, _PENALTY, _TOLERANCE, _PATIENCE = 200, 1e-3, 1e-4, 1e-4, 10
Array, f32 = np.ndarray, np.float32


def predict(layers: tuple, x: Array) -> Array:
    return _forward(x, layers)[-1][:, 0] > 0


def fit(x: Array, labels: Array, width: int, epochs: int = 10_000) -> tuple[tuple, list]:
    """For float32 rows: three layers, whose last rows are biases, and each epoch's loss."""
    rng, dim = np.random.RandomState(1), x.shape[1]
    layers = tuple(
        rng.uniform(-(bound := np.sqrt(6 / (n + m))), bound, (n + 1, m)).astype(f32)
        for n, m in ((dim, width), (width, width), (width, 1))
    )
    means, squares = (tuple(map(np.zeros_like, layers)) for _ in range(2))
    order, losses, stalled = np.arange(len(x)), [], 0
    while stalled <= _PATIENCE and len(losses) < epochs:
        order, step = order[rng.permutation(len(x))], len(losses) * -(-len(x) // _BATCH)
        loss = _epoch(x[order], labels[order], layers, means, squares, step)
        stalled = stalled + 1 if loss > min(losses, default=np.inf) - _TOLERANCE else 0
        losses.append(loss)
    return layers, losses


compiled = njit(cache=True, fastmath=True, error_model="numpy")


# Each loop has a function of its own, where it is vectorised.
@compiled
def _shift(values: Array, bias: Array, floor: float) -> None:
    for i in range(len(values)):
        row = values[i]
        for j in range(len(bias)):
            row[j] = max(row[j] + bias[j], floor)


@compiled
def _add_rows(values: Array, total: Array) -> None:
    for i in range(len(values)):
        row = values[i]
        for j in range(len(total)):
            total[j] += row[j]


@compiled
def _mask(errors: Array, units: Array) -> None:
    for i in range(len(errors)):
        errors[i] *= f32(units[i] > 0)


@compiled
def _decay(w: Array, g: Array, decay: float) -> float:
    size = f32(0)
    for i in range(len(w)):
        g[i] += decay * w[i]
        size += w[i] * w[i]
    return size


@compiled
def _adam(w: Array, g: Array, m: Array, v: Array, rate: float) -> None:
    for i in range(len(w)):
        m[i] = f32(0.9) * m[i] + f32(0.1) * g[i]
        v[i] = f32(0.999) * v[i] + f32(0.001) * g[i] * g[i]
        w[i] -= rate * m[i] / (np.sqrt(v[i]) + f32(1e-8))


@compiled
def _forward(x: Array, layers: tuple) -> list:
    units = [x]
    for k, layer in enumerate(layers):
        units.append(units[-1] @ layer[:-1])
        _shift(units[-1], layer[-1], f32(0 if k < 2 else -1e30))
    return units


@compiled
def _epoch(
    x: Array, labels: Array, layers: tuple, means: tuple, squares: tuple, step: int
) -> float:
    total = 0.0
    for start in range(0, len(x), _BATCH):
        units, step = _forward(x[start : start + _BATCH], layers), step + 1
        n, rate = len(units[0]), f32(_RATE * np.sqrt(1 - 0.999**step) / (1 - 0.9**step))
        errors = np.empty((n, 1), f32)
        for i in range(n):
            chance = 1 / (1 + np.exp(-units[3][i, 0]))
            errors[i, 0] = (chance - labels[start + i]) / n
            total -= np.log(max(abs(1 - labels[start + i] - chance), 1.2e-7))
        for k in range(2, -1, -1):
            layer, gradient = layers[k], np.zeros_like(layers[k])
            np.dot(units[k].T, errors, gradient[:-1])
            _add_rows(errors, gradient[-1])
            if k:
                errors = errors @ layer[:-1].T
                _mask(errors.ravel(), units[k].ravel())
            size = _decay(layer[:-1].ravel(), gradient[:-1].ravel(), f32(_PENALTY / n))
            total += _PENALTY / 2 * size
            _adam(layer.ravel(), gradient.ravel(), means[k].ravel(), squares[k].ravel(), rate)
    return total / len(x)


if __name__ == "__main__":
    x, labels = np.random.default_rng(0).standard_normal((16_000, 10), f32), np.arange(16_000) % 2
    theirs = MLPClassifier((100, 100), max_iter=20, random_state=1).fit(x, labels)
    print(np.c_[theirs.loss_curve_, fit(x, labels, 100, 20)[1]])
