import io
import re
import runpy
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from tests.cli.running import error, run, table
from tests.sampler.test_summary import MODEL
from tests.test_docs import ROOT


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    MODEL.save("model.npz")


def test_many_blocks_give_the_library_s_figures_and_one_note():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"kind": rng.choice(["a", "b"], 60_000), "size": rng.random(60_000)})
    rows.loc[[5, 59_000], "kind"] = "c"
    rows.to_csv("rows.csv", index_label="id")
    result = run("predict model.npz rows.csv -q 0.1,0.9 --keep id -o out.parquet")
    with pytest.warns(UserWarning, match="2 of 60000"):
        expected = MODEL.summary(rows, quantiles=[0.1, 0.9])
    written = pd.read_parquet("out.parquet")
    assert list(written) == ["id", "row", "mass_q0.1", "mass_q0.9", "outside"]
    pd.testing.assert_frame_equal(written[list(expected)], expected, atol=1e-12)
    assert (written["id"].astype(int) == written["row"]).all()
    assert result.stderr.count("note:") == 1
    assert "rows.csv: row 7, column 'kind': 'c' was never seen" in result.stderr


def test_rows_that_cannot_be_answered_are_empty_cells():
    Path("rows.csv").write_text("id,kind,size\n01,a,big\n02,b,\n03,b,4\n")
    result = run("predict model.npz rows.csv --keep id -q 0.5")
    assert result.stdout.splitlines()[1:] == ['"01",0,,0', '"02",1,,0', '"03",2,14,1']
    assert "'big' is not a number" in result.stderr
    assert "2 of 3 rows could not be answered" in result.stderr


def test_blank_rows_among_the_others_are_counted():
    result = run("predict model.npz - --skip-rows 5", "kind,size\n,\na,1\n\nx,x\nb,2\n,\n")
    assert "get no result: 2 in 'standard input'" in result.stderr
    assert not run("predict model.npz -", "\nkind,size\na,1\nb,2\n\n").stderr


def test_a_lone_decimal_comma_ends_nothing():
    result = run("predict model.npz - -q 0.5", "kind;size\na;1.5\nb;2,5\na;0.25\nb;0.5\n")
    assert result.stdout.splitlines()[1:] == ["0,1.5,0", "1,,0", "2,0.25,0", "3,10.5,0"]
    assert "'2,5' is not a number like the others" in result.stderr


def test_one_context_has_one_row():
    expected = MODEL.summary({"kind": "b", "size": 1}, 0.5)
    found = table("predict model.npz --at kind=b,size=1 --level 0.5")
    np.testing.assert_allclose(found[list(expected)], expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "pass --at NAME=VALUE,... or a TABLE"),
        ("--at kind=c,size=1", "--at kind: 'c' was never seen"),
        ("- --level 0.5 -q 0.1", "not both"),
        ("- -q 5%", "--quantiles takes levels"),
        ("- --level 95", "between 0 and 1"),
        ("-", "there is no column 'size'"),
    ],
)
def test_bad_options_are_refused(options, words):
    assert words in error(f"predict model.npz {options}", "kind,other\na,1\n")


def test_the_tutorial_s_commands_give_its_table():
    page = (ROOT / "docs/messy-table.md").read_text()
    with mock.patch("sys.argv", ["harvest.py"]):
        runpy.run_path(str(ROOT / "examples/harvest.py"), run_name="__main__")
    commands = re.findall(r"^switchflow (.*)", page, re.MULTILINE)
    notes = "".join(run(command).stderr for command in commands)
    assert len(commands) == 2
    assert all(note in notes for note in re.findall(r"^note: .*", page, re.MULTILINE))
    lines = "\n".join(re.findall(r"^\| (.*)\|$", page, re.MULTILINE)).replace(" ", "")
    shown = pd.read_csv(io.StringIO(lines), sep="|")
    found = pd.read_csv("intervals.csv")[list(shown)]
    pd.testing.assert_frame_equal(found, shown, atol=0.2)
