"""The folded density, beside the sum over every image."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import switchflow as sf
from switchflow.flow.conditional import ConditionalControl
from switchflow.sampler.encodings.columns import Target
from switchflow.sampler.encodings.folds import Mirror
from tests import models

LOW, WIDTH = -1.0, 0.3


def mirrored(control):
    """A sampler that folds the control's image of normal noise to above LOW on every axis."""
    fold = Mirror(LOW, None, WIDTH)
    targets = [Target(f"x{j}", (), None, LOW, None, fold) for j in range(control.dim)]
    return sf.Sampler(ConditionalControl.ignoring_context(control, 0), targets, [])


def images(x):
    depth = (x - LOW) / WIDTH
    return LOW - WIDTH * np.sinh(depth), np.log(np.cosh(depth))


@pytest.mark.parametrize(("dim", "error"), [(1, 1e-9), (2, 1e-3), (6, 0.03)])
def test_dependent_targets_get_the_sum_over_their_images(dim, error):
    rng = np.random.default_rng(0)
    control = sf.Control(rng.normal(0, 0.2, (8, dim)), rng.normal(size=(8, dim)), np.zeros(8))
    model = mirrored(control)
    x = model.sample(500, seed=0).reshape(-1, dim)
    (far, log_slopes), terms = images(x), []
    for taken in product((False, True), repeat=dim):
        z, log_det = control.inverse_and_log_det(np.where(taken, far, x))
        terms.append(stats.norm.logpdf(z).sum(axis=1) + log_det + log_slopes @ taken)
    assert abs(model.log_prob(x) - np.logaddexp.reduce(terms)).mean() < error


def test_fifty_targets_at_their_bounds_do_not_take_every_image():
    model = mirrored(sf.Control.identity(50))
    x = np.vstack([np.full(50, LOW), model.sample(100, seed=0)])
    far, log_slopes = images(x)
    exact = np.logaddexp(stats.norm.logpdf(x), stats.norm.logpdf(far) + log_slopes).sum(axis=1)
    assert_allclose(model.log_prob(x), exact, atol=1e-4)


@pytest.mark.parametrize("kind", models.FOLDED)
def test_one_folded_target_has_the_density_and_quantiles_of_its_draws(kind):
    model, y = models.random_sampler(kind), models.labelled(models.random_contexts(1)[0])
    levels = np.array([0.01, 0.3, 0.7, 0.99])
    quantiles = model.quantile(levels, y).ravel()
    assert_allclose((model.sample(50_000, y, seed=0) <= quantiles).mean(axis=0), levels, atol=0.007)
    assert_allclose(model.cdf(quantiles, y).ravel(), levels, atol=1e-6)
    slopes = (model.cdf(quantiles + 1e-7, y) - model.cdf(quantiles - 1e-7, y)).ravel() / 2e-7
    assert_allclose(np.exp(model.log_prob(quantiles, y)), slopes, rtol=1e-4)
