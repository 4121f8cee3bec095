"""Dates, times and durations arrive as `Times` from every kind of table, and go back as such."""

from datetime import date, datetime, time, timedelta

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from switchflow.tables.frames import make_frame, named_columns, to_table
from switchflow.tables.reading import TableFile
from switchflow.tables.table import Text, Times
from switchflow.tables.writing import write_table

STAMPS = np.array(["2024-03-02T14:05:06.5", "NaT", "1960-12-25"], "M8[us]")
SPANS = np.array([3_600_000_001, "NaT", 60_000_000], "m8[us]")
COLUMNS = {
    "date": Times(STAMPS.astype("M8[D]").astype("M8[us]"), "date"),
    "naive": Times(STAMPS, "timestamp"),
    "zoned": Times(STAMPS, "timestamp", "Europe/Paris"),
    "time": Times(SPANS, "time"),
    "duration": Times(SPANS * [30, 1, -1], "duration"),
}


def assert_same(found, expected):
    assert (found.kind, found.zone) == (expected.kind, expected.zone)
    np.testing.assert_array_equal(found.values, expected.values, strict=True)


@pytest.fixture
def read(tmp_path):
    def column(*cells, **options):
        (tmp_path / "t.csv").write_text("x\tv\n" + "".join(f"1\t{cell}\n" for cell in cells))
        return TableFile(tmp_path / "t.csv", **options).read(["v"])["v"]

    return column


@pytest.mark.parametrize(
    "cells",
    [
        "2024-03-02|2024-12-25",
        "2024/3/2|2024/12/25",
        "02/03/2024|25/12/2024",
        "3/2/2024|12/25/2024",
        "3/2/24|12/25/24",
        "2.3.2024|25. 12. 2024",
        "03.02.2024|12.25.2024",
        "02-Mar-24|25-Dec-24",
        "2 March 2024|25th Dec 2024",
        "Mar 2, 2024|Wednesday, December 25, 2024",
        "2024-03-02 00:00:00|2024-12-25T00:00",
    ],
)
def test_each_spelling_of_a_date(read, cells):
    expected = np.array(["2024-03-02", "2024-12-25", "NaT", "NaT"], "M8[us]")
    assert_same(read(*cells.split("|"), "NA", ""), Times(expected, "date"))
    assert_same(read(*cells.split("|")), Times(expected[:2], "date"))


@pytest.mark.parametrize(
    ("cell", "value", "kind", "zone"),
    [
        ("2024-03", datetime(2024, 3, 1), "date", None),
        ("2024-03-02T14:05:06Z", datetime(2024, 3, 2, 14, 5, 6), "timestamp", "UTC"),
        ("2024-03-02 14:05:06 UTC", datetime(2024, 3, 2, 14, 5, 6), "timestamp", "UTC"),
        ("2024-03-02 14:05-03:30", datetime(2024, 3, 2, 17, 35), "timestamp", "-03:30"),
        ("12/25/2024 12:05 AM", datetime(2024, 12, 25, 0, 5), "timestamp", None),
        ("2:05:06.25 pm", timedelta(hours=14, seconds=306.25), "time", None),
        ("30:00:01", timedelta(hours=30, seconds=1), "duration", None),
        ("-0:30", timedelta(minutes=-30), "duration", None),
        ("-1 days +23:00:00", timedelta(hours=-1), "duration", None),
        ("P1DT2H0.5S", timedelta(hours=26, seconds=0.5), "duration", None),
    ],
)
def test_each_kind_of_text(read, cell, value, kind, zone):
    for found in (read(cell, cell), read(cell, "n/a")):
        assert (found.values[0].item(), found.kind, found.zone) == (value, kind, zone)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("01/02/2024|03/04/2024", "row 2.*'01/02/2024' is an ambiguous.*--date-order dmy or mdy"),
        ("13/01/2024|01/13/2024", "ambiguous"),
        ("15/01/24|16/01/24", "--date-order dmy or ymd"),
        ("2024-01-01|2024-01-02|2024-02-30", "row 4.*'2024-02-30' is not a date"),
        ("2024-01-01|2024-01-02|soon", "'soon' is not a date"),
        ("2024-01-01|2024-01-02|10:30", "row 4.*'10:30' is not a date"),
        ("2024-01-01 10:00 EST|2024-01-02 10:00 EST", "EST' is not a"),
        ("2024-01-01T10:00Z|2024-01-02T10:00", "only some cells.*time zone"),
    ],
)
def test_a_doubtful_date_is_named_and_never_a_label(read, cells, message):
    with pytest.raises(ValueError, match=message):
        read(*cells.split("|"))


def test_the_order_is_settled_by_the_option_or_by_a_late_cell(read):
    assert read("01/02/2024", date_order="mdy").values[0] == np.datetime64("2024-01-02")
    assert read("01/02/2024", date_order="dmy").values[0] == np.datetime64("2024-02-01")
    assert read(*["01/02/2024"] * 50_000, "13/02/2024").values[0] == np.datetime64("2024-02-01")


@pytest.mark.parametrize(("order", "day"), [(None, "02-01"), ("mdy", "01-02"), ("ymd", "02-01")])
def test_points_go_with_the_day_first_unless_the_option_says_otherwise(read, order, day):
    assert read("01.02.2024", date_order=order).values[0] == np.datetime64(f"2024-{day}")


@pytest.mark.parametrize("cells", ["1.2.10|1.3.0", "March|May", "18-25|26-40", "2024-01-02_a|b"])
def test_labels_that_resemble_dates_stay_labels(read, cells):
    assert read(*cells.split("|")).labels == cells.split("|")


def test_dates_are_labels_on_request(read):
    assert isinstance(read("2024-01-01", text="v"), Text)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_frames_there_and_back(library):
    frame = make_frame(COLUMNS | {"x": np.zeros(3)}, library)
    for name, found in to_table(named_columns(frame), COLUMNS).items():
        assert_same(found, COLUMNS[name])


def test_what_libraries_and_python_call_dates():
    instant = pd.Timestamp("2024-03-02 15:05:06.5", tz="Europe/Paris")
    sources = [[instant], pd.Series([instant]), pl.Series([instant.to_pydatetime()]), instant]
    for source in [*sources, pa.chunked_array([[instant]])]:
        assert_same(to_table({"v": source}, "v")["v"], COLUMNS["zoned"][:1])
    assert_same(to_table({"v": STAMPS.astype("M8[D]")}, "v")["v"], COLUMNS["date"])
    with pytest.raises(ValueError, match="column 'v'"):
        to_table({"v": [instant, datetime(2024, 1, 1)]}, "v")


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_files_there_and_back(tmp_path, name):
    write_table([COLUMNS | {"x": np.zeros(3)}], tmp_path / name)
    # Text gives an offset, and not the zone's name.
    expected = (
        COLUMNS | {"zoned": Times(STAMPS, "timestamp", "+01:00")} if ".csv" in name else COLUMNS
    )
    for column, found in TableFile(tmp_path / name).read(list(COLUMNS)).items():
        assert_same(found, expected[column])


def test_a_workbook_s_own_dates(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["date", "timestamp", "time", "duration"])
    for hours in (3, 30):
        book.active.append(
            [date(2024, 3, 2), datetime(2024, 3, 2, 4), time(5), timedelta(hours=hours)]
        )
    book.save(tmp_path / "t.xlsx")
    table = TableFile(tmp_path / "t.xlsx").read()
    assert {column.kind: column.values[1].item() for column in table.values()} == {
        "date": datetime(2024, 3, 2),
        "timestamp": datetime(2024, 3, 2, 4),
        "time": timedelta(hours=5),
        "duration": timedelta(hours=30),
    }


def test_a_duration_is_never_read_as_its_count_of_ticks(tmp_path):
    write_table([COLUMNS], tmp_path / "t.parquet")
    with pytest.raises(ValueError, match="column 'duration': the column holds duration"):
        TableFile(tmp_path / "t.parquet").read(["duration"], numbers=["duration"])


def test_nullable_columns_of_any_frame_are_doubles():
    cells = {"flag": [True, None], "count": [2**60, None], "size": [0.5, None]}
    table = pa.table(cells)
    backed = table.to_pandas(types_mapper=pd.ArrowDtype)
    masked = pd.DataFrame({name: pd.array(column) for name, column in cells.items()})
    for frame in (table, backed, masked, pl.DataFrame(cells)):
        found = list(to_table(named_columns(frame), cells).values())
        np.testing.assert_array_equal(found, [[1, np.nan], [2.0**60, np.nan], [0.5, np.nan]])
