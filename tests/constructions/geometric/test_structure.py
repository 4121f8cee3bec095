"""Controls keep the block structure of their maps."""

import numpy as np
import pytest

import switchflow as sf
from examples.maps import bend, comp, henon, refl, tri
from switchflow.constructions.geometric import bricks
from switchflow.constructions.problem import Problem
from switchflow.kernels.pieces import flow
from tests.independent import independent_errors

CUBE = [(-1, 1)] * 3


def twist(x):
    z = x[:, 1] + 1j * x[:, 2]
    z = z * np.exp(2j * x[:, 0] * np.exp(-2 * abs(z) ** 2)) * (1 + 0.3 * x[:, 0])
    return np.column_stack([x[:, 0], z.real + x[:, 0] ** 2, z.imag])


def moved_axes(built):
    return np.flatnonzero(built.control.w.any(axis=0)).tolist()


@pytest.mark.parametrize(
    ("phi", "domain", "method"),
    [
        (twist, CUBE, "geometric"),
        (lambda x: twist(x) * [1, -1, 1], CUBE, "auto"),
        (twist, [[(-1, 0), *CUBE[1:]], [(0.3, 1), (-1, 0), (-1, 1)]], "geometric"),
    ],
    ids=["twist", "mirrored", "union"],
)
def test_no_piece_moves_a_context_and_the_rate_is_kept(phi, domain, method):
    coarse, fine = (sf.construct(phi, domain, method, pieces=n) for n in (2000, 16000))
    assert moved_axes(coarse) == moved_axes(fine) == [1, 2]
    assert 0.4 < fine.error.tv / coarse.error.tv < 0.6
    raw = independent_errors(phi, coarse.control, domain, points=6000)
    assert (coarse.error.lp, coarse.error.tv) == pytest.approx(raw, rel=0.1)


@pytest.mark.parametrize("method", ["ridge", "geometric"])
@pytest.mark.parametrize("bend", [0, 0.2])
def test_a_half_turn_leaves_its_context_alone(method, bend):
    def phi(x):
        return x @ [[1, 2, 3], [0, -1, 0], [0, 0, -1]] + np.outer(x[:, 0] ** 2, [0, bend, 0])

    assert moved_axes(sf.construct(phi, CUBE, method, pieces=100)) == [1, 2]


def test_a_lone_mirrored_axis_borrows_one_other():
    def phi(x):
        return x * [1, -1, 1] + np.outer(np.sin(x[:, 0]), [0, 1, 0])

    built = sf.construct(phi, CUBE, pieces=4000)
    assert moved_axes(built) == [0, 1]
    assert built.error.bound < 0.07


def test_a_triangular_map_costs_the_same_in_any_order_of_its_axes():
    order, box = np.array([2, 0, 1]), [(0, 1)] * 3
    plain = sf.construct(tri, box, "geometric", tol=0.1)
    mixed = sf.construct(lambda x: tri(x[:, order])[:, order.argsort()], box, "geometric", tol=0.1)
    assert len(mixed.control) == pytest.approx(len(plain.control), rel=0.15)


def test_blocks_cost_what_their_own_dimensions_do():
    def phi(x):
        return np.hstack([comp(x[:, :2]), bend(x[:, 2:4]) + x[:, :1] * [0, 1], refl(x[:, 4:])])

    built = sf.construct(phi, [(0, 1)] * 6, "geometric", pieces=50_000)
    assert built.error.tv < 0.11
    assert not built.control.a[built.control.w[:, 4:].any(axis=1), :4].any()


def test_closing_the_gaps_in_two_steps_keeps_the_pieces_close_to_the_look_up(monkeypatch):
    problem, drifts = Problem(henon, [(-1.5, 1.5), (-0.4, 0.4)]), []
    x = problem.domain.points(256)
    # Joints as thin as those of millions of pieces.
    monkeypatch.setattr(bricks, "_joint", lambda *_: 2e-5)
    for runs in 3, 4:
        monkeypatch.setattr(bricks, "_runs", lambda *_, runs=runs: runs)
        control = bricks.Bricklayer(problem, np.arange(2), absolute=False)(runs * 20_000)
        assert problem.measure(control).tv < 0.04
        drifts.append(np.median(abs(flow(control.program, x, False)[0] - control(x)).max(axis=1)))
    assert drifts[1] < drifts[0] / 4
