"""Dates, times and durations as the context and as targets."""

from datetime import date, time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import switchflow as sf
from switchflow import plot
from switchflow.interop.sklearn import FlowRegressor
from switchflow.tables.table import DataWarning, Times
from switchflow.tables.timescale import TimeScale
from tests.cli.running import error, run, table
from tests.interop.test_onnx import draws

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:.*training range")
ZONE, HOUR = "Europe/Paris", pd.Timedelta(hours=1)


def load(when):
    """Higher in the local afternoon, on weekdays and in winter."""
    hour = when.hour + when.minute / 60
    return (
        np.cos((hour - 15) * np.pi / 12) + (when.day_of_week < 5) + np.cos(when.day_of_year / 58.13)
    )


def readings(rows, seed=0):
    rng = np.random.default_rng(seed)
    seconds = pd.to_timedelta(rng.integers(3 * 365 * 86_400, size=rows), "s")
    when = (pd.Timestamp("2021", tz=ZONE) + seconds).as_unit("us")
    return pd.DataFrame({"when": when, "load": rng.normal(load(when), 0.2)})


@pytest.fixture(scope="module")
def meter():
    rows = readings(4_000)
    rows.loc[:49, "when"] = None
    return sf.fit(rows, "when", effort=0.3)


@pytest.fixture(scope="module")
def orders():
    rng = np.random.default_rng(0)
    placed = np.datetime64("2024-01-01") + rng.integers(300, size=2_000)
    cells = {
        "placed": placed,
        "shipped": placed + rng.geometric(0.3, 2_000) - 1,
        "wait": pd.to_timedelta(rng.gamma(3, 600, 2_000).round(), "s"),
        "call": [time(*divmod(int(m) % 1_440, 60)) for m in rng.normal(0, 60, 2_000).round()],
    }
    return pd.DataFrame(cells).astype({"placed": "date32[pyarrow]", "shipped": "date32[pyarrow]"})


def test_a_timestamp_carries_the_local_time_of_day_week_and_year(meter):
    new = readings(2_000, seed=1)
    medians = meter.quantile(0.5, new)["load"]
    assert np.std(medians - load(pd.DatetimeIndex(new["when"]))) < 0.06
    assert sf.check(meter, new).passed
    assert meter.sample(2_000, {"when": None}, seed=0)["load"].std() > 0.9


def test_one_instant_is_one_context_however_it_is_written(meter):
    instant = pd.Timestamp("2022-07-13 15:00", tz=ZONE)
    spellings = ["2022-07-13T13:00Z", "13/07/2022 15:00", np.datetime64("2022-07-13T15")]
    for cell in [*spellings, instant.tz_convert("Asia/Tokyo")]:
        assert_array_equal(
            meter.encode_given({"when": cell}), meter.encode_given({"when": instant})
        )
    for cell, cause in {"03/07/2022": "ambiguous", 2022: "not numbers", "soon": "not a"}.items():
        with pytest.raises(ValueError, match=cause):
            meter.sample(1, {"when": cell})
    with pytest.warns(DataWarning, match="1 of 3 rows could not be answered.*'soon'"):
        result = meter.summary({"when": ["03/07/2022", "soon", "13/07/2022"]})
    assert result["load_mean"].isna().tolist() == [False, True, False]


def test_a_saved_and_an_exported_model_keep_the_calendar(meter, tmp_path):
    meter.save(tmp_path / "m.npz")
    new, noise = readings(50, seed=1), np.full((50, 1), 0.5)
    assert_array_equal(sf.load(tmp_path / "m.npz").log_prob(new), meter.log_prob(new))
    y = meter.read_contexts(new)[0]
    assert_allclose(draws(meter, noise, y), meter.distribution.push(noise[:1], y)[:, 0], atol=1e-8)
    labels = plot.bands(meter, data=new).axes[0].get_xticklabels()
    assert "2022" in [label.get_text() for label in labels]


def test_targets_come_back_as_what_they_were(orders):
    model = sf.fit(orders, "placed", effort=0.3)
    drawn = model.sample(2_000, {"placed": "2024-06-01"}, seed=0)
    delays = (pd.to_datetime(drawn["shipped"]) - pd.Timestamp("2024-06-01")).dt.days
    assert (type(drawn["shipped"][0]), delays.min()) == (date, 0)
    assert (delays == 0).mean() == pytest.approx(0.3, abs=0.05)
    assert drawn["wait"].mean() / HOUR == pytest.approx(0.5, abs=0.04)
    assert drawn["call"].map(lambda t: t.hour in (22, 23, 0, 1)).mean() > 0.9
    assert np.isfinite(model.log_prob(drawn, {"placed": date(2024, 6, 1)})).all()
    [row] = model.summary({"placed": "2024-06-01"}).itertuples()
    assert row.call_high < time(3) < time(21) < row.call_low
    assert row.shipped_sd / (24 * HOUR) == pytest.approx(2.8, abs=0.5)
    assert plot.corner(model, {"placed": "2024-06-01"}, n=1_000).axes[-1].get_xticklabels()


@pytest.mark.parametrize("zone", [None, ZONE])
def test_arrays_of_draws_are_scored_as_they_were_drawn(zone):
    when = readings(300)["when"].dt.tz_convert(zone)
    model = sf.fit({"when": when}, bounds={"when": ("2020-12-30", None)}, effort=0.02)
    drawn = model.sample(500, seed=0)
    assert drawn.min() >= pd.Timestamp("2020-12-30", tz=zone)
    assert_allclose(model.cdf(model.quantile([0.1, 0.7])), [0.1, 0.7], atol=1e-6)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.xlsx"])
def test_the_command_line_reads_and_writes_dates(orders, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = orders[["placed", "shipped"]][:300]
    writers = {"csv": rows.to_csv, "parquet": rows.to_parquet, "xlsx": rows.to_excel}
    writers[name[2:]](name, index=False)
    run(f"fit {name} -t shipped -g placed --effort 0.02 -o m.npz")
    assert "dates, as days since 1970" in run("info m.npz").stdout
    assert np.isfinite(table(f"score m.npz {name}")["log_prob"]).all()
    assert table("sample m.npz --at placed=2024-06-01")["shipped"].min() == "2024-06-01"
    result = table("predict m.npz -", "placed\n2024-06-01\nsoon\n2024-07-01\n")
    assert result["shipped_low"].fillna("").tolist() == ["2024-06-01", "", "2024-07-01"]
    assert "--date-order" in error("sample m.npz -g -", "placed\n01/06/2024\n")


def test_text_dates_are_labels_only_on_request(orders):
    rows = {"x": np.random.default_rng(0).normal(size=60), "day": ["01/02/24", "02/02/24"] * 30}
    with pytest.raises(ValueError, match="which number is the day and which the month"):
        sf.fit(rows, "day")
    model = sf.fit(rows, "day", encodings={"day": "category"}, effort=0.01)
    assert model.givens.columns[0].labels == ("01/02/24", "02/02/24")
    with pytest.raises(ValueError, match="'wait' cannot bound 'shipped'"):
        sf.fit(orders, "placed", bounds={"shipped": ("wait", None)})
    with pytest.raises(ValueError, match="'wait' holds durations"):
        FlowRegressor().fit(orders[["placed"]], orders["wait"])


def test_local_times_follow_the_changes_of_the_clocks():
    local = pd.date_range("2023-03-20", "2023-11-05", freq="97min").as_unit("us")
    zoned = local.tz_localize(ZONE, ambiguous="NaT", nonexistent="NaT")
    seconds = TimeScale("timestamp", ZONE).numbers(Times(local.to_numpy(), "timestamp"), "t")
    assert_array_equal(seconds[zoned.notna()], zoned.dropna().asi8 / 1e6)


def test_rows_that_are_near_in_time_are_held_out_together(meter):
    assert "groups" not in meter.record
    rows = readings(2_000)
    spells = np.random.default_rng(1).normal(size=200)
    rows["load"] += spells[(rows["when"] - rows["when"].min()).dt.days // 7]
    with pytest.warns(DataWarning, match=r"\d\d stretches of 'when'"):
        weekly = sf.fit(rows, "when", effort=0.01)
    rows["load"] -= rows["when"].dt.day_of_week < 5
    with pytest.warns(DataWarning, match="stretches"):
        even = sf.fit(rows, "when", effort=0.01)
    assert weekly.givens.columns[0].cycles == ("day", "week", "year")
    assert even.givens.columns[0].cycles == ("day", "year")
