"""Files written in each released format still open, and give what they gave when written."""

import json
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import switchflow as sf
from switchflow.flow.model_file import read_model, write_model
from tests import models
from tests.sampler.test_damage import write_raw

FILES = sorted((Path(__file__).parents[1] / "files").glob("v*/*.npz"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_released_file_gives_its_results(path):
    model = sf.load(path)
    expected = json.loads(path.with_name("expected.json").read_text())[path.stem]
    if isinstance(model, sf.Control):
        assert_allclose(model(expected["points"]), expected["moved"])
        return
    if "rows" in expected:
        rows = pd.DataFrame(expected["rows"])
        rows = rows.astype({"day": "datetime64[s]"}) if "day" in rows else rows
        # A joint model's network runs in float32.
        assert_allclose(model.log_prob(rows), expected["log_prob"], atol=1e-4)
        return
    draws = model.decode(model.control_at(expected["given"])(expected["noise"]))
    assert_allclose(draws, expected["draws"], atol=1e-12)
    assert_allclose(model.log_prob(expected["draws"], expected["given"]), expected["log_prob"])


@pytest.mark.parametrize(("version", "kind"), [(2, "box_sampler"), (3, "sampler")])
def test_only_an_old_file_takes_its_kind_from_its_record(version, kind, tmp_path):
    models.boxed().save(path := tmp_path / "model.npz")
    header, arrays = read_model(path)
    assert header["kind"] == "box_sampler"
    header |= {"kind": "sampler", "version": version}
    (write_model if version == 3 else write_raw)(path, header, arrays)
    assert sf.load(path).kind == kind
