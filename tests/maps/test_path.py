import numpy as np
import pytest
from scipy.integrate import quad, solve_ivp

from examples import maps, paths
from switchflow.maps.path import StraightPath, action

SQUARE = [(0, 1), (0, 1)]


def test_proposition_1_4_the_fields_flow_follows_the_path_to_the_map():
    path, x = StraightPath(maps.tri, SQUARE), np.random.default_rng(0).uniform(0.05, 0.95, (8, 2))
    flow = solve_ivp(path.velocity, (0, 1), x.ravel(), t_eval=[0.4, 1], rtol=1e-8)
    assert np.allclose(flow.y[:, 0], path(0.4, x).ravel(), atol=1e-6)
    assert np.allclose(flow.y[:, 1], maps.tri(x).ravel(), atol=1e-6)


def test_a_half_turn_has_no_straight_path():
    with pytest.raises(ValueError, match=r"straight path to phi folds at x = \("):
        StraightPath(lambda x: 1 - x, SQUARE)


def test_the_field_is_not_made_up_where_the_path_does_not_go():
    with pytest.raises(ValueError, match=r"no point of the domain is at \(2, 2\)"):
        StraightPath(maps.tri, SQUARE).velocity(0.5, [[2.0, 2.0]])


def test_the_action_of_the_swirl_matches_its_fourier_transform():
    def energy(k, variance=0.02):
        transform = 3 * variance * k * 2 * np.pi * variance * np.exp(-variance * k**2 / 2)
        return (1 + k**2) ** 4 * transform**2 * k / (2 * np.pi)

    found = action(paths.swirl_velocity, [(-1, 2)] * 2, s=4, cells=128, times=1)
    assert found == pytest.approx(quad(energy, 0, 100)[0], rel=1e-6)
