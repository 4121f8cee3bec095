import numpy as np
import pytest
from scipy import stats

import switchflow as sf
from examples.densities import bump, to_bump

SQUARE = [(0, 1), (0, 1)]


def gaussian(covariance):
    precision = np.linalg.inv(covariance)
    return lambda x: 7 * np.exp(-0.5 * ((x @ precision) * x).sum(axis=1))


@pytest.mark.parametrize(("dim", "accuracy"), [(1, 1e-8), (2, 1e-6), (3, 1e-6), (4, 1e-4)])
def test_uniform_to_gaussian_is_the_cholesky_factor_of_normal_scores(dim, accuracy):
    covariance = 0.5 ** abs(np.subtract.outer(range(dim), range(dim)))
    kr = sf.knothe_rosenblatt(gaussian(covariance), [(-7, 7)] * dim)
    levels = np.random.default_rng(0).uniform(0.001, 0.999, (500, dim))
    x, expected = 14 * levels - 7, stats.norm.ppf(levels) @ np.linalg.cholesky(covariance).T
    log_det = -dim * np.log(14) - stats.multivariate_normal(cov=covariance).logpdf(expected)
    assert abs(kr(x) - expected).max() < accuracy
    assert abs(kr.log_det(x) - log_det).max() < 5 * accuracy
    assert abs(kr.inverse(kr(x)) - x).max() < 1e-11


def test_between_two_gaussians_it_is_linear():
    source, target = np.array([[1, -0.6], [-0.6, 1]]), np.array([[0.5, 0.3], [0.3, 1.2]])
    kr = sf.knothe_rosenblatt(gaussian(target), [(-9, 9)] * 2, source=gaussian(source))
    matrix = np.linalg.cholesky(target) @ np.linalg.inv(np.linalg.cholesky(source))
    x = np.random.default_rng(1).uniform(-2, 2, (200, 2))
    assert np.allclose(kr(x), x @ matrix.T, atol=1e-6)
    assert np.allclose(kr.inverse_and_log_det(x)[1], -np.log(np.linalg.det(matrix)), atol=1e-5)


def test_a_box_far_from_the_origin_with_unequal_sides():
    low, widths = np.array([1e6, -3.0]), np.array([0.5, 2000.0])
    kr = sf.knothe_rosenblatt(lambda x: bump((x - low) / widths), np.c_[low, low + widths])
    x = np.random.default_rng(2).random((200, 2))
    assert np.allclose((kr(low + x * widths) - low) / widths, to_bump(x), atol=1e-7)


def test_inversion_ends_where_the_density_vanishes():
    kr = sf.knothe_rosenblatt(lambda x: (abs(x[:, 0]) > 0.3) * 1.0, [(-1, 1)])
    x = np.linspace(-1, 1, 100)
    assert np.allclose(kr(x), 0.7 * x + 0.3 * np.sign(x), atol=1e-6)
    assert np.allclose(kr.inverse([-0.2, 0.1]), 0, atol=1e-6)
    assert kr.log_det(x).shape == (100,)


def test_a_triangle_and_the_corners_of_its_box():
    kr = sf.knothe_rosenblatt(lambda x: 1.0 * (x[:, 1] < x[:, 0]), SQUARE)
    x = np.vstack([np.random.default_rng(3).random((300, 2)), [[0, 0], [1, 0], [1, 1]]])
    assert abs(kr(x) - np.sqrt(x[:, :1]) * np.c_[np.ones(303), x[:, 1]]).max() < 3e-3


def test_it_can_be_constructed_and_stays_triangular():
    built = sf.construct(to_bump, SQUARE, "ridge", tol=0.05)
    assert built.error.tv < 0.05
    assert not (built.control.w[:, 0] * built.control.a[:, 1]).any()


@pytest.mark.parametrize(
    ("density", "domain", "message"),
    [
        (lambda x: x[:, 0] - 0.5, SQUARE, r"not negative, but is -.* at x = \("),
        (lambda x: np.sqrt(x[:, 0] - 0.5), SQUARE, r"is nan at x = \("),
        (lambda x: 0 * x[:, 0], SQUARE, r"zero at all .* such as x = \("),
        (lambda x: x, SQUARE, "must return shape"),
        (lambda x: 1 + np.sin(1e7 * x[:, 0] ** 2), SQUARE, "too sharp .* on axis 0"),
        (bump, [(0, 1)] * 5, "reaches 4 dimensions, not 5"),
        (bump, [SQUARE, [(0, 2), (0, 0.5)]], "one box"),
    ],
)
def test_refusals(density, domain, message):
    with pytest.raises(ValueError, match=message):
        sf.knothe_rosenblatt(density, domain)


def test_points_outside_the_box_or_of_the_wrong_shape_are_refused():
    with pytest.raises(ValueError, match=r"\(0.5, 1.5\) lies outside"):
        to_bump([[0.5, 0.5], [0.5, 1.5]])
    with pytest.raises(ValueError, match=r"shape \(n, 2\)"):
        to_bump(np.zeros((4, 3)))
    assert to_bump(np.empty((0, 2))).shape == (0, 2)
