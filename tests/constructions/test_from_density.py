from functools import cache

import numpy as np
import pytest
from scipy import stats

import switchflow as sf
from benchmarks.conditional_error import conditional_tv
from examples.densities import BOXES, banana, helix, two_modes
from switchflow.tables.table import DataWarning

UNIT = (0, 1)


def normal(x, mean, spread):
    return np.exp(-0.5 * ((x - mean) / spread) ** 2) / spread


def on_columns(function):
    return lambda points: function(*points.T)


def broken(y, x):
    return normal(x, np.where(y > 0.37, 0.3, 0.7), 0.1) * (abs(y - 0.7) > 0.1)


CASES = {
    "banana": (banana, BOXES["banana"], 1, 0.02),
    "two modes": (two_modes, BOXES["two_modes"], 1, 0.02),
    "two contexts": (helix, BOXES["helix"], 2, 0.04),
    "two targets": (helix, BOXES["helix"], 1, 0.08),
    "no context": (banana, BOXES["banana"], 0, 0.05),
    "one axis": (on_columns(lambda x: normal(x, 0, 1)), [(-8, 8)], 0, 0.005),
    "tails": (on_columns(lambda y, x: normal(y, 0, 1) * normal(x, y, 0.4)), [(-9, 9)] * 2, 1, 0.02),
    "far modes": (
        on_columns(lambda y, x: y * normal(x, -5, 0.1) + (1 - y) * normal(x, 5, 0.3)),
        [UNIT, (-8, 8)],
        1,
        0.02,
    ),
    "modes that come and go": (
        on_columns(lambda y, x: 1 + 0.8 * np.sin(2 * np.pi * (2 * x - 3 * y))),
        [UNIT, UNIT],
        1,
        0.02,
    ),
    "zero on part": (on_columns(lambda y, x: 1.0 * (x < y)), [(0.1, 1), UNIT], 1, 0.03),
    "far box": (
        on_columns(lambda y, x: normal(x, 1e5 * (y - 1e6) - 5e3, 100)),
        [(1e6, 1e6 + 0.01), (-6e3, -3e3)],
        1,
        0.02,
    ),
    "three contexts": (
        on_columns(lambda a, b, c, x: normal(x, a * b + c, 0.5)),
        [UNIT, UNIT, UNIT, (-2, 4)],
        3,
        0.03,
    ),
}


@cache
def sampler(name):
    return sf.from_density(*CASES[name])


def contexts_of(name, count):
    _, box, given, _ = CASES[name]
    sides = np.array(box, dtype=float)[:given].T
    return np.vstack([sides, np.random.default_rng(0).uniform(*sides, (count, given))])


@pytest.mark.parametrize("name", CASES)
def test_tol_holds_against_quadrature_at_the_edges_and_at_random_contexts(name):
    density, box, given, tol = CASES[name]
    cells, count = (5000, 30) if len(box) - given == 1 else (150, 3)
    contexts = contexts_of(name, count)[: None if given else 1]
    worst = max(conditional_tv(sampler(name), density, box, y, cells) for y in contexts)
    assert worst <= tol
    assert tol / 3 < sampler(name).record["tv"] <= tol


@pytest.mark.parametrize("name", CASES)
def test_the_flow_takes_the_cube_onto_the_box(name):
    model, (_, box, given, _) = sampler(name), CASES[name]
    y = contexts_of(name, 1)[-1] if given else None
    corners = np.indices([2] * (len(box) - given)).reshape(len(box) - given, -1).T
    assert np.allclose(model.control_at(y)(corners), corners, atol=1e-6)
    low, high = np.transpose(box[given:])
    draws = model.sample(2000, y, seed=0)
    assert ((draws >= low) & (draws <= high)).all()
    assert np.isfinite(model.log_prob(np.vstack([draws, low, high]), y)).all()
    assert model.log_prob(high + 1, y) == -np.inf


def test_log_prob_is_the_density_of_the_draws():
    model, x = sampler("two modes"), np.linspace(-4, 4, 200_001)
    cdf = np.cumsum(np.exp(model.log_prob(x, [0.6]))) * (x[1] - x[0])
    assert (model.base, cdf[-1]) == ("uniform", pytest.approx(1, abs=1e-4))
    draws = model.sample(100_000, [0.6], seed=0)[:, 0]
    assert stats.kstest(draws, lambda value: np.interp(value, x, cdf)).pvalue > 0.01


@pytest.mark.parametrize("name", ["banana", "two contexts", "three contexts"])
def test_the_joint_control_and_the_look_up_are_the_same_flow(name):
    model, y = sampler(name), contexts_of(name, 70)
    noise, encoded = np.random.default_rng(1).random((len(y), 1)), model.encode_given(y)
    features = np.zeros((len(y), model.control.dim - y.shape[1] - 1))
    expected = model.control(np.hstack([encoded, features, noise]))
    assert np.array_equal(expected[:, : y.shape[1]], encoded)
    moved, _ = model.flow.move(noise, encoded, np.arange(len(y) + 1))
    assert np.allclose(moved, expected[:, -1:], atol=1e-8)


def test_a_file_gives_the_same_draws(tmp_path):
    model = sampler("two targets")
    model.save(tmp_path / "model.npz")
    loaded = sf.load(tmp_path / "model.npz")
    assert np.array_equal(loaded.sample(100, [1.2], seed=3), model.sample(100, [1.2], seed=3))


def test_contexts_without_a_conditional_are_refused_and_those_beside_a_jump_are_right():
    density = on_columns(broken)
    model = sf.from_density(density, [UNIT, UNIT])
    assert model.outside([-0.1, 0.5, 0.65, 0.7, 0.85, 1.1]).tolist() == [1, 0, 1, 1, 0, 1]
    for y in (0.7, 1.1):
        with pytest.raises(ValueError, match="outside the model's domain"):
            model.sample(1, [y])
        with pytest.raises(ValueError, match="outside the model's domain"):
            model.log_prob([0.5], [y])
    for y in (0.3699, 0.3701, 0.5999, 0.8001):
        assert conditional_tv(model, density, [UNIT, UNIT], y, 4000) <= 0.02


def test_a_face_of_the_box_gets_its_own_conditional_or_the_limit_or_an_error():
    density = on_columns(lambda y, x: y * (np.floor(y) + np.floor(2 * x) == 1))
    model = sf.from_density(density, [UNIT, UNIT])
    assert model.outside([0.0, 0.999, 1.0]).tolist() == [False, False, True]
    assert model.quantile(0.5, [0.0]) == pytest.approx(0.75, abs=0.01)


def test_valleys_that_move_together_are_each_followed_by_one_cut():
    def three_modes(y, x):
        return y * normal(x, -3, 0.2) + 1e-3 * normal(x, 0, 0.1) + (1 - y) * normal(x, 3, 0.2)

    assert len(sf.from_density(on_columns(three_modes), [UNIT, (-5, 5)]).flow.pieces) < 700


def test_an_island_of_contexts_between_the_first_nodes_is_found():
    density = on_columns(lambda y, x: normal(x, y, 0.2) * ((y < 0.5) | (abs(y - 0.725) < 0.01)))
    model = sf.from_density(density, [UNIT, UNIT])
    assert conditional_tv(model, density, [UNIT, UNIT], 0.73, 4000) <= 0.02


def test_a_band_of_contexts_that_is_lost_is_announced():
    ball = on_columns(lambda a, b, x: (1 - a**2 - b**2).clip(0) * normal(x, 0.5, 0.3))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("switchflow.constructions.staircase.refinement.MOST_NODES", 200)
        with pytest.warns(DataWarning, match="has positive density but is refused"):
            model = sf.from_density(ball, [(-1, 1), (-1, 1), UNIT], given=2, tol=0.1)
    assert model.outside([[0, 0], [0.9, 0.9]]).tolist() == [False, True]


@pytest.mark.parametrize(
    ("density", "options", "message"),
    [
        (lambda p: p[:, 0] - 0.5, {}, r"not negative, but is -.* at x = \("),
        (lambda p: np.log(p[:, 1] - 0.5) ** 2, {}, r"is nan at x = \("),
        (lambda p: 0 * p[:, 0], {}, r"zero at all points tried, such as x = \("),
        (lambda p: 0 * p[:, 0], {"given": 0}, "zero at all points tried"),
        (banana, {"given": 2}, "given must leave a target"),
        (banana, {"tol": 0}, "tol must be at least"),
        (banana, {"domain": [UNIT] * 5}, "use switchflow.from_likelihood.* switchflow.fit"),
    ],
)
def test_refusals(density, options, message):
    with pytest.raises(ValueError, match=message):
        sf.from_density(density, **{"domain": [UNIT, UNIT]} | options)


def test_a_table_that_would_be_too_large_is_refused_early():
    narrow = on_columns(lambda y, x: normal(x, y, 0.001))
    with pytest.raises(ValueError, match=r"tol=0.005 is out of reach: it would take"):
        sf.from_density(narrow, [UNIT, UNIT], given=0, tol=0.005)


def test_a_file_refuses_the_same_contexts(tmp_path):
    sf.from_density(on_columns(broken), [UNIT, UNIT]).save(tmp_path / "model.npz")
    assert sf.load(tmp_path / "model.npz").outside([0.5, 0.7]).tolist() == [False, True]


def test_three_targets_and_a_context_take_a_bounded_number_of_evaluations():
    evaluations, box = [], np.array([(-1, 1), *[(-4, 4)] * 3], dtype=float)

    def density(points):
        evaluations.append(len(points))
        y, a, b, c = points.T
        return np.exp(-((a - y / 2) ** 2) / 2 - (b - a / 2 - y / 3) ** 2 - (c - b / 2) ** 2)

    model = sf.from_density(density, box, tol=0.5)
    assert sum(evaluations) < 100e6
    assert conditional_tv(model, density, box, [0.37], 40) < model.record["tv"] + 0.02 < 0.5
