"""Errors under bases that fill little of their domain."""

import numpy as np
import pytest
from scipy import stats

import switchflow as sf
from examples.maps import shears
from switchflow.maps.density import as_density
from switchflow.maps.domain import Domain
from tests.independent import gaussian_errors


def identity(x):
    return x


def shift(size, dim):
    return sf.blocks.translation(size * np.eye(dim)[0])


def test_ridge_meets_a_tolerance_under_a_gaussian_in_16_dimensions_and_says_so_truly():
    built = sf.construct(shears, [(-6, 6)] * 16, "ridge", tol=0.05, density=[stats.norm()] * 16)
    error = built.error
    l2, tv, l2_stderr, tv_stderr = gaussian_errors(shears, built.control, 6, 2**14)
    assert tv < 0.05
    assert abs(error.tv - tv) < 3 * np.hypot(error.tv_stderr, tv_stderr)
    assert abs(error.lp - l2) < 3 * np.hypot(error.lp_stderr, l2_stderr)
    assert max(error.lp_stderr / error.lp, error.tv_stderr / error.tv) < 0.1


def test_a_function_whose_mass_cannot_be_found_is_refused_with_the_remedy():
    with pytest.raises(ValueError, match=r"density=\[scipy.stats.norm\(\)\] \* 16"):
        sf.construct(shears, [(-6, 6)] * 16, density=lambda x: np.exp(-(x**2).sum(axis=1) / 2))


@pytest.mark.parametrize(
    ("dim", "base"),
    [
        (32, {"density": [stats.norm()] * 32}),
        (3, {"density": {name: stats.Normal() for name in "abc"}}),
        (20, {"density": stats.multivariate_normal(np.zeros(20))}),
        (4, {"density": stats.multivariate_t(np.zeros(4), df=1e6)}),
        (5, {"log_density": lambda x: 5000 - (x**2).sum(axis=1) / 2}),
    ],
)
def test_the_tv_of_a_shifted_gaussian_in_every_form(dim, base):
    error = sf.measure(identity, shift(0.2, dim), [(-7, 7)] * dim, points=8192, **base)
    assert error.lp == pytest.approx(0.2)
    assert abs(error.tv - (4 * stats.norm.cdf(0.1) - 2)) < 4 * error.tv_stderr < 0.015


def test_a_density_far_narrower_than_its_domain():
    def needle(x):
        return np.exp(-((x - 0.3) ** 2).sum(axis=1) / (2 * 0.003**2))

    error = sf.measure(identity, shift(0.0006, 2), [(0, 1)] * 2, needle)
    assert error.tv == pytest.approx(4 * stats.norm.cdf(0.1) - 2, rel=0.03)


def test_an_error_that_lives_in_the_tail_is_measured_well():
    control = sf.blocks.stretch(1.5, 4, dim=8)
    error = sf.measure(identity, control, [(-7, 7)] * 8, [stats.norm()] * 8)
    assert error.lp == pytest.approx(
        0.5 * (17 * stats.norm.sf(4) - 4 * stats.norm.pdf(4)) ** 0.5, rel=0.1
    )


def test_thin_strips_are_counted_under_a_gaussian():
    up, down = (
        sf.blocks.shear(sign * 100, 0.3 + start, 1e-7, axis=1, gate=0, dim=12)
        for sign, start in ((1, 0), (-1, 1e-7))
    )
    error = sf.measure(identity, up.then(down), [(-6, 6)] * 12, [stats.norm()] * 12)
    assert error.lp == pytest.approx(100 * np.sqrt(2e-7 / 3 * stats.norm.pdf(0.3)), rel=0.15)
    assert error.sup > 90


@pytest.mark.parametrize("boxes", [[(2, 3)] * 10, [[(0, 1), (0, 3)], [(0, 3), (0, 1)]]])
def test_a_law_is_restricted_to_the_domain_and_normalised_there(boxes):
    domain = Domain(boxes)
    density = as_density([stats.norm()] * domain.dim, None, domain)
    x, weights = density.sample(4096)
    assert domain.contains(x).all()
    assert weights.mean() == pytest.approx(1, abs=0.03)
    assert density.relative(domain.points(2**16)).mean() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(
    ("base", "message"),
    [
        ({"density": [stats.norm()] * 3}, "law in 3 dimensions; domain has 2"),
        ({"density": [stats.norm(), stats.uniform(5, 1)]}, "holds 0 of the mass"),
        ({"density": stats.multivariate_normal([9, 9])}, "holds 0 of the mass"),
        ({"density": np.exp, "log_density": np.exp}, "not both"),
        ({"log_density": lambda x: np.log(x[:, 0] - 2)}, "log_density must be finite or -inf"),
    ],
)
def test_bad_bases_are_refused(base, message):
    with pytest.raises(ValueError, match=message):
        sf.measure(identity, shift(0, 2), [(0, 1)] * 2, **base)


def test_the_norm_of_equation_1_4_and_the_sup_norm_ignore_the_density():
    control = sf.blocks.stretch(2, 0, dim=2)
    for density in None, [stats.expon()] * 2:
        error = sf.measure(identity, control, [(0, 3), (0, 5)], density, p=3)
        assert error.lp_domain == pytest.approx((5 * 3**4 / 4) ** (1 / 3), rel=1e-3)
        assert error.sup == pytest.approx(3)
