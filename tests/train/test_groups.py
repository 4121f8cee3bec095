"""Rows that belong together: finding them, holding them out, and counting them once."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import switchflow as sf
from switchflow.data import statistics
from switchflow.data.groups import find_groups
from switchflow.data.rows import Rows
from switchflow.data.sources import TableSource
from switchflow.data.statistics import Statistics
from switchflow.fitting.setup import Setup
from switchflow.fitting.streaming import streamed
from switchflow.tables.frames import named_columns, to_table
from switchflow.tables.table import DataWarning
from switchflow.workers import ALONE
from tests.cli.running import error, run

TRAITS = ["age", "height", "weight"]
GIVEN = [*TRAITS, "dose"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def visits(rng, subjects=60, each=20):
    """Given the context, a new subject's `x` is normal with variance 1.09: an NLL of 1.46."""
    traits = rng.normal(size=(subjects, 3)).repeat(each, axis=0)
    dose, own = rng.uniform(size=len(traits)), rng.normal(size=subjects).repeat(each)
    x = 0.5 * traits[:, 0] + dose + own + 0.3 * rng.normal(size=len(dose))
    return pd.DataFrame(traits, columns=TRAITS).assign(dose=dose, x=x)


def series(rng, shape, memory=0.9):
    return signal.lfilter([(1 - memory**2) ** 0.5], [1, -memory], rng.normal(size=shape), axis=0)


def shuffled(table):
    return table.sample(frac=1, random_state=0)


def groups_of(table, targets=("x",)):
    columns = named_columns(table)
    rows = Rows(to_table(columns, columns), np.ones(len(table)), np.arange(len(table)))
    return find_groups(rows, list(targets))


def splits_no(units, grouping):
    return (pd.Series(grouping.groups).groupby(np.asarray(units)).nunique() == 1).all()


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t,
        shuffled,
        lambda t: t.sort_values("dose"),
        lambda t: shuffled(t).drop(columns=["height", "weight"]),
        lambda t: shuffled(t).assign(**{name: (10 * t[name]).round() for name in TRAITS}),
        lambda t: shuffled(t).assign(weight=t.weight.where(t.weight > -1)),
        lambda t: t[:160],
    ],
    ids=["in order", "shuffled", "sorted", "one trait", "rounded", "gaps", "eight"],
)
def test_subjects_are_found_by_their_traits(rng, change):
    table = change(visits(rng))
    grouping = groups_of(table)
    assert grouping.count == len(table) // 20
    assert splits_no(table.index // 20, grouping)


def test_a_few_designs_are_found_by_one_measure_and_several_settings(rng):
    settings = rng.integers(5, size=(16, 3)).repeat(14, axis=0)
    table = pd.DataFrame(settings, columns=["a", "b", "c"]).assign(
        length=rng.normal(size=16).repeat(14), x=rng.normal(size=224)
    )
    assert groups_of(shuffled(table)).count == 16


def test_subjects_are_found_when_every_column_is_drawn(rng):
    table = shuffled(visits(rng))
    assert groups_of(table, table.columns).shared == tuple(TRAITS)


def test_a_subject_that_is_a_category_is_not_held_out(rng):
    table = visits(rng).assign(subject=[f"s{i // 20}" for i in range(1200)])
    assert groups_of(table) is None
    with pytest.raises(ValueError, match="category 'subject' tells the groups apart"):
        sf.fit(table, target="x", given=["subject", "dose"], groups="subject")


@pytest.mark.parametrize("walkers", [1, 8, 50])
def test_chains_are_cut_into_runs(rng, walkers):
    grouping = groups_of(pd.DataFrame({"x": series(rng, (4000 // walkers, walkers)).ravel()}))
    assert grouping.lag == walkers
    assert np.count_nonzero(np.diff(grouping.groups)) == grouping.count - 1 < 50


def test_a_panel_sorted_by_time_is_split_by_subject(rng):
    table = visits(rng)
    table[TRAITS] += 0.05 * rng.normal(size=(1200, 3))
    table = table.iloc[np.argsort(table.index % 20, kind="stable")]
    assert groups_of(table).count == 60
    assert splits_no(table.index // 20, groups_of(table))
    lost = table.index // 20 == 3
    source = TableSource.open(table.assign(x=table.x.mask(lost)), GIVEN)
    sample = Statistics.of(source, 0, ALONE).reservoir.sample()
    assert splits_no(table.index[~lost] // 20, grouping := find_groups(sample, ["x"]))
    assert (grouping.of(sample[5:]) == grouping.groups[5:]).all()


@pytest.mark.parametrize("with_ties", [False, True])
def test_one_day_at_two_stations_stays_together(rng, with_ties):
    station, day, hour = np.indices((2, 200, 12)).reshape(3, -1)
    x = series(rng, 200, 0.6)[day] + np.sin(hour) + 0.3 * rng.normal(size=len(day))
    table = pd.DataFrame({"station": station.astype(str), "day": day, "hour": hour, "x": x})
    if with_ties:
        # Readings that stick for two hours tie rows together, but explain little of their likeness.
        table["x"], table["humidity"] = x[::2].repeat(2), rng.uniform(size=len(x) // 2).repeat(2)
    assert splits_no(day, groups_of(table))


def independent(rng, rows=2000):
    u, v = rng.uniform(size=(2, rows))
    store = rng.integers(40, size=rows)
    x = np.sin(60 * u) + rng.normal(size=40)[store] + 0.1 * rng.normal(size=rows)
    amount = rng.lognormal(6, 1, rows)
    return pd.DataFrame(
        {
            "u": u,
            "rounded": v.round(2),
            "square": v.round(2) ** 2,
            "store": store,
            "kind": rng.choice(list("abc"), rows),
            "zeros": rng.exponential(size=rows) * (v < 0.3),
            "heaped": np.where(u < 0.8, amount.round(-2), amount.round()),
            "x": x,
        }
    )


@pytest.mark.parametrize("targets", [["x"], ["x", "heaped", "zeros", "square"]])
def test_independent_rows_form_no_groups_however_they_are_sorted(rng, targets):
    table = independent(rng)
    assert groups_of(table, targets) is None
    for name in table:
        assert groups_of(table.sort_values(name), targets) is None, name


@pytest.mark.parametrize("step", [0.0145, 0.02586, 0.0454])
def test_a_grid_in_converted_units_forms_no_groups(rng, step):
    u = rng.normal(size=2000)
    x = (step * rng.lognormal(4 + 0.1 * u, 0.3).round()).round(2)
    assert groups_of(pd.DataFrame({"u": u, "x": x})) is None


def test_parts_that_are_each_sorted_by_the_target_form_no_groups(rng):
    size = rng.normal(size=6000)
    table = pd.DataFrame({"size": size, "x": size + rng.normal(size=6000)})
    parts = [table[start : start + 150].sort_values("x") for start in range(0, 6000, 150)]
    assert groups_of(pd.concat(parts)) is None


def test_a_factorial_design_in_order_forms_no_groups(rng):
    a, b, c = np.indices((8, 8, 8)).reshape(3, -1)
    table = pd.DataFrame({"a": a, "b": b, "c": c, "x": np.sin(a * b) + rng.normal(0, 0.1, 512)})
    assert groups_of(table) is None


def test_a_sweep_of_two_parameters_forms_no_groups(rng):
    a, b = np.indices((50, 50)).reshape(2, -1) / 50
    x = np.sin(6 * a) * np.cos(5 * b) + rng.normal(0, 0.1, 2500)
    assert groups_of(pd.DataFrame({"a": a, "b": b, "x": x})) is None


def test_independent_rows_give_the_same_model_as_if_declared(rng):
    table = visits(rng, 2000, 1).sort_values("age")
    found, declared = (sf.fit(table, GIVEN, groups=g, effort=0.05) for g in (None, False))
    assert found.record == declared.record
    assert "groups" not in found.record


def test_intervals_and_the_recorded_score_hold_on_new_subjects(rng):
    table, new = shuffled(visits(rng)), visits(rng, 2000, 1)
    with pytest.warns(DataWarning, match="60 groups that share their 'age', 'height', 'weight'"):
        model = sf.fit(table, GIVEN)
    assert 0.82 < np.mean(abs(model.cdf(new) - 0.5) < 0.45) < 0.96
    assert -model.log_prob(new).mean() < 1.6
    assert model.record["held_out_nll"] == pytest.approx(1.46, abs=0.25)
    assert sf.fit(table, GIVEN, groups=False).record["held_out_nll"] < 0.8


@pytest.mark.parametrize("order", [lambda t: t, shuffled])
@pytest.mark.filterwarnings("ignore:the rows are not independent")
def test_a_value_that_stays_put_is_no_point_mass_but_a_true_one_is(rng, order):
    slow = rng.normal(size=250).repeat(rng.geometric(1 / 8, 250))
    zeros = rng.exponential(size=len(slow)) * (rng.random(len(slow)) < 0.6)
    model = sf.fit(order(pd.DataFrame({"slow": slow, "zeros": zeros})), effort=0.3)
    draws = model.sample(5000, seed=0)
    assert draws.slow.nunique() == 5000
    assert (draws.zeros == 0).mean() == pytest.approx(0.4, abs=0.05)


def test_a_point_mass_among_shared_values_forms_no_group(rng):
    table = visits(rng)
    table.loc[:299, TRAITS] = 0.0
    assert groups_of(shuffled(table)).count == 45 + 300


@pytest.mark.filterwarnings("error")
def test_groups_by_name_by_array_and_from_a_file_give_one_model(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    days = pd.date_range("2020-01-01", periods=30).repeat(10)
    table = visits(rng, 30, 10).round(5).assign(day=days)
    table.to_csv("t.csv", index=False)
    run("fit t.csv -t x -g rest --groups day --effort 0.05 -o m.npz")
    pair = table.drop(columns="day").assign(month=days.month, date=days.day)
    models = [
        sf.fit(table, GIVEN, groups="day", effort=0.05),
        sf.fit(table.x, table[GIVEN], groups=[str(day) for day in days], effort=0.05),
        sf.fit(pair, GIVEN, groups=["month", "date"], effort=0.05),
    ]
    for model in models:
        assert (model.target_names, model.record["groups"]) == (("x",), "30 groups")
        assert model.record["held_out_nll"] == sf.load("m.npz").record["held_out_nll"]
    run("fit t.csv -t x -g age,dose --no-groups --effort 0.05 -o m.npz")
    assert "groups" not in sf.load("m.npz").record
    assert "not both" in error("fit t.csv -t x --groups day --no-groups -o m.npz")


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (True, "not True"),
        ("ages", "no column 'ages'"),
        (np.arange(39), "groups must have 40 rows"),
        (np.ones(40), "every row is in one group"),
        (np.r_[np.arange(39), np.nan], "row 39, column 'groups': the group is empty"),
    ],
)
def test_bad_groups_are_refused(rng, groups, message):
    with pytest.raises(ValueError, match=message):
        sf.fit(visits(rng, 10, 4), GIVEN, groups=groups)


@pytest.mark.parametrize("kind", ["given", "shared", "runs"])
def test_a_stream_holds_no_row_of_a_held_out_group(rng, monkeypatch, kind):
    monkeypatch.setattr(statistics, "SAMPLE_ROWS", (3000, 3000))
    table, unit = visits(rng, 100, 100), np.arange(10_000) // 100
    if kind == "runs":
        table[TRAITS] += 0.01 * rng.normal(size=(10_000, 3))
    source = TableSource.open(table, GIVEN, groups=unit if kind == "given" else None)
    counted = Statistics.of(source, 0, ALONE)
    setup = Setup.of(source, counted, 1.0, seed=0)
    with streamed(source, counted, setup, ALONE, seed=0) as lots:
        trained = table.x.isin(np.concatenate([lots(i, 2048).x[:, 0] for i in range(10)]))
    held = table.x.isin(setup.rows[setup.validation[0]].x[:, 0])
    assert 0.7 < trained.mean() < 0.8
    # Runs may end within a subject.
    assert np.isin(unit[held], unit[trained]).mean() <= (0.25 if kind == "runs" else 0)
