import numpy as np
import pytest

import switchflow as sf
from examples import maps, paths
from switchflow.constructions.maurey import RelaxedControl, barron, motion
from switchflow.constructions.problem import Problem
from switchflow.constructions.stages import split
from switchflow.maps.error import Yardstick

SQUARE = [(0, 1), (0, 1)]


def mean_errors(phi, dim, sizes, draws, path=None, low_discrepancy=False):
    problem = Problem(phi, [(0, 1)] * dim)
    relaxed = RelaxedControl(problem, path)
    yardstick = Yardstick(problem.target, problem.density, 2, 0, 256)
    errors = [
        [yardstick.measure(relaxed.draw(size, seed, low_discrepancy)) for seed in range(draws)]
        for size in sizes
    ]
    return np.mean([[(error.lp, error.tv) for error in row] for row in errors], axis=1)


@pytest.mark.parametrize(
    ("phi", "dim", "path"), [(maps.swirl, 2, paths.swirl_path), (maps.chain, 3, None)]
)
def test_theorem_1_2_the_errors_fall_like_one_over_root_n(phi, dim, path):
    sizes = [256, 16384]
    slopes = np.polyfit(np.log(sizes), np.log(mean_errors(phi, dim, sizes, 32, path)), 1)[0]
    assert slopes[0] == pytest.approx(-0.5, abs=0.07)
    assert slopes[1] == pytest.approx(-0.5, abs=0.12)


def test_equation_3_6_the_measures_mean_is_the_field():
    stage, rng = split(Problem(maps.tri, SQUARE), 2048)[0], np.random.default_rng(0)
    field = motion.straight(stage)(0.5)
    measure = barron.fit(stage, field, barron.RESOLUTIONS[0], rng)
    points, places = field.points[:200], (np.arange(50) + 0.5) / 50 - 0.5
    z = (points @ measure.a.T + measure.b)[..., None] + np.outer(measure.width, places)
    mean = z.clip(0).mean(axis=2) @ measure.w + np.c_[points, np.ones(200)] @ measure.affine.T
    divergence = (z > 0).mean(axis=2) @ (measure.w[:, 0] * measure.a[:, 1]) + measure.affine[0, 1]
    assert np.std(mean - field.velocity[:200]) < 0.02 * field.velocity.std()
    assert np.std(divergence - field.divergence[:200]) < 0.05 * field.divergence.std()


def test_low_discrepancy_draws_do_better():
    independent, even = (mean_errors(maps.tri, 2, [8192], 4, None, flag) for flag in (False, True))
    assert (even < independent / 2).all()


def test_a_result_is_a_seeded_triangular_control_on_the_unit_of_time():
    first, again, other = (
        sf.construct(maps.tri, SQUARE, "maurey", pieces=500, seed=seed).control
        for seed in (0, 0, 1)
    )
    assert len(first) == 500
    assert first.total_time == pytest.approx(1)
    assert not (first.w[:, 0] * first.a[:, 1]).any()
    assert np.array_equal(first.w, again.w)
    assert not np.array_equal(first.w, other.w)


def test_a_callers_velocity_reaches_a_tolerance():
    options = {"velocity": paths.swirl_velocity, "low_discrepancy": True}
    built = sf.construct(maps.swirl, SQUARE, "maurey", tol=0.1, **options)
    assert built.method == "maurey"
    assert max(built.error.lp, built.error.tv) < 0.1


def test_a_map_that_is_not_triangular_takes_the_straight_path():
    def phi(x):
        return 3 * x + 0.5 * np.sin(x[:, ::-1] * 2) + 10

    built = sf.construct(phi, [(-1, 1), (0, 2)], "maurey", pieces=3000, low_discrepancy=True)
    assert built.error.tv < 0.06


def half_turn(x):
    return paths.swirl_path(2.0, x)


@pytest.mark.parametrize(
    ("phi", "options", "message"),
    [
        (half_turn, {}, "straight path to phi folds .* method='geometric'"),
        (maps.refl, {}, "reverses orientation.* method='geometric'"),
        (half_turn, {"path": paths.swirl_path}, r"path\(1, x\) must be phi\(x\), but x = \("),
        (half_turn, {"velocity": paths.swirl_velocity}, "flow of velocity must take x to phi"),
        (maps.tri, {"path": lambda t, x: x[:, :1]}, "path must return shape"),
        (half_turn, {"path": lambda t, x: (1 - t) * x + t * half_turn(x)}, "path folds at t = "),
    ],
)
def test_without_a_path_the_error_says_why(phi, options, message):
    with pytest.raises(ValueError, match=message):
        sf.construct(phi, SQUARE, "maurey", pieces=100, **options)
