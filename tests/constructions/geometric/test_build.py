import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import switchflow as sf
from examples.maps import bend, bent_swirl, chain, comp, refl, ripple, tri
from switchflow.constructions.problem import ToleranceNotReached
from switchflow.kernels.pieces import flow
from switchflow.maps.domain import Domain
from tests.independent import independent_errors
from tests.reference import reference_flow

UNIT = [(0, 1)]
ELL = [[(0, 1), (0, 0.45)], [(0, 0.57), (0, 1)]]
APART = [[(0, 0.3), (0, 1)], [(0.6, 1), (0.2, 0.7)]]


def construct(phi, domain, **options):
    return sf.construct(phi, domain, method="geometric", **options)


def ring(x):
    return x[:, :1] * np.column_stack([np.cos(x[:, 1]), np.sin(x[:, 1])])


def slopes(phi, domain, budgets, **options):
    results = [construct(phi, domain, pieces=budget, **options) for budget in budgets]
    sizes = np.array([len(built.control) for built in results])
    assert (sizes <= budgets).all()
    errors = [(built.error.lp, built.error.tv) for built in results]
    return np.polyfit(np.log(sizes), np.log(errors), 1)[0]


@pytest.mark.parametrize(
    ("phi", "domain", "options"),
    [
        (tri, UNIT * 2, {}),
        (comp, UNIT * 2, {}),
        (refl, UNIT * 2, {}),
        (bent_swirl, UNIT * 2, {}),
        (tri, UNIT * 3, {}),
        (comp, UNIT * 3, {}),
        (ring, [(1, 1.5), (0, 6)], {}),
        (comp, ELL, {}),
        (bend, ELL, {}),
        (comp, APART, {}),
        (comp, UNIT * 2, {"density": ripple}),
        (tri, UNIT * 2, {"density": ripple, "p": 1}),
        (comp, UNIT * 2, {"p": 10}),
    ],
)
def test_both_errors_fall_like_n_to_the_minus_one_over_d(phi, domain, options):
    rate = -1 / Domain(domain).dim
    assert_allclose(slopes(phi, domain, [2000, 8000, 32000], **options), rate, atol=0.08)


def test_on_the_line_tv_falls_like_one_over_n():
    assert_allclose(slopes(np.exp, (-1, 2), [100, 400, 1600]), [-2, -1], atol=0.08)


def test_accuracy_within_a_budget():
    bricks = construct(comp, UNIT * 2, pieces=22_000).error
    assert bricks.tv < 0.04
    assert bricks.lp < 0.012
    assert construct(tri, UNIT * 2, pieces=9000).error.tv < 0.01


@pytest.mark.parametrize("phi", [comp, bend])
@pytest.mark.parametrize(
    "box", [[(1e6, 1e6 + 1), (-1e5, -1e5 + 2)], [(0, 1e3), (0, 1e-3)], [(5, 5 + 1e-6), (0, 1e-6)]]
)
def test_the_place_and_shape_of_the_box_cost_nothing(phi, box):
    low, high = np.transpose(box)
    moved = construct(
        lambda x: low + (high - low) * phi((x - low) / (high - low)), box, pieces=4000
    )
    assert moved.error.tv == pytest.approx(construct(phi, UNIT * 2, pieces=4000).error.tv, rel=0.1)


@pytest.mark.parametrize(("phi", "domain"), [(refl, UNIT * 2), (comp, ELL), (bend, UNIT * 3)])
def test_reported_errors_agree_with_the_raw_pieces_on_independent_points(phi, domain):
    built, x = construct(phi, domain, pieces=1500, density=ripple), Domain(domain).points(256)
    assert_allclose(built.control(x), reference_flow(built.control, x)[0], atol=1e-7)
    lp, tv = independent_errors(phi, built.control, domain, ripple, points=12_000)
    assert (built.error.lp, built.error.tv) == pytest.approx((lp, tv), rel=0.1)


@pytest.mark.parametrize("phi", [comp, bend])
def test_round_numbers_and_faces_are_not_in_the_gaps(phi):
    x = np.indices((101, 101)).reshape(2, -1).T / 100
    x = x[Domain(ELL).contains(x)]
    assert abs(construct(phi, ELL, pieces=20_000).control(x) - phi(x)).max() < 0.06


@pytest.mark.parametrize("domain", [UNIT * 4, [UNIT * 4, [(1, 2), (0, 0.5), *UNIT * 2]]])
def test_a_triangular_map_gets_a_triangular_control(domain):
    def phi(x):
        return np.column_stack([x[:, 0], chain(x)[:, 1:]])

    control = construct(phi, domain, pieces=3000).control
    moved, read = abs(control.w).argmax(axis=1), abs(control.a).argmax(axis=1)
    assert (np.count_nonzero(control.w, axis=1) == 1).all()
    assert set(moved) == {1, 2, 3}
    assert set((moved - read)[control.a.any(axis=1)]) == {0, 1}
    x = np.random.default_rng(0).normal(size=(100, 4))
    assert_array_equal(control(x)[:, 0], x[:, 0])


def test_a_context_in_a_gate_is_still_close():
    control = construct(tri, UNIT * 2, pieces=9000).control
    gates = -control.b[(control.a[:, 0] == 1) & (control.w[:, 1] != 0)]
    middles = np.unique(gates).reshape(-1, 2).mean(axis=1)
    x = np.stack(np.meshgrid(middles, np.linspace(0, 1, 50)), axis=-1).reshape(-1, 2)
    assert abs(control(x) - tri(x)).max() < 0.015


@pytest.mark.parametrize(("phi", "stages", "tv"), [(comp, 40, 0.015), (tri, 2000, 0.002)])
def test_long_controls_are_fused_and_agree_with_their_pieces(phi, stages, tv):
    built, x = construct(phi, UNIT * 2, pieces=200_000), Domain(UNIT * 2).points(512)
    assert len(built.control.fused.stages.b) < stages
    assert built.error.tv < tv
    assert_allclose(built.control(x), flow(built.control.program, x, False)[0], atol=1e-6)


def test_sections_that_differ_by_affine_maps_are_cheap():
    def phi(x):
        return np.column_stack([x[:, 0], np.exp(x[:, 0]) * np.tanh(x[:, 1]) + x[:, 0] ** 2])

    assert len(construct(phi, UNIT * 2, tol=0.004).control) < 3000


def test_a_triangular_map_that_exchanges_two_boxes_gets_bricks():
    def phi(x):
        return x + np.outer(5.0 * (x[:, 1] < 1.5) + np.sin(x[:, 1]) / 10, [0, 1])

    assert construct(phi, [UNIT * 2, [(0, 1), (2, 3)]], pieces=3000).error.bound < 0.03


def test_affine_maps_are_exact():
    built = construct(lambda x: x @ [[1, 2], [-3, 0.5]] + 1, UNIT * 2, tol=1e-8)
    assert len(built.control) <= 4
    assert len(construct(lambda x: x, UNIT * 3).control) == 0


@pytest.mark.parametrize(("phi", "tol"), [(comp, 0.08), (tri, 0.02), (lambda x: 9 * refl(x), 0.15)])
def test_tol_is_met_by_both_errors_with_little_to_spare(phi, tol):
    error = construct(phi, UNIT * 2, tol=tol).error
    assert 0.8 * tol < max(error.lp, error.tv) <= tol


@pytest.mark.parametrize("phi", [comp, tri])
def test_requests_out_of_reach_are_refused(phi):
    with pytest.raises(ToleranceNotReached, match="not 500"):
        construct(phi, UNIT * 2, pieces=500, tol=0.001)
    with pytest.raises(ToleranceNotReached, match="GiB"):
        construct(phi, UNIT * 2, tol=1e-7)
    with pytest.raises(ValueError, match="needs at least"):
        construct(phi, UNIT * 2, pieces=2)


@pytest.mark.parametrize("phi", [comp, bend])
def test_every_small_budget_is_kept(phi):
    for budget in 30, 47, 75, 120, 333:
        assert len(construct(phi, UNIT * 2, pieces=budget).control) <= budget
