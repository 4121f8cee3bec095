import numpy as np
import pytest

import switchflow as sf
from examples import lp_versus_tv
from examples.maps import comp, ripple

SQUARE = [(0, 1)] * 2


def identity(x):
    return x


def spike(height, start, width):
    """Lifts a strip of twice this width by a tent, and fixes all else."""
    up, down = (
        sf.blocks.shear(sign * height, start + shift, width, axis=1, gate=0, dim=2)
        for sign, shift in ((1, 0), (-1, width))
    )
    return up.then(down)


@pytest.mark.parametrize("p", [1, 2, 3.5, 200])
def test_lp_of_a_stretch(p):
    error = sf.measure(identity, sf.blocks.stretch(2, 0), (0, 3), p=p)
    assert error.lp == pytest.approx(3 / (p + 1) ** (1 / p), rel=1e-3)
    assert error.tv == pytest.approx(1)


@pytest.mark.parametrize(("shift", "tv"), [(0, 0), (0.1, 0.2), (5, 2)])
def test_tv_counts_mass_thrown_outside(shift, tv):
    error = sf.measure(identity, sf.blocks.translation([shift, 0]), SQUARE)
    assert (error.lp, error.tv) == pytest.approx((shift, tv), abs=1e-3)


def test_a_union_and_a_density():
    ell = [[(0, 2), (0, 1)], [(0, 1), (0, 2)]]
    assert sf.measure(identity, sf.blocks.translation([0.5, 0]), ell).tv == pytest.approx(
        2 / 3, abs=5e-3
    )
    shift = sf.blocks.translation([0.5])
    tent = sf.measure(identity, shift, (-1, 1), lambda x: 1 - abs(x[:, 0]))
    assert tent.tv == pytest.approx(0.875, abs=1e-3)


@pytest.mark.parametrize("start", [0, 0.3])
@pytest.mark.parametrize("width", [1e-2, 1e-6, 1e-9])
def test_thin_strips_are_counted(start, width):
    error = sf.measure(identity, spike(100, start, width), SQUARE)
    assert error.lp == pytest.approx(100 * np.sqrt(2 * width / 3), rel=0.15)


def test_thin_strips_are_found_inside_a_longer_flow():
    turn = sf.blocks.affine([[0.8, -0.6], [0.6, 0.8]])
    control = turn.then(spike(1e3, 0.1, 1e-8)).then(turn.reversed)
    # The strip crosses the square along a chord of length 1.25.
    expected = 1e3 * np.sqrt(1.25 * 2e-8 / 3)
    assert sf.measure(identity, control, SQUARE).lp == pytest.approx(expected, rel=0.1)


def test_sampling_errors_match_the_spread_between_seeds():
    control = sf.blocks.profile([0, 0.3, 1], [0, 0.4, 1], dim=2)
    errors = [sf.measure(comp, control, SQUARE, ripple, seed=s, points=1024) for s in range(60)]
    for name in "lp", "tv":
        spread = np.std([getattr(error, name) for error in errors])
        claimed = np.mean([getattr(error, f"{name}_stderr") for error in errors])
        assert 0.7 < 1.2 * spread / claimed < 1.4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"p": 0.5}, "p must"), ({"p": np.inf}, "p must"), ({"domain": (0, 1)}, "dimension 2")],
)
def test_bad_requests_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        sf.measure(identity, sf.Control.identity(2), **{"domain": SQUARE} | arguments)


def test_close_maps_can_have_distant_pushforwards():
    for example, tv in (lp_versus_tv.rounding, 2), (lp_versus_tv.wiggle, 0.4):
        coarse, fine = example(10), example(1000)
        assert fine[0] == pytest.approx(coarse[0] / 100, rel=0.02)
        assert (coarse[1], fine[1]) == pytest.approx((tv, tv), abs=0.01)


def test_distant_maps_can_have_one_pushforward():
    lp, tv = lp_versus_tv.two_transports()
    assert lp > 0.6
    assert tv < 1e-6
