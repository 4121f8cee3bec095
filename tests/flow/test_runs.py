import numpy as np
import pytest
from numpy.testing import assert_allclose

from switchflow import Control, blocks
from switchflow.flow import concatenate
from switchflow.kernels.rays import affine_spans
from tests.reference import random_control, reference_flow


def parallel_run(seed, normal, order, pieces=80):
    rng = np.random.default_rng(seed)
    # Rounding makes ties, and the cube makes the thresholds crowd near zero.
    thresholds = np.sort(rng.uniform(-1.3, 1.3, pieces).round(2) ** 3)[::order]
    w = rng.normal(0, 0.2, (pieces, len(normal)))
    return Control(w, np.tile(normal, (pieces, 1)), -thresholds, rng.uniform(0, 1, pieces))


def assert_is_the_raw_flow(control, points):
    for inverse, apply in enumerate([control.forward_and_log_det, control.inverse_and_log_det]):
        for ours, raw in zip(apply(points), reference_flow(control, points, inverse), strict=True):
            assert_allclose(ours, raw, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("normal", [[1.0], [0, 1.0], [0, -2.0, 0], [0.6, -0.3, 1.1]])
def test_a_run_is_one_table_with_the_same_flow(normal, order):
    control = parallel_run(0, normal, order)
    assert len(control.fused.stages.b) == 1
    assert len(control.program.b) == len(control)
    assert_is_the_raw_flow(control, np.random.default_rng(1).normal(0, 2, (1500, len(normal))))


def test_tables_and_plain_pieces_mix():
    runs = [parallel_run(seed, [1.0, 0], order) for seed, order in enumerate([1, 1, -1, 1])]
    control = concatenate([runs[0], runs[1], random_control(0, 2), runs[2], runs[3]])
    points = np.random.default_rng(1).normal(size=(333, 2))
    assert len(control.fused.stages.b) < 24
    assert_is_the_raw_flow(control, points)
    assert_allclose(control(points, t=55.5), reference_flow(control.until(55.5), points)[0])
    assert control(points[:0]).shape == (0, 2)


def test_unordered_thresholds_and_overflowing_slopes_stay_plain():
    rng = np.random.default_rng(0)
    unordered = Control(rng.normal(0, 0.1, (99, 1)), np.ones((99, 1)), rng.normal(size=99))
    steep = Control(np.full((99, 1), 10.0), np.ones((99, 1)), -np.arange(99.0))
    for control in unordered, steep:
        assert len(control.fused.stages.b) == 99
        assert_is_the_raw_flow(control, np.linspace(-2, 0, 9)[:, None])


def test_a_point_on_a_knot_belongs_to_the_cell_below():
    knots = np.arange(64.0)
    control = blocks.profile(knots, np.cumsum(1 + np.arange(64) % 2) - 1.0)
    assert_allclose(control.inverse_and_log_det([0.0, 2.0, 3.0])[1], [0, -np.log(2), 0], atol=1e-14)


def test_along_axis_moves_every_coordinate_by_a_function_of_one():
    rng = np.random.default_rng(0)
    knots, images = np.sort(rng.normal(size=50)), rng.normal(size=(50, 3))
    images[:, 1].sort()
    points = rng.normal(0, 2, (400, 3))
    shifts = images - np.outer(knots, [0, 1, 0])
    expected = points + np.column_stack([np.interp(points[:, 1], knots, s) for s in shifts.T])
    control = blocks.along_axis(knots, images, axis=1)
    assert len(control) == 51
    assert_allclose(control(points), expected, atol=1e-8)


def test_affine_spans_end_at_the_nearest_kinks():
    control = parallel_run(0, [0.6, 0.8], 1).then(random_control(0, 2))
    x, v = np.random.default_rng(1).normal(0, 0.5, (2, 200, 2))
    before, after = affine_spans(control.fused, x, v)

    def bend(low, high):
        ends = [control(x + t[:, None] * v) for t in (low, (low + high) / 2, high)]
        return abs(ends[0] - 2 * ends[1] + ends[2]).max(axis=1)

    bounded = np.isfinite(after - before)
    x, v, before, after = x[bounded], v[bounded], before[bounded], after[bounded]
    assert len(x) > 150
    assert bend(before, after).max() < 1e-10
    assert min(bend(before - 1e-3, after).min(), bend(before, after + 1e-3).min()) > 1e-9
