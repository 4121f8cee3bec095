from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pytest

import switchflow as sf
from examples.maps import comp, tri
from switchflow import plot
from switchflow.constructions.maurey import barron, bounds

SQUARE = [(0, 1)] * 2


@cache
def sampled():
    return sf.convergence(lambda x: x + 0.1 * np.sin(3 * x), (0, 1), "maurey", [4096, 64, 512])


def test_each_size_is_what_construct_builds_and_the_slope_is_the_predicted_one():
    study = sf.convergence(comp, SQUARE, "geometric", [2000, 8000, 32000])
    assert np.array_equal(
        study.results[1].control.b, sf.construct(comp, SQUARE, "geometric", 8000).control.b
    )
    assert study.predicted_slope == -0.5
    assert study.slope("tv") == pytest.approx(-0.5, abs=0.08)
    assert f"{study.pieces[-1]:,}" in str(study).splitlines()[4]


def test_all_sizes_share_one_fit(monkeypatch):
    fits, fit = [], barron.fit
    monkeypatch.setattr(barron, "fit", lambda *given: fits.append(given[2]) or fit(*given))
    sf.convergence(tri, (0, 1), "maurey", [100, 20_000])
    assert len(fits) == fits[0].slices


def test_equation_3_17_lies_above_the_measured_errors():
    study = sampled()
    full, noise = np.transpose([study.field.error_bounds(n) for n in study.pieces])
    assert (study.errors("lp") < noise).all()
    assert (noise < full).all()
    assert noise[1] / noise[2] == pytest.approx(8**0.5, rel=0.01)


def one_atom(b, width):
    ones = np.ones((1, 1))
    return barron.Measure(
        3 * ones, ones, b * ones[0], width * ones[0], np.zeros((1, 2)), ones[0], 2.0
    )


def test_definition_3_3_on_one_atom_and_on_a_fitted_field():
    assert bounds.barron_norm(one_atom(-0.5, 0.1)) == pytest.approx(3 * 1.5)
    assert bounds.barron_norm(one_atom(0, 0.1)) == pytest.approx(3 * 1.025)
    # The norm is at least the field's Lipschitz constant, whose integral bounds the log slope.
    field = sampled().field
    assert abs(field.stages[0].log_det).max() < field.barron_norm() < 20


@pytest.mark.parametrize("s", [0, 1, 1.5])
def test_definition_3_2_the_bound_exceeds_that_of_an_explicit_extension_by_little(s):
    b, width = -0.5, 0.1
    x, half = np.linspace(-16, 16, 2**16, endpoint=False), 1 + abs(b) + width
    z = x[:, None] + b + width * ((np.arange(205) + 0.5) / 205 - 0.5)
    tent = 3 * np.maximum(half - abs(z - half), 0).mean(axis=1)
    assert np.allclose(tent[abs(x) <= 1], 3 * z.clip(0).mean(axis=1)[abs(x) <= 1])
    waves = 2 * np.pi * np.fft.fftfreq(len(x), x[1] - x[0])
    moment = abs(np.fft.fft(tent, norm="forward")) @ (1 + abs(waves) ** s)
    assert moment < bounds.spectral_norm(one_atom(b, width), s) < 3 * moment
    assert bounds.spectral_norm(one_atom(b, width), 2) == np.inf


def test_the_plot_has_the_errors_the_predicted_slope_and_the_bound():
    plt.switch_backend("agg")
    study = sampled()
    figure = plot.convergence(study, bound=True)
    lines = {line.get_label(): line.get_xydata() for line in figure.axes[0].lines}
    assert np.array_equal(figure.axes[1].lines[0].get_ydata(), study.errors("tv"))
    assert np.polyfit(*np.log(lines["predicted slope -0.50"]).T, 1)[0] == pytest.approx(-0.5)
    assert (lines["bound (3.17)"][:, 1] > study.errors("lp")).all()
    assert (figure.axes[1].get_xscale(), figure.axes[1].get_yscale()) == ("log", "log")
    plt.close(figure)


@pytest.mark.parametrize(
    ("method", "pieces", "message"),
    [("auto", [10], "one method"), ("ridge", 100, "list of budgets"), ("ridge", [], "list")],
)
def test_bad_requests(method, pieces, message):
    with pytest.raises(ValueError, match=message):
        sf.convergence(tri, SQUARE, method, pieces)
