import importlib
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import threadpoolctl

import switchflow as sf
from switchflow.data import shuffling, statistics
from switchflow.data.options import MAX_CATEGORIES
from switchflow.data.shuffling import Shuffle
from switchflow.data.sources import TableSource
from switchflow.data.statistics import Statistics
from switchflow.fitting.setup import Setup
from switchflow.fitting.streaming import streamed
from switchflow.tables.reading import TableFile
from switchflow.tables.table import DataWarning
from switchflow.workers import ALONE
from tests.cli.running import error, run
from tests.train.curved import curved, score, write_sorted

GIVEN = ["y", "kind"]


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_memory(monkeypatch):
    """Some thousand rows count as a large table."""
    monkeypatch.setattr(statistics, "SAMPLE_ROWS", (3000, 3000))
    monkeypatch.setattr(shuffling, "_RUN_ROWS", (2048, 2048))


@pytest.mark.parametrize("rows", [200, 20_000])
def test_a_small_file_gives_exactly_the_model_of_its_table(rows, tmp_path):
    table = curved(rows).assign(w=np.random.default_rng(1).uniform(size=rows))
    table.to_csv("t.csv", index=False, sep=";")
    (tmp_path / "parts").mkdir()
    table[:77].to_parquet("parts/2.parquet")
    table[77:].to_parquet("parts/10.parquet")
    options = {"weights": "w", "effort": 0.01, "seed": 3}
    expected = sf.fit(table, GIVEN, **options)
    command = "fit - -t a,b -g y,kind --weights w --effort 0.01 --seed 3 -o m.npz"
    run(command, table.to_csv(index=False))
    sources = ["t.csv", tmp_path / "parts", TableFile("t.csv", separator=";")]
    for model in [sf.load("m.npz"), *(sf.fit(source, GIVEN, **options) for source in sources)]:
        assert score(model) == score(expected)
        assert model.record == expected.record | {"frames": None}


def test_a_sorted_table_streams_as_well_as_it_fits_in_memory(tmp_path, request):
    table = curved(30_000)
    in_memory = score(sf.fit(table, GIVEN, effort=0.12))
    assert in_memory > score(sf.fit(table, GIVEN, effort=0.001)) + 0.4
    request.getfixturevalue("small_memory")
    write_sorted(table, tmp_path / "runs", [5000, 6000, 20_000])
    assert score(sf.fit("runs", GIVEN, effort=0.12)) == pytest.approx(in_memory, abs=0.03)


def test_the_encodings_know_what_only_one_row_holds(small_memory):
    table = curved(40_000).assign(flag=0.0, level=np.resize([0.0, 10.0, 25.0], 40_000))
    table.loc[31_000, "kind"], table.loc[32_000, "flag"] = "rare", 1.0
    table.loc[33_000, "level"], table.loc[[5, 39_000], "b"] = 3.3, np.nan
    table.to_csv("t.csv", index=False)
    with pytest.warns(DataWarning, match="2 of 40000 rows were left out.*2 in 'b'"):
        model = sf.fit("t.csv", [*GIVEN, "flag"], effort=0.002)
    y, kind, flag = model.givens.columns
    assert (y.low, y.high) == (table.y.min(), table.y.max())
    assert "rare" in kind.labels
    assert kind.takes_new_labels
    assert flag.width == 1
    assert np.isfinite(model.log_prob(table[33_000:33_001])).all()
    assert model.record["rows"] == model.record["effective_rows"] == 39_998


def test_the_sample_of_a_weighted_table_stands_for_it(small_memory):
    x = np.random.default_rng(0).normal(size=200_000)
    weights = np.exp(2.5 * x) * 1e290
    counted = Statistics.of(TableSource.open(x, weights=weights), 0, ALONE)
    sample, weights = counted.reservoir.sample(), weights / weights.max()
    assert len(sample) == 3000
    mean = np.average(sample.columns["x0"], weights=sample.weights)
    assert mean == pytest.approx(np.average(x, weights=weights), abs=0.04)
    assert counted.effective_rows == pytest.approx(weights.sum() ** 2 / (weights @ weights))


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("mass", -1.0, "column 'mass': the weight -1 is negative"),
        ("a", 99.0, "column 'a': 99 is outside its bounds"),
    ],
)
def test_every_row_is_checked_and_errors_say_where(column, value, message, small_memory, tmp_path):
    table = curved(20_000).assign(mass=1.0)
    table.loc[19_000, column] = value
    (tmp_path / "runs").mkdir()
    table[:15_000].to_csv("runs/1.csv", index=False)
    table[15_000:].to_csv("runs/2.csv", index=False)
    line = error("fit runs -t a,b -g y --weights mass --bounds a=:50 -o m.npz")
    assert f"2.csv: row 4002, {message}" in line
    with pytest.raises(ValueError, match=f"row 19000, {message}"):
        sf.fit(table, GIVEN, weights="mass", bounds={"a": (None, 50)})


def test_a_column_of_ids_is_refused_before_the_table_is_read(small_memory):
    table = curved(50_000).assign(kind=[f"run{i}" for i in range(50_000)], w=1.0)
    table.loc[49_999, "w"] = -1.0
    table.to_parquet("t.parquet", row_group_size=10_000)
    with pytest.raises(ValueError, match=r"'kind' has \d+ categories"):
        sf.fit("t.parquet", GIVEN, weights="w")


def test_a_file_takes_names_and_not_arrays():
    curved(50).to_csv("t.csv", index=False)
    with pytest.raises(ValueError, match="given takes the names of columns"):
        sf.fit("t.csv", np.zeros(50))
    with pytest.raises(ValueError, match="no column 'kinds'"):
        sf.fit("t.csv", "kinds")


def streamed_and_held_out(table, effort):
    """The distinct contexts that a streamed fit trains on, and those that validate it."""
    source = TableSource.open(table, GIVEN)
    counted = Statistics.of(source, 0, ALONE)
    setup = Setup.of(source, counted, effort, seed=0)
    with streamed(source, counted, setup, ALONE, seed=0) as lots:
        trained = np.concatenate([lots(index, 2048).y for index in range(40)])
    held = setup.rows[setup.validation[0]].y
    return set(map(bytes, trained)), set(map(bytes, held)), setup.sizes


def test_copies_of_a_held_out_row_are_never_trained_on(small_memory):
    table = pd.concat([curved(2000).assign(count=np.arange(2000) % 4)] * 5)
    trained, held, _ = streamed_and_held_out(table, effort=1)
    assert len(held) > 100
    assert not trained & held
    assert len(trained | held) == 2000


def test_the_shuffle_mixes_sorted_rows_and_misses_none(small_memory):
    shuffle = Shuffle(1, in_memory=True)
    shuffle.write(np.split(np.arange(50_001.0)[:, None], 21), 1.0, np.random.default_rng(0))
    chunks = [shuffle.chunk(index, 2048) for index in range(25)]
    assert len(np.unique(chunks)) == 50_001
    for chunk in chunks:
        counts = np.histogram(chunk, 10, (0, 50_001))[0]
        assert abs(counts / counts.mean() - 1).max() < 0.2


def test_scratch_holds_no_more_rows_than_the_steps_use(small_memory):
    trained, _, sizes = streamed_and_held_out(curved(40_000), effort=0.004)
    used = sizes.steps * sizes.batch
    assert 0.9 * used < len(trained) <= used < 20_000


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_does_not_grow_with_the_rows_of_a_file(small_memory):
    peaks = []
    # Too few steps to beat the initialisation: a trained model would hide the memory of rows.
    # The first fit only warms up, and a slow one would import its progress bar while measured.
    importlib.import_module("rich.progress")
    for rows in (2000, 120_000, 480_000):
        curved(rows).to_parquet("t.parquet", row_group_size=5000)
        peaks.append(peak_bytes(lambda: sf.fit("t.parquet", GIVEN, effort=0.0002)))
    assert peaks[2] < 1.1 * peaks[1]


def test_a_table_in_memory_never_has_all_its_categories_expanded(small_memory):
    rng = np.random.default_rng(0)
    x, labels = rng.normal(size=400_000), rng.integers(100, size=400_000)
    peak = peak_bytes(lambda: sf.fit(x, labels, encodings={"y0": "category"}, effort=0.001))
    assert peak < 0.25 * 8 * 100 * 400_000


def test_the_callers_blas_threads_neither_matter_nor_change():
    table = curved(2000)
    expected = score(sf.fit(table, GIVEN, effort=0.04))
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = threadpoolctl.threadpool_info()
        assert score(sf.fit(table, GIVEN, effort=0.04)) == expected
        assert threadpoolctl.threadpool_info() == before


def test_a_table_at_the_limit_of_categories_is_read_to_its_end(small_memory):
    labels = np.resize([*(f"n{j}" for j in range(MAX_CATEGORIES)), " n0", None], 40_000)
    source = TableSource.open({"x": np.arange(40_000.0)}, {"kind": labels})
    assert Statistics.of(source, 0, ALONE).rows == 40_000
