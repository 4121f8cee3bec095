"""Samplers that the tests of adapters and pictures share."""

import warnings
from dataclasses import replace
from functools import cache

import numpy as np

import switchflow as sf
from switchflow.flow.conditional import ConditionalControl
from switchflow.flow.layers import Layer
from switchflow.sampler.encodings import bijections
from switchflow.sampler.encodings.bins import Bins, Heaps, Levels, PointMass, ValueGrid
from switchflow.sampler.encodings.columns import Category, Constant, Number, Target
from switchflow.sampler.encodings.folds import Mirror, Wrap
from switchflow.sampler.encodings.incomplete import Incomplete
from switchflow.sampler.encodings.limited import Limit, Limited
from switchflow.sampler.encodings.periodic import PeriodicTarget

SCALE = bijections.Standard(0.3, 1.7)
WARPS = {
    "standard": ((SCALE,), None, None),
    "asinh": ((bijections.Asinh(0.5, 0.2), SCALE), None, None),
    "log": ((bijections.Log(0.1, 1.0, 1e-9), SCALE), 0.1, None),
    "log from above": ((bijections.Log(7.0, -1.0, 1e-9), SCALE), None, 7.0),
    "wall": ((bijections.InverseSoftplus(0.1, 1.0, 0.3, 1e-9), SCALE), 0.1, None),
    "wall above": ((bijections.InverseSoftplus(7.0, -1.0, 0.3, 1e-9), SCALE), None, 7.0),
    "walls": ((bijections.SoftLogit(0.1, 6.3, 2.0, 1e-9), SCALE), 0.1, 6.3),
    "tails": ((SCALE, bijections.LogTails(-1.0, 0.5, 1.0)), None, None),
    "reach": ((bijections.Asinh(0.5, 0.2), SCALE, bijections.Reach(-1.0, 0.5, 0.7)), None, None),
    "gaps": (
        (bijections.Gap(-1.0, -9.0, 0.5, -1), bijections.Gap(2.0, 5.0, 0.5, 1), SCALE),
        None,
        None,
    ),
}
CELLS = {
    "grid": Target("x", (SCALE,), Bins(ValueGrid(1.0, 2.0, 10.0))),
    "counts": Target("x", (SCALE,), Bins(ValueGrid(0.0, 1.0), floor=PointMass(0.0, 1.0)), 0.0),
    "masses": Target(
        "x",
        (SCALE,),
        Bins(None, (PointMass(0.1, 0.8),), PointMass(-1.1, 1.0), PointMass(1.3, 1.0)),
        -1.1,
        1.3,
    ),
    "heaps": Target(
        "x",
        (SCALE,),
        Bins(None, (PointMass(0.3, 0.8),), heaps=Heaps(ValueGrid(0.0, 5.0, 10.0), 0.4)),
    ),
    "levels": Target("x", (SCALE,), Levels((0.1, 0.7, 5.0)), 0.1, 5.0),
}
UNIT, SLOPES = bijections.Standard(0.5, 0.3), np.linspace(-0.3, 0.4, len(WARPS) + 4).tolist()
TURNING = {"cosine": tuple(SLOPES), "sine": tuple(SLOPES[::-1])}
BELOW = (Limit("standard", -1),)
FOLDED = {
    "mirror": Target("x", (SCALE,), None, 0.3, None, Mirror(0.0, None, 0.1)),
    "mirror above": Target("x", (SCALE,), None, None, 2.0, Mirror(None, 1.0, 0.1), (False, True)),
    "mirrors": Target("x", (SCALE,), None, -4.8, 3.7, Mirror(-3.0, 2.0, 0.3)),
    "periodic": PeriodicTarget("x", (SCALE,), None, 0.0, 6.8, Wrap(-2.0, 2.0, 0.3), **TURNING),
    "after": Limited(
        "x", (SCALE,), fold=Mirror(-0.3 / 1.7, None, 0.1), limits=(Limit("standard", 1, True),)
    ),
    "share": Limited("x", (UNIT,), None, 0.0, None, Mirror(-5 / 3, 5 / 3, 0.3), limits=BELOW),
}
CELLS |= {
    "hours": PeriodicTarget(
        "x", (SCALE,), Bins(ValueGrid(0.0, 1.0)), 0.0, 17.0, Wrap(-5.0, 5.0, 0.3), **TURNING
    ),
    "capped": replace(
        FOLDED["share"], bins=Bins(), fold=Mirror(-5 / 3, None, 0.3), end_widths=(0.0, 0.4)
    ),
    "successes": Limited(
        "x", (UNIT,), Bins(ValueGrid(0.0, 1.0)), 0.0, limits=BELOW, end_widths=(0.2, 0.2)
    ),
}
TARGETS = {name: Target("x", w, None, low, high) for name, (w, low, high) in WARPS.items()}
TARGETS |= FOLDED | CELLS
GIVENS = [
    *(Number(name, w, 0.2, 6.0) for name, (w, _, _) in WARPS.items()),
    Constant("year", 2009.0, 2009.0),
    Category("kind", ("a", "b", "ç")),
]


def random_sampler(*kinds):
    """Random weights, with these kinds of target and a context column of every kind."""
    rng, dim, width = np.random.default_rng(0), len(kinds), len(WARPS) + 3
    layers = (
        Layer.relu(rng.normal(0, 0.2, (width, 5)), rng.normal(size=5)),
        Layer(
            rng.normal(0, 0.2, (width + 5, 5)),
            rng.normal(size=5),
            knots=np.array([-1.0, 0.0, 0.5]),
            gains=np.triu(np.linspace(-0.4, 0.6, 15).reshape(3, 5)),
        ),
    )
    w, a = rng.normal(0, 0.3, (12, dim)), rng.normal(size=(12, dim))
    pieces = sf.Control(w, a, rng.normal(size=12), rng.uniform(0.2, 1, 12))
    flow = ConditionalControl(pieces, rng.normal(0, 0.1, (width + 10, 12)), layers)
    targets = [replace(TARGETS[kind], name=f"x{j}") for j, kind in enumerate(kinds)]
    return sf.Sampler(flow, targets, GIVENS)


def incomplete_sampler():
    """A number with gaps and a category that takes new labels, under random weights."""
    rng, number = np.random.default_rng(0), Incomplete(GIVENS[2], 40, 0.1, marks_gaps=True)
    givens = [number, Incomplete(GIVENS[-1], 40, 0.1, counts=(1, 5, 9))]
    pieces = sf.Control(*rng.normal(0, 0.7, (2, 12, 1)), rng.normal(size=12))
    flow = ConditionalControl(pieces, rng.normal(size=(sum(c.width for c in givens), 12)))
    return sf.Sampler(flow, [TARGETS["standard"]], givens)


def random_contexts(n):
    """Contexts for `random_sampler`, with the category as its code."""
    rng = np.random.default_rng(1)
    numbers = rng.uniform(0.2, 6, (n, len(WARPS)))
    return np.column_stack([numbers, np.full(n, 2009.0), rng.integers(3, size=n)])


def labelled(y):
    """The same contexts as the sampler's own methods take them."""
    columns = {column.name: values for column, values in zip(GIVENS, y.T, strict=True)}
    return columns | {"kind": np.array(GIVENS[-1].labels)[y[..., -1].astype(int)].tolist()}


def fan(n, seed=0):
    """Two targets whose spread grows with the context."""
    rng = np.random.default_rng(seed)
    y = rng.uniform(-1, 1, (n, 1))
    return np.exp(y) * rng.normal(size=(n, 2)) + y * [1, -1], y


@cache
def fitted():
    return sf.fit(*fan(4000), effort=0.15)


@cache
def boxed():
    """From a density that vanishes where the context exceeds 0.8."""
    with warnings.catch_warnings(action="ignore"):
        return sf.from_density(
            lambda p: (p[:, 0] < 0.8) * (1 + 0.8 * np.sin(2 * p[:, 0] + p[:, 1])),
            [(0, 1), (-1, 2)],
            tol=0.05,
        )


def labelled_rows(n, seed=0):
    """The colour follows the size, the grade the colour, and the mass all three."""
    rng = np.random.default_rng(seed)
    size = rng.uniform(-2, 2, n)
    colour = (np.outer(size, [-1, 0, 1]) + rng.gumbel(size=(n, 3))).argmax(axis=1)
    is_high = rng.random(n) < np.array([0.1, 0.5, 0.9])[colour]
    return {
        "colour": np.array(["blue", "green", "red"])[colour],
        "mass": rng.normal(size + 5 * colour - 3 * is_high),
        "grade": np.where(is_high, "high", "low"),
        "size": size,
    }


@cache
def with_labels():
    return sf.fit(labelled_rows(5000), given=["size"], effort=0.05)
