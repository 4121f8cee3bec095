import json
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import switchflow as sf
from switchflow.flow import model_file
from tests.reference import random_control, reference_flow

pytestmark = pytest.mark.filterwarnings("ignore:.*training range")


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    kind, size = rng.choice(["low", "high"], 2_000), rng.uniform(-1, 1, 2_000)
    first = rng.normal(size, 0.5) + 2 * (kind == "high")
    second = size * first**2 / 3 + 0.3 * rng.normal(size=2_000)
    return pd.DataFrame({"kind": kind, "size": size, "first": first, "second": second})


@pytest.fixture(scope="module")
def model(table):
    return sf.fit(table, given=["kind", "size"], effort=0.3)


AT = {"kind": "high", "size": 0.5}


def test_density_integrates_to_one(model):
    axis = np.linspace(-6, 10, 801)
    points = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    assert np.exp(model.log_prob(points, AT)).sum() * 0.02**2 == pytest.approx(1, abs=0.005)


def test_joint_control_is_block_triangular_and_gives_the_draws_of_control_at(model):
    noise, context = np.random.default_rng(0).normal(size=(100, 2)), model.encode_given(AT)
    state = np.zeros((100, model.control.dim))
    state[:, : len(context)], state[:, -2:] = context, noise
    assert len(model.flow.layers) > 0
    for end in (model.control(state), reference_flow(model.control, state)[0]):
        assert_array_equal(end[:, : len(context)], state[:, : len(context)])
        assert_allclose(end[:, -2:], model.control_at(AT)(noise), atol=1e-9)


def test_draws_follow_the_table(model, table):
    draws = model.sample(20, table[:500], seed=0)
    assert list(draws) == ["row", "first", "second"]
    assert_array_equal(draws["row"], np.arange(500).repeat(20))
    kinds = table["kind"].to_numpy()[draws["row"]]
    expected = table[:500].groupby("kind")[["first", "second"]].mean()
    assert_allclose(draws.groupby(kinds)[["first", "second"]].mean(), expected, atol=0.1)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_is_answered_in_its_own_library(model, make):
    contexts = make({"size": [0.1, 0.2], "kind": ["low", "high"]})
    draws = model.sample(3, contexts, seed=0)
    assert type(draws) is type(contexts)
    expected = model.sample(3, [["low", 0.1], ["high", 0.2]], seed=0)
    assert_array_equal(np.asarray(draws["second"]), expected[..., 1].ravel())


def test_one_row_in_any_form(model, table):
    expected = model.sample(4, AT, seed=0)
    assert list(expected) == ["first", "second"]
    for row in (["high", 0.5], pd.Series(AT), {"size": 0.5, "kind": " HIGH", "other": 1}):
        assert_array_equal(model.sample(4, row, seed=0), expected)
    assert model.sample(0, AT).shape == (0, 2)
    assert model.log_prob(table[:0]).shape == (0,)


@pytest.mark.parametrize(("contexts", "n"), [(1, 30_000), (700, 30), (20_000, 1)])
def test_draws_do_not_depend_on_batches_threads_or_a_reload(
    model, table, contexts, n, monkeypatch, tmp_path
):
    given = table.sample(contexts, replace=True, random_state=0)
    expected = model.sample(n, given, seed=3)
    assert expected["first"].nunique() == len(expected)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    model.save(tmp_path / "model")
    assert sf.load(tmp_path / "model").sample(n, given, seed=3).equals(expected)
    assert pickle.loads(pickle.dumps(model)).sample(n, given, seed=3).equals(expected)
    batches = model.sample_batches(n, given, seed=3, size=4_999)
    assert_array_equal(np.concatenate([batch["second"] for batch in batches]), expected["second"])
    last = next(model.sample_batches(n, given[-1:], seed=3, first_row=contexts - 1))
    assert_array_equal(last["second"], expected["second"][-n:])


def test_unseeded_draws_are_fresh(model):
    assert not model.sample(3, AT).equals(model.sample(3, AT))


def test_quantiles_and_cdf_of_several_targets(model, table):
    draws, levels = model.sample(100_000, ["high", 0.5], seed=0), [0.05, 0.5, 0.95]
    points = model.quantile(levels, ["high", 0.5])
    assert_allclose(points, np.quantile(draws, levels, axis=0), atol=0.03)
    assert_allclose(model.cdf(points, AT).T, [levels, levels], atol=1e-3)
    assert_array_equal(model.cdf(points, [["high", 0.5]] * 3), model.cdf(points, AT))
    assert list(model.quantile(0.5, table[:3])) == ["row", "quantile", "first", "second"]
    with pytest.raises(ValueError, match="within 0 to 1"):
        model.quantile(50, AT)


def test_drawing_loads_neither_torch_nor_matplotlib(model, tmp_path):
    model.save(tmp_path / "model.npz")
    script = (
        "import sys, switchflow as sf; m = sf.load(sys.argv[1]); "
        "m.log_prob(m.sample(5, ['low', 0]), ['low', 0]); sf.construct; sf.from_density; "
        "print({'torch', 'matplotlib'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, tmp_path / "model.npz"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "set()\n"


def test_a_control_survives_its_file(tmp_path):
    control = random_control(0, 3)
    control.save(tmp_path / "control.npz")
    for name, array in sf.load(tmp_path / "control.npz").to_arrays().items():
        assert_array_equal(array, getattr(control, name))


class _Trap:
    def __reduce__(self):
        return pytest.fail, ("the pickle was executed",)


def test_old_or_broken_files_are_refused(model, tmp_path, monkeypatch):
    path = tmp_path / "model.npz"
    model.save(path)
    whole, arrays = path.read_bytes(), dict(np.load(path))
    header = json.loads(arrays["header"].tobytes())

    def refused(message):
        with pytest.raises(ValueError, match=message):
            sf.load(path)

    for content in (whole[: len(whole) // 2], b"", pickle.dumps(_Trap())):
        path.write_bytes(content)
        refused("not a switchflow model file")
    path.write_bytes(whole[:5_000] + bytes(100) + whole[5_100:])
    refused("damaged")
    later = np.frombuffer(json.dumps(header | {"version": 99}).encode(), np.uint8)
    np.savez(path, **arrays | {"header": later})
    refused("version 99.*upgrade")
    np.savez(path, **arrays | {"w": np.array([_Trap()])})
    refused("damaged")
    np.savez(path, **arrays | {"coupling": arrays["coupling"][:-1]})
    refused("damaged")
    path.write_bytes(whole)
    size = sum(member.file_size for member in zipfile.ZipFile(path).infolist())
    monkeypatch.setattr(model_file, "MAX_UNPACKED_BYTES", size - 1)
    refused("limit")


def test_an_interrupted_save_leaves_the_earlier_file(model, tmp_path, monkeypatch):
    path = tmp_path / "model.npz"
    model.save(path)
    earlier = path.read_bytes()

    def interrupted(stream, *_, **__):
        stream.write(b"half an array")
        raise KeyboardInterrupt

    monkeypatch.setattr(np.lib.format, "write_array", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.save(path)
    assert path.read_bytes() == earlier
    assert list(tmp_path.iterdir()) == [path]
