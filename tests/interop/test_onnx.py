import json

import numpy as np
import onnx
import onnxruntime
import pytest

import switchflow as sf
from switchflow.interop.onnx import to_onnx
from switchflow.interop.onnx.graph import Graph
from tests import models
from tests.cli.running import error, run, table


def session(proto):
    onnx.checker.check_model(proto, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def draws(model, noise, given):
    return session(to_onnx(model)).run(["draws"], {"noise": noise, "given": given})[0]


def expected(model, noise, contexts):
    return np.array(
        [
            model.decode(model.control_at(y)(z[None]), y)[0]
            for z, y in zip(noise, contexts, strict=True)
        ]
    )


@pytest.mark.parametrize("kind", models.TARGETS)
def test_every_encoding_is_reproduced(kind):
    model, y = models.random_sampler(kind, "standard"), models.random_contexts(60)
    noise = np.random.default_rng(0).normal(size=(60, 2)) * np.geomspace(0.3, 5, 60)[:, None]
    want = expected(model, noise, map(models.labelled, y))
    assert len(np.unique(want[:, 0])) > 2
    np.testing.assert_allclose(draws(model, noise, y), want, rtol=1e-11, atol=1e-11)


def test_gaps_and_new_labels_are_reproduced():
    model, noise = models.incomplete_sampler(), np.full((6, 1), 0.3)
    y = np.array([[1, 0], [np.nan, 0], [1, np.nan], [1, -1], [np.inf, 0], [1, -2]])
    want = model.distribution.push(noise[:1], y[:4]).ravel()
    assert len(np.unique(want)) == 3
    np.testing.assert_allclose(draws(model, noise, y).ravel(), [*want, np.nan, np.nan], atol=1e-11)


@pytest.mark.parametrize("rows", [0, 1, 4095, 4096, 9001])
def test_a_fitted_model_takes_any_number_of_rows(rows):
    model, noise = models.fitted(), np.random.default_rng(0).normal(size=(rows, 2))
    got = draws(model, noise, np.full((rows, 1), 0.4))
    assert got.shape == (rows, 2)
    np.testing.assert_allclose(got, model.decode(model.control_at([0.4])(noise)), atol=1e-9)


def test_a_model_without_context_takes_an_empty_one():
    model = sf.fit(models.fan(3000)[0], effort=0.01)
    noise = np.random.default_rng(0).normal(size=(9, 2))
    want = model.decode(model.control_at()(noise))
    np.testing.assert_allclose(draws(model, noise, np.empty((9, 0))), want, atol=1e-9)


def test_a_model_from_a_density_answers_only_where_the_sampler_does():
    model, y = models.boxed(), np.linspace(-0.1, 1.1, 97)[:, None]
    noise, refused = np.random.default_rng(0).random((97, 1)), model.outside(y)
    got = draws(model, noise, y)
    assert refused[(y[:, 0] > 0.9) & (y[:, 0] < 1)].all()
    assert (np.isnan(got[:, 0]) == refused).all()
    want = expected(model, noise[~refused], y[~refused])
    np.testing.assert_allclose(got[~refused], want, rtol=0, atol=1e-6)


def test_bad_contexts_give_nan_in_their_own_rows():
    y = models.random_contexts(6)
    y[0, -1], y[1, -1], y[2, 2], y[3, 0], y[4, -2] = 3, 0.5, np.nan, np.inf, np.nan
    got = draws(models.random_sampler("levels"), np.zeros((6, 1)), y)
    assert np.isnan(got[:, 0]).tolist() == [True] * 4 + [False] * 2


@pytest.mark.parametrize("name", ["log1p", "expm1", "sinh", "asinh"])
def test_built_functions_keep_their_relative_precision(name):
    x = np.geomspace(1e-200, 500 if name in ("expm1", "sinh") else 1e200, 3000)
    x = np.r_[0, x, -x[x < 1] if name == "log1p" else -x]
    graph = Graph()
    built = graph.finish(getattr(graph, name)(graph.input(["n"], "x")), ["n"], "y")
    opsets = [onnx.helper.make_opsetid("", 17)]
    got = session(onnx.helper.make_model_gen_version(built, opset_imports=opsets)).run(
        None, {"x": x}
    )
    np.testing.assert_allclose(got[0], getattr(np, name)(x), rtol=1e-14)


def test_the_command_writes_standard_operators_and_the_codes(tmp_path):
    models.random_sampler("walls").save(tmp_path / "model.npz")
    run(f"export {tmp_path}/model.npz -o {tmp_path}/model.onnx")
    proto = onnx.load(tmp_path / "model.onnx")
    assert [opset.domain for opset in proto.opset_import] == [""]
    metadata = session(proto).get_modelmeta().custom_metadata_map
    assert json.loads(metadata["categories"]) == {"kind": ["a", "b", "ç"]}
    assert json.loads(metadata["given_names"])[-2:] == ["year", "kind"]
    assert json.loads(metadata["base"]) == "normal"


def test_a_control_is_exported_as_a_graph_and_as_a_table(tmp_path):
    control, x = models.random_sampler("log", "log").flow.pieces, models.fan(50)[0]
    moved = session(to_onnx(control)).run(["moved"], {"points": x})[0]
    np.testing.assert_allclose(moved, control(x), atol=1e-12)
    control.save(tmp_path / "control.npz")
    rows = table(f"export {tmp_path}/control.npz")
    again = sf.Control(rows[["w0", "w1"]], rows[["a0", "a1"]], rows["b"], rows["duration"])
    np.testing.assert_allclose(again(x), control(x), atol=1e-12)
    np.testing.assert_allclose(rows["start"], control.times[:-1])


def test_a_samplers_table_needs_a_context(tmp_path):
    models.fitted().save(path := tmp_path / "model.npz")
    rows = table(f"export {path} --at y0=0.4")
    np.testing.assert_allclose(rows["b"], models.fitted().control_at([0.4]).b, atol=1e-12)
    assert "needs 'y0'" in error(f"export {path}")
    assert "leave --at out" in error(f"export {path} --at y0=0 -o {tmp_path}/m.onnx")
    assert "also an input" in error(f"export {path} -o {path}")


def test_labels_are_drawn_as_their_codes():
    model, y = models.with_labels(), np.array([[-1.5], [0.3]])
    noise = np.random.default_rng(0).normal(size=(200, 3))
    got = draws(model, np.tile(noise, (2, 1)), y.repeat(200, axis=0))
    np.testing.assert_allclose(got, model.distribution.push(noise, y).reshape(-1, 3), atol=1e-9)
    categories = json.loads(
        session(to_onnx(model)).get_modelmeta().custom_metadata_map["categories"]
    )
    assert categories == {"colour": ["blue", "green", "red"], "grade": ["high", "low"]}
