import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import switchflow as sf
from switchflow.kernels.gradient import BATCH_STEP
from switchflow.train import tails
from switchflow.train.features import KNOTS, last_units
from switchflow.train.network import Network
from switchflow.train.optimizer import Group, Optimizer
from switchflow.train.pieces import flow_batch
from switchflow.train.recipe import Recipe
from switchflow.train.start import Start


def _weights(dim, pieces, groups, count, seed=0):
    rng = np.random.default_rng(seed)
    arrays = (
        rng.normal(size=(dim, count)),
        rng.normal(size=(groups, count)),
        0.4 * rng.normal(size=(pieces, dim)),
        rng.normal(size=(pieces, dim)),
        0.5 * rng.normal(size=pieces),
    )
    return [torch.tensor(array, requires_grad=True) for array in arrays]


def test_pointwise_gradient_agrees_with_finite_differences():
    def flow(*tensors):
        return flow_batch(*tensors, smoothing=0.0)

    assert torch.autograd.gradcheck(flow, _weights(3, 8, 2, 128), eps=1e-7, fast_mode=True)


def test_training_gradient_is_that_of_the_expected_loss():
    # A slanted grid, so that no hyperplane follows a line of its points.
    count = 2**19
    steps = np.arange(count)
    grid = 10 * np.stack([steps / count, steps * 0.6180339887498949 % 1]) - 5
    mass = torch.tensor(stats.norm.pdf(grid).prod(axis=0) * 100 / count)
    _, _, w, a, b = _weights(2, 4, 1, 1)
    slope = torch.tensor([[0.3], [-0.2]], dtype=torch.float64, requires_grad=True)
    parameters = w, a, b, slope

    def loss(smoothing):
        z, log_det = flow_batch(torch.tensor(grid), slope.expand(2, count), w, a, b, smoothing)
        return ((z * z).sum(0) / 2 - log_det) @ mass

    differences = []
    with torch.no_grad():
        for entry in (p.view(-1)[i] for p in parameters for i in range(p.numel())):
            entry += 0.005
            above = loss(0.0)
            entry -= 0.01
            differences.append((above - loss(0.0)) / 0.01)
            entry += 0.005

    def error(smoothing):
        gradient = torch.cat([g.ravel() for g in torch.autograd.grad(loss(smoothing), parameters)])
        return float((gradient - torch.stack(differences)).abs().max())

    assert error(0.0) > 0.1
    assert error(0.04) < 0.03
    assert error(0.005) < 0.005


def test_loss_gradient_is_the_derivative_of_the_loss():
    z = torch.linspace(-30, 30, 600, dtype=torch.float64, requires_grad=True)
    tails.loss(z).sum().backward()
    assert_allclose(tails.loss_gradient(z.detach()), z.grad)


def test_tails_as_pieces_have_the_density_that_was_scored():
    widening, z = tails.Tails(2.0, 1.3), stats.cauchy.rvs(size=(500, 2), random_state=0)
    g, log_det = widening.control(2).forward_and_log_det(z)
    assert_allclose(-stats.norm.logpdf(g).sum(1) - log_det, widening.nll(z.T))


@pytest.mark.parametrize("context_dim", [0, 3])
def test_the_exported_control_is_the_network(context_dim):
    rng = np.random.default_rng(0)
    network = Network(2, context_dim, Recipe.for_table(100, 2), rng)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += torch.tensor(0.02 * rng.normal(size=parameter.shape))
    x, y = rng.normal(size=(50, 2)), rng.normal(size=(50, context_dim))
    z, log_det = network.double()(torch.tensor(x[:, None]), torch.tensor(y))
    moved, moved_log_det = network.control().pruned().move(x, y, np.arange(51), with_log_det=True)
    assert_allclose(moved, z.detach()[:, 0].T, atol=1e-9)
    assert_allclose(moved_log_det, log_det.detach()[0], atol=1e-9)


def test_the_layers_gradient_is_exact():
    rng = np.random.default_rng(0)
    shapes = [(3, BATCH_STEP), (2, 4, len(KNOTS)), (4, 3), (4, 7)]
    inputs, gains, *layers = (torch.tensor(rng.normal(size=s), requires_grad=True) for s in shapes)
    assert torch.autograd.gradcheck(
        lambda *t: last_units(*t[:2], list(t[2:])), (inputs, gains, *layers), fast_mode=True
    )


def test_useless_context_columns_cost_little():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(6_000, 120))
    mean = np.sin(2 * y[:, 7]) + abs(y[:, 90])
    x = rng.normal(mean, 0.3)
    model = sf.fit(x[:3_000], y[:3_000], effort=0.5)
    excess = stats.norm.logpdf(x, mean, 0.3)[3_000:] - model.log_prob(x[3_000:], y[3_000:])
    assert excess.mean() < 0.25


def test_many_bounded_targets_get_walls_that_the_start_can_use():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (6_000, 10))
    y = rng.normal(x, 0.3)
    model = sf.fit(x[:3_000], y[:3_000], bounds=[(-1, 1)] * 10, effort=0.05)
    truth = stats.truncnorm.logpdf(x, (-1 - y) / 0.3, (1 - y) / 0.3, y, 0.3).sum(axis=1)
    assert np.mean(truth[3_000:] - model.log_prob(x[3_000:], y[3_000:])) < 0.5


def test_thinning_drops_the_least_useful_pairs_until_it_is_undone():
    weights = torch.nn.Parameter(torch.tensor([[1.0, 0.1], [0.0, 0.2], [0.1, 1.0], [0.2, 1.0]]))
    optimizer = Optimizer([Group(weights, 0.001, thinned=True)])

    def step():
        optimizer.gradient += 1
        optimizer.step(1.0, 0.0, 0.5)
        return (weights != 0).tolist()

    step()
    optimizer.thin(0.5)
    assert step() == [[True, False], [True, False], [False, True], [False, True]]
    optimizer.thaw()
    assert np.all(step())


def test_the_start_finds_a_chain_in_any_column_order():
    rng = np.random.default_rng(0)
    links = [rng.normal(size=3_000)]
    for _ in range(5):
        links.append(np.sin(2 * links[-1]) + 0.3 * rng.normal(size=3_000))
    u = np.column_stack(links)[:, [3, 0, 5, 1, 4, 2]]
    start = Start.fit(u, np.empty((3_000, 0)), np.ones(3_000))
    assert start.log_det == pytest.approx(-5 * np.log(0.3), abs=0.1)
    assert_allclose(start.residuals(u, np.empty((3_000, 0))).std(axis=0), 1)


def test_linear_gaussian_posterior_is_recovered():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(3, 5))
    x = rng.normal(size=(5_000, 3))
    model = sf.fit(x, x @ design + rng.normal(size=(5_000, 5)))
    covariance = np.linalg.inv(np.eye(3) + design @ design.T)
    observed = np.array([1.0, -1, 0.5, 2, 0])
    draws = model.sample(100_000, observed, seed=0)
    assert_allclose(draws.mean(axis=0), covariance @ design @ observed, atol=0.05)
    assert_allclose(np.cov(draws.T), covariance, atol=0.03)


@pytest.mark.parametrize("rows", [100, 3_000])
def test_a_curve_with_changing_noise_in_one_context_column(rows):
    def excess(seed):
        rng = np.random.default_rng(seed)
        y = rng.uniform(-2, 2, rows + 2_000)
        mean, spread = np.sin(2 * y), 0.1 + 0.1 * (y + 2)
        x = rng.normal(mean, spread)
        model = sf.fit(x[:rows], y[:rows])
        return stats.norm.logpdf(x, mean, spread)[rows:] - model.log_prob(x[rows:], y[rows:])

    # What a hundred rows teach depends much on which they are.
    seeds, limit = (3, 0.3) if rows == 100 else (1, 0.05)
    assert np.mean([excess(seed) for seed in range(seeds)]) < limit


def test_a_seed_fixes_the_fit_and_global_generators_are_untouched():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(2_000, 2))
    x = y**2 + rng.normal(size=y.shape)
    before = torch.get_rng_state(), np.random.get_state()[1].copy()  # noqa: NPY002
    scores = [sf.fit(x, y, effort=0.05, seed=seed).log_prob(x, y) for seed in (0, 0, 1)]
    assert_array_equal(scores[0], scores[1])
    assert not np.array_equal(scores[0], scores[2])
    assert_array_equal(torch.get_rng_state(), before[0])
    assert_array_equal(np.random.get_state()[1], before[1])  # noqa: NPY002
