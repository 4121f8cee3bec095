import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import switchflow as sf
from switchflow import plot
from switchflow.plot.motion import _frames
from tests import models
from tests.cli.running import error, run

SQUARE = [(0, 1), (0, 1)]
SHEAR = sf.Control([[0.0, 0.5]], [[1.0, 0.0]], [0.0])


@pytest.fixture(autouse=True)
def closed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


def test_a_corner_shows_the_draws_the_data_and_a_far_truth():
    data = models.fan(40)[0]
    figure = plot.corner(models.fitted(), [0.5], truth=[20, 0], data=data, n=20_000)
    first, _, pair, _ = figure.axes
    density, edges, _ = first.patches[0].get_data()
    assert (density * np.diff(edges)) @ (edges[1:] + edges[:-1]) / 2 == pytest.approx(0.5, abs=0.2)
    assert (pair.get_xlabel(), pair.get_ylabel()) == ("x0", "x1")
    assert pair.get_xlim()[1] > 20
    assert len(pair.collections[-1].get_offsets()) == 40
    assert figure.get_suptitle() == "Draws at y0 = 0.5"


def test_a_corner_shows_only_the_data_with_its_labels_and_the_truth_that_is_known():
    model, y = models.random_sampler("walls", "grid"), models.random_contexts(90)
    at, names = models.labelled(y[:1]), model.target_names
    data = models.labelled(y) | dict(zip(names, model.sample(90, at, seed=0)[0].T, strict=True))
    truth = {names[0]: 1.5, names[1]: None}
    pair = plot.corner(model, at, data=data, truth=truth, n=500).axes[2]
    assert len(pair.collections[-1].get_offsets()) == (y[:, -1] == y[0, -1]).sum() < 90


def test_the_regions_of_a_corner_stay_on_a_coarse_grid():
    rng = np.random.default_rng(0)
    model = sf.fit({"x": rng.normal(size=2000), "flag": rng.random(2000) < 0.5}, effort=0.001)
    widest = plot.corner(model, n=20_000).axes[2].collections[0].get_paths()[0].vertices[:, 1]
    assert (widest.min(), widest.max()) == pytest.approx((-0.5, 1.5), abs=0.15)


def test_the_bins_of_a_grid_each_hold_equally_many_of_its_values():
    at = models.labelled(models.random_contexts(1))
    figure = plot.corner(models.random_sampler("grid", "levels"), at, n=2000)
    steps = (figure.axes[0].patches[0].get_data().edges - 0.1) / 0.2 + 0.5
    np.testing.assert_allclose(steps, steps.round(), atol=1e-9)


def test_bands_are_the_models_quantiles_at_the_values_held():
    model, y = models.random_sampler("walls"), models.random_contexts(90)
    x = np.linspace(1, 2, 90)
    figure = plot.bands(model, "log", at={"kind": "b"}, data=x, given=models.labelled(y))
    ax, shown = figure.axes[0], y[y[:, -1] == 1]
    assert len(ax.collections[-1].get_offsets()) == len(shown)
    places, medians = ax.lines[0].get_data()
    at = models.labelled(np.median(shown, axis=0)) | {"log": places[7]}
    assert medians[7] == pytest.approx(model.quantile(0.5, at).item())
    by_kind = plot.bands(model, "kind", data=x, given=models.labelled(y)).axes[0]
    at = models.labelled(np.median(shown, axis=0))
    assert by_kind.lines[0].get_ydata()[3] == pytest.approx(model.quantile(0.5, at).item())
    assert [label.get_text() for label in by_kind.get_xticklabels()] == ["a", "b", "ç"]


def test_bands_leave_out_what_a_model_refuses():
    places, medians = plot.bands(models.boxed()).axes[0].lines[0].get_data()
    assert (np.isnan(medians) == models.boxed().outside(places)).all()


def test_calibration_draws_the_reported_coverage():
    result = sf.check(models.fitted(), *models.fan(300, seed=1))
    below = plot.calibration(result).axes[3:]
    for ax, coverage in zip(below, [*result.coverage, result.joint_coverage], strict=True):
        levels, shares = ax.lines[0].get_data()
        np.testing.assert_allclose(np.interp(result.levels[:3], levels, shares), coverage[:3])


def test_a_grid_is_drawn_under_both_maps():
    target, moved = plot.grid(SHEAR, SQUARE, lambda x: 2 * x, lines=3).axes
    for ours, theirs in zip(moved.lines, target.lines, strict=True):
        points = theirs.get_xydata() / 2
        kept = ~np.isnan(points[:, 0])
        assert kept.mean() > 0.99
        np.testing.assert_allclose(ours.get_xydata()[kept], SHEAR(points[kept]))


@pytest.mark.parametrize("dim", [1, 3, 6])
def test_controls_of_any_dimension_are_drawn(dim):
    control = sf.blocks.translation(np.arange(1.0, dim + 1))
    b = plot.weights(control).axes[2]
    np.testing.assert_array_equal(b.lines[0].get_ydata()[:-1], control.b)
    assert plot.grid(control, [(0, 1)] * dim, lines=2).axes[0].lines


def test_frames_follow_the_flow_within_a_piece():
    points, times = np.random.default_rng(0).random((20_000, 2)), np.array([0, 0.3, 1])
    for t, (density, [edges]) in zip(times, _frames(SHEAR, points, times, [1]), strict=True):
        mean = (density * np.diff(edges)) @ (edges[1:] + edges[:-1]) / 2
        assert mean == pytest.approx(0.5 + t / 4, abs=0.01)


def test_names_stay_text(tmp_path):
    x, y = models.fan(3000)
    model = sf.fit({r"$\cost_$": x[:, 0]}, {"$a^^$": y[:, 0]}, effort=0.001)
    for figure in (plot.corner(model, [0.0], n=100), plot.bands(model)):
        plot.save(figure, "picture.svg")
        assert r"$\cost_$" in (tmp_path / "picture.svg").read_text()


@pytest.fixture
def files(tmp_path):
    models.fitted().save("model.npz")
    SHEAR.save("control.npz")
    pd.DataFrame(np.hstack(models.fan(99, 1)), columns=["x0", "x1", "y0"]).to_csv(
        "rows.csv", index=False
    )
    (tmp_path / "maps.py").write_text("def double(x):\n    return 2 * x\n")


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    "command",
    [
        "corner model.npz --at y0=0.5 --truth x0=1 --data rows.csv -o out.png",
        "bands model.npz --data rows.csv --against Y0 --target last -o out.png",
        "calibration model.npz rows.csv -o out.png",
        "grid control.npz --domain 0:1,0:1 --map maps.py:double -o out.png",
        "weights model.npz --at y0=0 -o out.png",
        "animate model.npz --at y0=0 --frames 3 -o out.gif",
        "animate control.npz --domain 0:1,0:1 --frames 3 -o out.gif",
    ],
)
def test_each_command_writes_its_picture(command):
    run(f"plot {command}")
    with Image.open(command.split()[-1]) as image:
        assert image.n_frames == (3 if "animate" in command else 1)
        assert np.array(image.convert("L")).std() > 10


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("corner model.npz -o out.png", "needs 'y0'"),
        ("corner model.npz --at y0=0 -o out.txt", "must end in"),
        ("corner model.npz --at y0=0 -t x2 -o out.png", "no column 'x2'"),
        ("corner control.npz -o out.png", "needs a sampler"),
        ("bands model.npz --at y0=0 -o out.png", "cannot be held"),
        ("grid control.npz --domain 0:1 -o out.png", "the domain has 1"),
        ("grid control.npz --domain 0:1,0:1 --plane 0,2 -o out.png", "two different axes"),
        ("animate control.npz -o out.gif", "needs the domain"),
    ],
)
def test_a_wrong_command_says_why_and_writes_nothing(command, message, tmp_path):
    assert message in error(f"plot {command}")
    assert not list(tmp_path.glob("*out*"))


def test_labels_are_bars_in_a_corner_and_stacked_in_bands():
    model, rows = models.with_labels(), models.labelled_rows(200)
    shares = model.summary([1.0]).iloc[0]
    ticks = plot.corner(model, [1.0], data=rows, n=20_000).axes[6].get_xticklabels()
    names, percents = zip(*(tick.get_text().rstrip("%").split(", ") for tick in ticks), strict=True)
    np.testing.assert_allclose(
        np.array(percents, float) / 100, [shares[f"colour={n}"] for n in names], atol=0.015
    )
    ax = plot.bands(model, data=rows, targets="colour").axes[0]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["red", "green", "blue"]
    size, top = ax.collections[0].get_paths()[0].vertices.T
    assert top.max() == pytest.approx(model.summary([size.min()])["colour=blue"][0])
