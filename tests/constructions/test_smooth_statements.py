"""Statements of sections 3 and 4, and the counterexamples to those that are wrong as printed."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.special import expit

import switchflow as sf
from examples import maps
from switchflow.constructions.maurey import RelaxedControl
from switchflow.constructions.problem import Problem
from switchflow.maps.path import StraightPath
from tests.reference import random_control

SQUARE = [(0, 1), (0, 1)]


def tent(x):
    return (1 - abs(x).sum(axis=1)).clip(0)


@pytest.mark.parametrize("seed", range(5))
def test_lemma_3_1_with_a_factor_of_two(seed):
    wild, box = random_control(seed, 2), [(-1, 1)] * 2
    eta = sf.Control(wild.w / 10, wild.a, wild.b, wild.duration)
    x = np.random.default_rng(seed).uniform(-1, 1, (20_000, 2))
    x = x[tent(x) > 0]
    moved, log_det = eta.forward_and_log_det(x)
    area, peak, lipschitz = 2, 1.5, 1.5 * np.sqrt(2)
    terms = lipschitz * np.linalg.norm(moved - x, axis=1).mean() + peak * abs(log_det).mean()
    bound = 2 * np.exp(abs(log_det).max()) * area * terms
    assert bound / 20 < sf.measure(lambda x: x, eta, box, tent).tv <= bound


def test_the_integral_in_lemma_3_1_does_not_reduce_to_the_support():
    x = np.linspace(-1, 1, 20_001)[:, None]
    on_the_support = np.trapezoid(abs(tent(x + 0.5) - tent(x)), x[:, 0])
    tv = sf.measure(lambda x: x, sf.blocks.translation([0.5]), [(-1, 1)], tent).tv
    assert (on_the_support, tv) == pytest.approx((0.75, 0.875), abs=1e-3)


def test_a_uniform_density_loses_mass_at_its_boundary_which_lemma_3_1_does_not_count():
    shift = sf.blocks.translation([0.1])
    assert not shift.forward_and_log_det(np.linspace(0, 1, 9))[1].any()
    assert sf.measure(lambda x: x, shift, [(0, 1)]).tv == pytest.approx(0.2, abs=1e-3)


def test_a_sampled_flow_can_leave_the_ball_of_step_1():
    problem = Problem(lambda x: x + 0.02 * np.sin(40 * x), [(0, 1)])
    relaxed, radius = RelaxedControl(problem), 1 + 1 + 0.02
    ends = [abs(relaxed.draw(32, seed)([0.0, 1.0])).max() for seed in range(20)]
    assert max(ends) > 2 * radius


def test_the_cost_r_exceeds_twice_the_barron_mass():
    measure = RelaxedControl(Problem(maps.tri, SQUARE)).measures(100)[0][0]
    sizes, least_radius = abs(measure.w[:, 0]), 2 + np.sqrt(0.5)
    assert sizes @ (least_radius + abs(measure.b)) > 2 * sizes @ (1 + abs(measure.b))


def test_a_field_extended_by_zero_has_no_second_fourier_moment():
    def moment(points):
        x = np.arange(points) * 2 / points
        series = np.fft.rfft(np.sin(2 * np.pi * x) * (x < 1), norm="forward")
        return abs(series) @ np.arange(len(series)) ** 2

    assert moment(4096) / moment(1024) == pytest.approx(4, abs=0.05)


def test_proposition_1_4_fails_for_a_strictly_increasing_map_with_a_flat_point():
    def cubic(x):
        return 0.5 + 4 * (x - 0.5) ** 3

    x = np.array([0.5 - 1e-5, 0.5 + 1e-5])
    for t in (0.9, 0.99, 0.999):
        slope = np.ptp(cubic(x) - x) / np.ptp((1 - t) * x + t * cubic(x))
        assert slope == pytest.approx(1 / (1 - t), rel=1e-3)
    with pytest.raises(ValueError, match=r"flat.* x = \(0.5\)"):
        StraightPath(cubic, [(0, 1)])


def test_equation_1_6_as_printed_reverses_orientation():
    with pytest.raises(ValueError, match="reverses orientation"):
        sf.construct(lambda x: maps.tri(x[:, ::-1]), SQUARE, "maurey", pieces=100)


def test_section_3_3_only_the_relu_has_no_remainder_in_the_log_det():
    def remainder(activation, slope, start):
        def rate(_, state):
            return activation(state[0]), slope(state[0])

        log_det = solve_ivp(rate, (0, 1), [start, 0], rtol=1e-10, atol=1e-12).y[1, -1]
        return abs(log_det - slope(start))

    for start in (-0.3, 0.2):
        assert remainder(lambda z: max(z, 0), lambda z: float(z > 0), start) < 1e-12
        assert remainder(lambda z: np.logaddexp(0, z), expit, start) > 0.05
