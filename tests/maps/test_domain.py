import numpy as np
import pytest
from numpy.testing import assert_allclose

from switchflow.maps.density import Density
from switchflow.maps.domain import Domain

CROSS = [[(0, 3), (1, 2)], [(1, 2), (0, 3)]]


def test_overlapping_boxes_count_once():
    domain = Domain(CROSS)
    points = domain.points(4096)
    assert domain.volume == pytest.approx(5)
    assert not domain.is_box
    assert domain.contains(points).all()
    assert (abs(points - 1.5) < 0.5).all(axis=1).mean() == pytest.approx(1 / 5, abs=0.005)
    assert_allclose(domain.nearest(np.array([[0.0, 0.9], [1.5, 1.5]])), [[0, 1], [1.5, 1.5]])


def test_boxes_that_fill_a_box_are_one():
    assert Domain([[(0, 1)], [(1, 3)]]).is_box
    assert Domain((2, 5)).boxes.tolist() == [[[2, 5]]]


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        ([(0, 1), (2, 2)], "low < high: axis 1"),
        ([(0, np.inf)], "finite"),
        ([(0, 1, 2)], "shape"),
        ([], "shape"),
        ([[(0, 1)], [(0, 1), (0, 1)]], "one dimension"),
        ([(1e15, 1e15 + 1)], "too narrow"),
    ],
)
def test_bad_domains_are_refused(boxes, message):
    with pytest.raises(ValueError, match=message):
        Domain(boxes)


def test_a_density_is_normalised_and_called_only_inside():
    def ramp(x):
        assert (x >= 0).all()
        return 7 * x[:, 0]

    values = Density(ramp, Domain((0, 2)))(np.array([[-1.0], [1.0], [2.0]]))
    assert_allclose(values, [0, 0.5, 1], atol=1e-4)


def test_a_peaked_density_is_sampled_where_its_mass_is():
    density = Density(lambda x: np.exp(-(x**2).sum(axis=1) / 2e-2), Domain([(-1, 1)] * 2))
    x, weights = density.sample(1024)
    assert weights.mean() == pytest.approx(1, abs=0.03)
    assert_allclose(np.average(x**2, axis=0, weights=weights), 0.01, rtol=0.1)
    assert_allclose(density.draws(1024).std(axis=0), 0.1, rtol=0.05)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[:, 0] - 0.5, r"not negative, but is -.* at x = \(0\."),
        (lambda x: np.log(x[:, 0] - 2), "is nan at x"),
        (lambda x: 0 * x[:, 0], "zero at all"),
        (lambda x: x, "must return shape"),
    ],
)
def test_bad_densities_are_refused(function, message):
    with pytest.raises(ValueError, match=message):
        Density(function, Domain([(0, 1)] * 2)).sample(8)
