import json

import numpy as np
import pytest

import switchflow as sf
from examples import densities
from tests.cli.running import error, run, table

BANANA = f"from-density {densities.__file__}:banana --domain -3:3,-2:6"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "nothing")


def test_the_command_writes_the_sampler_that_the_function_builds():
    report = json.loads(run(f"{BANANA} --tol 0.05 -o model.npz --json").stdout)
    model = sf.from_density(densities.banana, densities.BOXES["banana"], tol=0.05)
    assert (report["pieces"], report["tv"]) == (len(model.flow.pieces), model.record["tv"])
    draws = table("sample model.npz --at y0=1.5 -n 20 --seed 1")["x0"]
    assert np.allclose(draws, model.sample(20, [1.5], seed=1)[:, 0])
    assert "outside the model's domain" in error("sample model.npz --at y0=4 -n 20")
    assert "x0" in run("info model.npz").stdout


def test_a_bad_request_is_one_line():
    assert "given must leave a target" in error(f"{BANANA} --given 2 -o model.npz")


def test_construct_takes_a_knothe_rosenblatt_map():
    command = f"construct {densities.__file__}:to_bump --domain 0:1,0:1 --method ridge --pieces 60"
    assert json.loads(run(f"{command} --json").stdout)["tv"] < 0.08
