import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import switchflow as sf
from switchflow.interop.sklearn import FlowImputer
from switchflow.tables.table import DataWarning

pytestmark = pytest.mark.filterwarnings("ignore:.*do not apply")


@pytest.fixture
def holed(fresh):
    rows = fresh[:300].mask(np.random.default_rng(0).random((300, fresh.shape[1])) < 0.2)
    kinds = {"age": "Int16", "height": "float32", "ward": pd.CategoricalDtype(["old", "b", "a"])}
    return rows.astype(kinds).assign(note="kept")[["note", *fresh.columns[::-1]]]


def test_only_the_gaps_change(joint, holed):
    rows = holed.set_axis([f"p{i % 100}" for i in range(len(holed))])
    before = rows.copy()
    with pytest.warns(DataWarning, match="cells do not apply") as caught:
        filled = joint.impute(rows, seed=0)
    pd.testing.assert_frame_equal(rows, before)
    pd.testing.assert_frame_equal(filled.mask(rows.isna().to_numpy()), rows)
    assert filled.drop(columns="pregnancies").notna().all(axis=None)
    assert (filled["pregnancies"].isna() == (filled["sex"] == "male")).all()
    assert str(caught[0].message).startswith(f"{filled['pregnancies'].isna().sum()} cells")


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_other_frames_keep_their_types(joint, holed, convert):
    filled = joint.impute(rows := convert(holed), seed=0)
    assert filled.schema == rows.schema
    expected = convert(joint.impute(holed, seed=0)).to_pandas().astype({"ward": str})
    pd.testing.assert_frame_equal(filled.to_pandas().astype({"ward": str}), expected)


def test_several_imputations_hold_the_truth_as_often_as_they_should(joint, fresh):
    copies = joint.impute(fresh.assign(height=np.nan), n=19, seed=0)
    heights = np.array([copy["height"] for copy in copies])
    held = (heights.min(axis=0) < fresh["height"]) & (fresh["height"] < heights.max(axis=0))
    assert held.mean() == pytest.approx(0.9, abs=0.035)
    assert np.std(heights.mean(axis=0) - fresh["height"]) < 4


def test_dictionaries_empty_columns_and_new_labels(joint):
    filled = joint.impute({"age": [68, 69], "ward": [None, "a"]}, seed=0)
    assert filled == {"age": [68, 69], "ward": ["old", "a"]}
    assert joint.impute(pd.DataFrame({"age": [69], "ward": np.nan}), seed=0)["ward"][0] == "old"
    with pytest.warns(DataWarning, match="never saw were kept.*1 in 'ward'"):
        filled = joint.impute(pd.DataFrame({"ward": ["new"], "age": np.nan}), seed=0)
    assert filled["ward"][0] == "new"
    assert 20 <= filled["age"][0] < 70


def test_the_scikit_learn_imputer():
    rng = np.random.default_rng(0)
    full = rng.normal(size=(400, 1)) + 0.1 * rng.normal(size=(400, 3))
    X = np.where(rng.random(full.shape) < 0.1, np.nan, full)
    pipeline = make_pipeline(FlowImputer(effort=0.1), LinearRegression()).fit(X, full[:, 0])
    assert pipeline.score(X, full[:, 0]) > 0.98
    np.testing.assert_array_equal(pipeline[0].transform(X)[~np.isnan(X)], X[~np.isnan(X)])


def test_every_type_of_pandas_is_kept():
    rng = np.random.default_rng(0)
    seconds = rng.integers(0, 10**7, 100)
    stamps = pd.Series(pd.to_datetime(1.6e9 + seconds, unit="s", utc=True))
    full = pd.DataFrame(
        {
            "flag": pd.array(seconds % 3 == 0, "boolean"),
            "object": pd.Series(seconds % 2 == 0, dtype=object),
            "code": pd.Categorical(rng.choice([1, 2, 30], 100)),
            "day": stamps.dt.date,
            "stamp": stamps.dt.tz_convert("Europe/Paris"),
            "span": pd.to_timedelta(rng.integers(0, 5000, 100), "s"),
            7: rng.normal(size=100),
        }
    )
    rows = full.mask(rng.random(full.shape) < 0.15)
    filled = sf.fit_joint(rows, effort=0.01).impute(rows, seed=0)
    assert filled.dtypes.equals(rows.dtypes)
    assert all({*map(type, filled[name])} == {*map(type, full[name])} for name in full)
