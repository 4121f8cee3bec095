import json

import numpy as np
import pandas as pd
import pytest

from tests.cli.running import error, run
from tests.cli.running import table as output


@pytest.fixture(autouse=True)
def _files(joint, fresh, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    joint.save("joint.npz")
    fresh[:200].assign(id=[f"{i:03}" for i in range(200)]).to_csv("rows.csv", index=False)


def test_fit_without_a_target_and_info():
    assert "joint model of" in run("fit rows.csv --columns sex:ward --effort 0.1 -o m.npz").stderr
    facts = json.loads(run("info m.npz --json").stdout)
    assert facts["kind"] == "joint"
    assert "does not apply where 'sex' is 'male'" in facts["columns"]["pregnancies"]
    assert "needs --target" in error("fit rows.csv --given age -o m.npz")


def test_sample_at_any_columns(joint):
    result = run("sample joint.npz --at height=170,ward=old -n 300 --seed 0 -o draws.csv")
    assert "do not apply" in result.stderr
    with pytest.warns(UserWarning, match="do not apply"):
        expected = joint.sample(300, {"height": 170, "ward": "old"}, seed=0)
    pd.testing.assert_frame_equal(
        pd.read_csv("draws.csv", parse_dates=["born"]), expected, check_dtype=False
    )
    assert ",nan" not in run("sample joint.npz -n 100 --gaps").stdout
    draws = output("sample joint.npz --given rows.csv --target weight -n 2 --keep id")
    assert (list(draws), len(draws)) == (["id", "row", "weight"], 400)


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_impute(joint, name):
    rows = pd.read_csv("rows.csv", dtype={"id": str}, parse_dates=["born"])
    rows.to_parquet("rows.parquet")
    assert "do not apply" in run(f"impute joint.npz {name} --seed 0 -o filled.parquet").stderr
    with pytest.warns(UserWarning, match="do not apply"):
        expected = joint.impute(rows, seed=0)
    pd.testing.assert_frame_equal(pd.read_parquet("filled.parquet"), expected, check_dtype=False)
    several = output(f"impute joint.npz {name} -n 3")
    assert several["imputation"].tolist() == [0, 1, 2] * 200


def test_predict_score_and_check(joint, fresh):
    predicted = output("predict joint.npz rows.csv --target height,ward")
    assert np.corrcoef(predicted["height_mean"], fresh["height"][:200])[0, 1] > 0.85
    assert "weight_low" in output("predict joint.npz --at sex=male")
    assert "--target" in error("predict joint.npz rows.csv")
    scores = output("score joint.npz rows.csv --given sex,age")["log_prob"]
    np.testing.assert_allclose(scores, joint.log_prob(fresh[:200], given=["sex", "age"]), atol=1e-4)
    report = json.loads(run("check joint.npz rows.csv --target weight --given rest --json").stdout)
    assert report["passed"]


@pytest.mark.parametrize(
    "picture",
    [
        "corner joint.npz --at age=40 --target height,pregnancies --data rows.csv",
        "bands joint.npz --against height --target weight --data rows.csv",
        "calibration joint.npz rows.csv --target height,share",
        "weights joint.npz --at age=40 --target height",
    ],
)
def test_pictures(picture, tmp_path):
    run(f"plot {picture} -o picture.svg")
    assert (tmp_path / "picture.svg").stat().st_size > 5_000
