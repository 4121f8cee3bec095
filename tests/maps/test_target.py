import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import switchflow as sf
from examples.maps import bend, chain, comp, refl
from switchflow.maps.domain import Domain
from switchflow.maps.target import TargetMap

SQUARE = Domain([(0, 1)] * 2)


def polar(x):
    return x[:, :1] * np.column_stack([np.cos(x[:, 1]), np.sin(x[:, 1])])


def test_derivatives_and_inverse_stay_inside_the_domain():
    domain = Domain([[(1, 2), (0, 1)], [(1, 1.5), (0, 3)]])

    def guarded(x):
        assert domain.contains(x).all()
        return polar(x)

    target = TargetMap(guarded, domain)
    target.require_diffeomorphism()
    x = np.vstack([domain.points(200, seed=1), domain.landmarks()])
    assert_allclose(target.log_det(x), np.log(x[:, 0]), atol=1e-4)
    found, solved = target.inverse(np.vstack([polar(x), [0, 0]]))
    assert_array_equal(solved, np.arange(len(found)) < len(x))
    assert_allclose(found[:-1], x, atol=1e-8)


@pytest.mark.parametrize(("offset", "dtype"), [(1e7, np.float64), (0, np.float32)])
def test_steps_follow_the_precision_of_the_map(offset, dtype):
    domain = Domain([(offset, offset + 1)])
    target = TargetMap(lambda x: np.exp(x - offset).astype(dtype), domain)
    x = domain.points(64)
    assert_allclose(target.log_det(x), x[:, 0] - offset, atol=5e-3)


def test_a_maps_own_log_det_is_used():
    class Doubling:
        def __call__(self, x):
            return 2 * x

        def log_det(self, x):
            return np.full(len(x), np.log(4))

    assert (TargetMap(Doubling(), SQUARE).log_det(SQUARE.points(4)) == np.log(4)).all()


def test_structure_is_recognised():
    target = TargetMap(chain, Domain([(0, 1)] * 4))
    assert_array_equal(target.dependence, np.eye(4) + np.eye(4, k=-1))
    maps = [TargetMap(phi, SQUARE) for phi in (bend, comp, refl)]
    assert [m.is_triangular for m in maps] == [True, False, False]
    assert [m.orientation for m in maps] == [1, 1, -1]
    assert TargetMap(lambda x: x * [1, 2], SQUARE).fixed.tolist() == [True, False]


@pytest.mark.parametrize(
    ("phi", "box", "message"),
    [
        (lambda x: np.sqrt(x - [0, 0.5]), [(0, 1)] * 2, r"component 1 of phi is nan at x = \("),
        (lambda x: x[:, 0], [(0, 1)] * 2, r"shape \(\d+, 2\).*x = \("),
        (lambda x: x**2, [(1, 2), (-1, 2)], r"folds: component 1 turns back at x = \("),
        (lambda x: 0.5 + 4 * (x - 0.5) ** 3, (0, 1), r"flat: component 0 .* x = \(0.5\)"),
        (lambda x: (x - 0.3137) ** 3, (0, 1), r"flat: component 0 .* x = \(0.313"),
        (lambda x: x * [1, 0], [(0, 1)] * 2, "flat: component 1"),
        (lambda x: x @ np.ones((2, 2)), [(0, 1)] * 2, "flat"),
        (polar, [(1, 2), (0, 7)], "folds over itself"),
    ],
)
def test_bad_maps_are_refused_with_a_point(phi, box, message):
    with pytest.raises(ValueError, match=message):
        TargetMap(phi, Domain(box)).require_diffeomorphism()


def polar_jacobian(x):
    cos, sin = np.cos(x[:, 1]), np.sin(x[:, 1])
    return np.array([[cos, -x[:, 0] * sin], [sin, x[:, 0] * cos]]).transpose(2, 0, 1)


def polar_inverse(y):
    return np.column_stack([np.hypot(*y.T), np.arctan2(y[:, 1], y[:, 0])])


def test_a_users_jacobian_and_inverse_spare_calls_and_give_the_same_control():
    calls, results = [], []

    def counted(x):
        calls[-1] += len(x)
        return polar(x)

    for given in {}, {"jacobian": polar_jacobian, "inverse": polar_inverse}:
        calls.append(0)
        results.append(sf.construct(counted, [(1, 2), (0, 3)], "geometric", 40_000, **given))
    assert calls[1] < calls[0] / 2
    assert results[1].error.tv == pytest.approx(results[0].error.tv, rel=0.1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"jacobian": lambda x: polar_jacobian(x).mT}, "jacobian does not match phi: at x = "),
        ({"jacobian": polar}, r"jacobian must return shape \(64, 2, 2\)"),
        ({"inverse": polar}, "inverse does not undo phi: x = "),
    ],
)
def test_a_wrong_jacobian_or_inverse_is_refused(given, message):
    with pytest.raises(ValueError, match=message):
        TargetMap(polar, Domain([(1, 2), (0, 3)]), **given)


def test_rounding_is_measured_where_the_dtype_hides_it():
    def phi(x):
        return comp(x.astype(np.float32)).astype(np.float32).astype(np.float64)

    rough, smooth = TargetMap(phi, SQUARE), TargetMap(comp, SQUARE)
    rough.require_diffeomorphism()
    assert 1e-8 < rough.noise < 1e-6
    assert smooth.noise < 1e-14
    x = SQUARE.points(256)
    assert np.median(abs(rough.log_det(x) - smooth.log_det(x))) < 1e-3


def test_sharp_bends_in_float32_are_no_fold():
    def phi(x):
        u, v = x.astype(np.float32).T
        v = v + np.tanh(300 * (u - 0.5)) / 20 + abs(np.sin(9 * u)) / 3
        u = u + abs(np.sin(12 * v)) / 4
        return np.column_stack([u, v + abs(np.sin(9 * u)) / 3])

    target = TargetMap(phi, SQUARE)
    target.require_injective()
    assert np.median(abs(target.log_det(SQUARE.points(2**14)))) < 0.02
