"""The conditional kernels, beside the plain flow of the control at each context."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from switchflow import blocks
from switchflow.flow.conditional import ConditionalControl
from switchflow.flow.control import concatenate
from switchflow.flow.layers import Layer
from tests.reference import random_control, reference_flow


def flow_with_tails(rng, dim):
    """Random pieces, then runs of parallel ones that few points reach, one of them steered."""
    gains = rng.normal(size=(3, 5)) * [1, 0, 1, 1, 1]
    layer = Layer(rng.normal(size=(2, 5)), rng.normal(size=5), np.array([-1.0, 0, 1]), gains)
    tails = [
        blocks.stretch(1.1, side * knot, above=side > 0, axis=dim - 1, dim=dim)
        for side in (1, -1)
        for knot in rng.permutation(np.linspace(3, 5, 7))
    ]
    pieces = concatenate([random_control(0, dim, pieces=7), *tails])
    coupling = rng.normal(0, 0.1, (7, 6)).repeat([3, 1, 2, 1, 7, 7], axis=1)
    coupling[:, -7:], coupling[:-1, 3], coupling[:, 6] = 0, 0, -coupling[:, 0]
    return ConditionalControl(pieces, coupling, (layer,))


@pytest.mark.parametrize("outputs", [1, 4])
@pytest.mark.parametrize("has_layers", [True, False])
def test_features_with_slopes_are_the_features_times_them(outputs, has_layers):
    rng = np.random.default_rng(0)
    flow, contexts = flow_with_tails(rng, 2), rng.normal(size=(70, 2))
    flow = flow if has_layers else ConditionalControl.ignoring_context(flow.pieces, 2)
    slopes = rng.normal(size=(len(flow.coupling), outputs))
    assert_allclose(flow.features(contexts, slopes), flow.features(contexts) @ slopes, atol=1e-13)


@pytest.mark.parametrize("dim", [1, 2, 5])
def test_a_point_moves_as_at_its_context_whatever_its_neighbours(dim):
    rng = np.random.default_rng(0)
    flow, contexts = flow_with_tails(rng, dim), rng.normal(size=(70, 2))
    # A point for each context, many for a few, and some in any order.
    owners = np.r_[:70, np.repeat([3, 69, 8], [200, 37, 5]), rng.integers(70, size=100)]
    points, given = rng.normal(0, 1.5, (len(owners), dim)), flow.given(contexts)
    moved, log_det = given.move(points, owners, with_log_det=True)
    layer = flow.layers[0]
    levels = (contexts @ layer.weight + layer.bias)[:, None] - layer.knots[:, None]
    assert_allclose(
        flow.features(contexts)[:, 2:], (levels.clip(0) * layer.gains).sum(1), atol=1e-13
    )
    for i, context in enumerate(contexts):
        expected = reference_flow(flow.at(context), points[owners == i])
        assert_allclose(moved[owners == i], expected[0], atol=1e-12)
        assert_allclose(log_det[owners == i], expected[1], atol=1e-12)
    assert_array_equal(given.move(points, owners)[0], moved)
    order = rng.permutation(len(owners))
    alone = flow.move(points[order], contexts[owners[order]], np.arange(len(order) + 1), True)
    assert_array_equal(np.column_stack(alone), np.column_stack([moved, log_det])[order])


def test_an_owner_without_a_context_is_refused():
    given = flow_with_tails(np.random.default_rng(0), 2).given(np.zeros((3, 2)))
    for owner in (-1, 3):
        with pytest.raises(ValueError, match="number the 3 contexts"):
            given.move(np.zeros((1, 2)), np.array([owner]))
