import csv

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from switchflow.tables.reading import TableFile
from switchflow.tables.table import Text, joined
from switchflow.tables.writing import write_table

RISKY = ["=1+1", "+cmd", "-x", "@SUM(A1)", "'=kept", 'a,"b";=c', "plain", "'tis"]


@pytest.mark.parametrize("name", ["t.csv", "t.TSV", "T.CSV.GZ", "t.parquet"])
def test_floats_and_text_come_back_exactly(tmp_path, name):
    rng = np.random.default_rng(0)
    x = rng.normal(size=40_000) * 10.0 ** rng.integers(-300, 300, 40_000)
    x[:6] = 1.234, 5e-324, np.nan, -np.inf, 1000, 1.7976931348623157e308
    text = Text(RISKY, rng.integers(-1, len(RISKY), len(x)))
    write_table(
        ({"=x": x[part], "a, b": text[part]} for part in np.s_[:9, 9:9, 9:]), tmp_path / name
    )
    back = TableFile(tmp_path / name).read()
    assert list(back) == ["=x", "a, b"]
    np.testing.assert_array_equal(back["=x"], x)
    both = joined([text, back["a, b"]]).codes
    np.testing.assert_array_equal(both[: len(x)], both[len(x) :])


@pytest.mark.parametrize("kind", [Text.of, pa.array])
def test_no_text_is_a_formula_to_a_spreadsheet(tmp_path, kind):
    labels = [*RISKY, " =1", "\t=1"]
    write_table([{name: kind(labels) for name in labels}], tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="") as stream:
        cells = [cell for row in csv.reader(stream) for cell in row]
    assert len(cells) == len(labels) * (len(labels) + 1)
    assert not [cell for cell in cells if cell.strip()[0] in "=+-@"]


def test_parquet_text_is_not_guarded(tmp_path):
    write_table([{"=a": Text.of(RISKY)}], tmp_path / "t.parquet")
    assert pq.read_table(tmp_path / "t.parquet").to_pydict() == {"=a": RISKY}


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_a_failure_leaves_the_earlier_file(tmp_path, name):
    def batches():
        yield {"x": np.zeros(3)}
        raise ValueError("a bad cell")

    (tmp_path / name).write_text("earlier")
    with pytest.raises(ValueError, match="a bad cell"):
        write_table(batches(), tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_standard_output(capsysbinary):
    write_table([{"row": np.arange(2), "x": np.array([-0.1, 3750.0])}])
    assert capsysbinary.readouterr().out == b"row,x\n0,-0.1\n1,3750\n"


def test_a_format_that_is_not_written_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"ends in \.csv, \.tsv or \.parquet"):
        write_table([{"x": np.zeros(1)}], tmp_path / "t.xlsx")
