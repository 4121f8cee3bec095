"""Laws that hold for all inputs, on seeded examples."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from switchflow.data.rows import Rows
from switchflow.data.sources import TableSource
from switchflow.flow.conditional import ConditionalControl
from switchflow.flow.control import Control
from switchflow.flow.layers import Layer
from switchflow.sampler.encodings import bijections
from switchflow.sampler.encodings.bins import Bins, Levels, PointMass, ValueGrid, dequantise
from switchflow.sampler.streams import as_input
from switchflow.workers import ALONE

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)
generators = st.integers(0, 2**32).map(np.random.default_rng)
scales = st.floats(0.1, 10)


def conditional(rng, dim, context_dim, depth):
    layers, known = [], context_dim
    for units in rng.integers(1, 4, depth):
        shapes = (known, units), units, 2, (2, units)
        layers.append(Layer(*(rng.normal(size=shape) for shape in shapes)))
        known += units
    pieces = Control(0.5 * rng.normal(size=(3, dim)), rng.normal(size=(3, dim)), rng.normal(size=3))
    return ConditionalControl(pieces, rng.normal(size=(known, 3)), tuple(layers))


@seeded
@given(generators, st.integers(1, 4), st.integers(1, 3), st.integers(0, 2), st.integers(0, 2))
def test_composition_is_one_flow_after_the_other(rng, dim, context_dim, depth, other_depth):
    first, second = (conditional(rng, dim, context_dim, n) for n in (depth, other_depth))
    x, at = rng.normal(size=(9, dim)), (rng.normal(size=(9, context_dim)), np.arange(10), True)
    half, first_log_det = first.move(x, *at)
    end, second_log_det = second.move(half, *at)
    for both in (first.then(second), first.then(second).pruned()):
        assert_allclose(both.move(x, *at)[0], end, atol=1e-8)
        assert_allclose(both.move(x, *at)[1], first_log_det + second_log_det, atol=1e-8)
        assert_allclose(both.reversed.move(end, *at)[0], x, atol=1e-6)
    assert_allclose(first.then(first).move(x, *at)[0], first.move(half, *at)[0], atol=1e-8)


# Each takes a place and a scale, and is defined at least within (place, place + 4 scale).
BIJECTIONS = {
    "standard": lambda at, s: bijections.Standard(at, s),
    "asinh": lambda at, s: bijections.Asinh(at + s, s / 3),
    "log": lambda at, s: bijections.Log(at, 1, 1e-9),
    "log from above": lambda at, s: bijections.Log(at + 4 * s, -1, 1e-9),
    "inverse softplus": lambda at, s: bijections.InverseSoftplus(at, 1, s, 1e-9),
    "soft logit": lambda at, s: bijections.SoftLogit(at, at + 4 * s, s, 1e-9),
    "log tails": lambda at, s: bijections.LogTails(at + s, at + 2 * s, s),
    "reach": lambda at, s: bijections.Reach(at + s, at + 2 * s, s),
    "gap": lambda at, s: bijections.Gap(at + s, at + 3 * s, s / 10, 1),
}


@pytest.mark.parametrize("name", BIJECTIONS)
@seeded
@given(generators, st.floats(-100, 100), scales)
def test_a_bijection_inverts_and_knows_its_slope(name, rng, place, scale):
    bijection, x = BIJECTIONS[name](place, scale), place + scale * rng.uniform(0.01, 3.99, 20)
    assert_allclose(bijection.inverse(np, bijection.forward(np, x)), x, atol=1e-9)
    step = 1e-7 * scale
    slope = (bijection.forward(np, x + step) - bijection.forward(np, x - step)) / (2 * step)
    assert_allclose(np.log(slope) - bijection.log_slope(np, x), 0, atol=1e-3)


@seeded
@given(generators, scales, scales)
def test_dequantisation_keeps_each_value_and_weighs_it_by_its_slope(rng, step, width):
    grid = ValueGrid(0.0, step)
    x = grid.snap(np, step * rng.integers(6, size=30))
    floor, middle, cap = (PointMass(float(grid.snap(np, k * step)), width) for k in (0, 2, 5))
    levels = Levels(tuple(np.unique(x)))
    for bins in (Bins(grid), Bins(grid, (middle,), floor, cap), levels):
        fraction = rng.uniform(0.01, 0.99, 30)
        position, log_weight = dequantise(bins, x, fraction)
        assert_allclose(bins.inverse(np, position), x)
        slope = (dequantise(bins, x, fraction + 1e-7)[0] - position) / 1e-7
        assert_allclose(np.exp(log_weight) * bins.unit, slope, rtol=1e-3)


numbers = st.floats(-1e12, 1e12) | st.integers(-5, 5).map(float)
labels = st.sampled_from(["oak", "ash tree", "a,b", 'say "x"', "Ünï"])
rows = st.tuples(numbers, numbers | st.just(np.nan), labels, st.floats(0, 9))


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
@seeded
@given(table=st.lists(rows, max_size=30))
def test_a_file_equals_its_frame(name, tmp_path_factory, table):
    frame = pd.DataFrame([(0.25, 1.5, "oak", 1.0), *table], columns=["x", "y", "kind", "w"])
    path = tmp_path_factory.mktemp("table") / name
    frame.to_csv(path, index=False) if name == "t.csv" else frame.to_parquet(path)
    sources = (TableSource.open(x, ["y", "kind"], weights="w") for x in (frame, path))
    own, read = (Rows.joined([part.rows for part in s.parts(ALONE)]) for s in sources)
    assert_array_equal(read.weights, own.weights)
    for column, values in as_input(own.columns).items():
        assert_array_equal(as_input(read.columns)[column], values)
