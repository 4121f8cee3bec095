"""The kernels' gradient, against finite differences of the control that the network exports."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from switchflow.kernels import gradient
from switchflow.kernels.matrices import product
from switchflow.kernels.network import Batch, losses
from switchflow.train.curves import Curves
from switchflow.train.hyperparameters import Hyperparameters
from switchflow.train.network import Network
from switchflow.train.tails import Tails
from switchflow.train.validation import Noise
from switchflow.train.whitening import WhiteningNetwork

SIZES = replace(Hyperparameters.for_table(100, 2), pieces=16, width=16, depth=3)


def perturbed(context_dim, samples, rows=150, kind=Network, curved=False):
    rng = np.random.default_rng(0)
    # Few levels, many levels, and values that never repeat. The batch also goes beyond them.
    table = np.column_stack([np.arange(99) % 4, np.arange(99) % 30 / 10, rng.normal(size=99)]) - 1
    network = kind(3, context_dim, SIZES, rng, curves=Curves.of(table) if curved else None)
    # Group by group, since the padding between them differs from one processor to another.
    for values in network.parameters.views(network.parameters.values).values():
        values += 0.05 * rng.normal(size=values.shape)
    shapes = (rows, samples, 3), (rows, context_dim), (rows,), (rows, samples)
    arrays = (1.5 * rng.normal(size=shape).astype(np.float32) for shape in shapes)
    return network, Batch(*arrays, np.arange(rows))


def through_the_control(network, batch):
    rows, samples, dim = batch.residuals.shape
    points, edges = batch.residuals.reshape(-1, dim), np.arange(rows + 1) * samples
    z, log_det = network.control().pruned().move(points, batch.contexts.astype(float), edges, True)
    return z.reshape(rows, samples, dim).T.copy(), log_det.reshape(rows, samples).T


@pytest.mark.parametrize(("context_dim", "curved"), [(0, False), (3, False), (3, True)])
def test_the_exported_control_is_the_network(context_dim, curved):
    network, batch = perturbed(context_dim, samples=2, curved=curved)
    assert network.context_dim == context_dim + 6 * curved
    noise, (z, log_det) = network.noise(batch), through_the_control(network, batch)
    assert_allclose(noise.z, z, atol=1e-4)
    assert_allclose(noise.log_det, log_det + batch.log_factors.T, atol=1e-4)


def test_the_control_is_the_network_at_contexts_seen_and_stays_bounded_far_from_them():
    network, batch = perturbed(3, samples=1)
    x, seen, edges = batch.residuals[:, 0], batch.contexts.astype(float), np.arange(151)
    free, held = network.control(), network.control([seen[:70], seen[70:]])
    assert_allclose(held.move(x, seen, edges)[0], free.move(x, seen, edges)[0], atol=1e-9)
    near, far, wild = (
        abs(flow.move(x, scale * seen, edges)[0] - x).max()
        for flow, scale in ((held, 1), (held, 100), (free, 100))
    )
    assert far < 3 * near < wild / 10


@pytest.mark.parametrize(
    ("context_dim", "samples", "curved"),
    [(0, 1, False), (3, 1, False), (20, 4, False), (3, 2, True)],
)
def test_the_gradient_is_the_losss(context_dim, samples, curved):
    network, batch = perturbed(context_dim, samples, curved=curved)
    own, rng = network.parameters, np.random.default_rng(1)
    # Pieces that keep volume have no boundary term, so the gradient is the pointwise one.
    weights = own.views(own.values)
    a, w = weights["a"], weights["w"]
    w -= a * (a * w).sum(1, keepdims=True) / (a * a).sum(1, keepdims=True)
    network.add_gradient(batch, contexts_grad := np.zeros_like(batch.contexts))

    def loss():
        z, log_det = through_the_control(network, batch)
        fits = log_det + batch.log_factors.T - losses(z)
        return -np.mean(batch.weights * np.logaddexp.reduce(fits))

    pairs = [(weights[name], grad) for name, grad in own.views(own.gradient).items()]
    for values, grad in pairs + [(batch.contexts, contexts_grad)] * (not curved):
        before, direction = values.copy(), rng.normal(size=values.shape)
        ends = []
        for step in (1e-5, -1e-5):
            values[:] = before + step * direction
            ends.append((loss(), (grad * (values - before)).sum(dtype=float)))
        values[:] = before
        assert np.subtract(*ends)[1] == pytest.approx(np.subtract(*ends)[0], rel=0.02, abs=1e-9)


def test_a_whitening_network_has_its_inverse_its_log_det_and_its_gradient():
    network, batch = perturbed(3, 1, kind=WhiteningNetwork)
    own, noise, contexts = network.parameters, network.noise(batch), batch.contexts.astype(float)
    assert_allclose(network.residuals(noise.z.T, contexts), batch.residuals, atol=1e-4)
    ends = network.residuals(noise.z.T + 1e-6 * np.eye(4, 3), contexts)
    log_det = -np.linalg.slogdet((ends[:, :3] - ends[:, 3:]) / 1e-6)[1]
    assert_allclose(noise.log_det[0], log_det + batch.log_factors[:, 0], atol=1e-3)

    own.views(own.values)["w"][:] = 0
    network.add_gradient(batch)
    for name in ("first", "shift", "scales", "shears"):
        values, grad = own.views(own.values)[name], own.views(own.gradient)[name]
        step, ends = 1e-3 * grad / np.linalg.norm(grad), []
        for sign in (1, -2):
            values += sign * step
            ends.append(np.mean(batch.weights * network.noise(batch).losses()))
        values += step
        assert (ends[0] - ends[1]) / 2 == pytest.approx((grad * step).sum(), rel=0.02)


def test_training_gradient_is_that_of_the_expected_loss():
    # A slanted grid, so that no hyperplane follows a line of its points.
    count, rng = 2**19, np.random.default_rng(0)
    steps = np.arange(count)
    grid = 10 * np.stack([steps / count, steps * 0.6180339887498949 % 1]) - 5
    mass = stats.norm.pdf(grid).prod(axis=0) * 100 / count
    w, a, b = np.split(rng.normal(size=23)[3:], [8, 16])
    weights = 0.4 * w.reshape(4, 2), a.reshape(4, 2), 0.5 * b
    offsets = np.array([[0.3], [-0.2]]).repeat(count, axis=1)
    pieces, z = gradient.Pieces.of(*weights), np.empty(4 * count)

    def moved():
        gradient.prepare(pieces)
        gradient.forward(pieces, offsets, x := grid.copy(), log_det := np.empty(count), z)
        return x, ((x * x).sum(0) / 2 - log_det) @ mass

    differences = []
    for values in (array.reshape(-1) for array in weights):
        for i in range(len(values)):
            values[i] += 0.005
            above = moved()[1]
            values[i] -= 0.01
            differences.append((above - moved()[1]) / 0.01)
            values[i] += 0.005

    def error(smoothing):
        x, grads = moved()[0], [np.zeros_like(array) for array in weights]
        gradient.backward(pieces, z, x, x * mass, -mass, smoothing, np.zeros_like(offsets))
        gradient.add_weight_gradients(pieces, *grads)
        return abs(np.concatenate([grad.ravel() for grad in grads]) - differences).max()

    assert error(0.0) > 0.1
    assert error(0.04) < 0.03
    assert error(0.005) < 0.005


@pytest.mark.parametrize("rows", [1, 6, 13])
def test_a_product_of_any_number_of_rows(rows):
    rng = np.random.default_rng(0)
    a, b, out = (rng.random(shape, np.float32) for shape in ((7, rows), (7, 32), (rows, 32)))
    expected = out + a.T @ b
    product(a.T, b, out, True)
    assert_allclose(out, expected, rtol=1e-5)
    product(a.T, b, out, False)
    assert_allclose(out, a.T @ b, rtol=1e-5)


def test_a_batch_of_the_wrong_shape_is_refused():
    network, batch = perturbed(3, 1)
    with pytest.raises(ValueError, match="expected a batch of shapes"):
        network.add_gradient(batch._replace(contexts=batch.contexts[:, :2]))


def test_tails_as_pieces_have_the_density_that_was_scored():
    widening, z = Tails(2.0, 1.3), stats.cauchy.rvs(size=(500, 2), random_state=0)
    g, log_det = widening.control(2).forward_and_log_det(z)
    assert_allclose(-stats.norm.logpdf(g).sum(1) - log_det, widening.nll(z.T))


@pytest.mark.parametrize("law", [stats.norm(0, 0.8), stats.norm(0, 1.5), stats.t(3), stats.laplace])
def test_chosen_tails_give_intervals_that_hold(law):
    z = law.rvs(size=(1, 1, 4_000), random_state=0)
    tails = Noise(z, 0 * z[0], np.ones(4_000)).calibrated(rows=10_000)[0]
    ends = tails.control(1).reversed(stats.norm.ppf([[0.75], [0.95]]))[:, 0]
    assert_allclose(2 * law.cdf(ends) - 1, [0.5, 0.9], atol=0.03)
