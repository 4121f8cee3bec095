import copy
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import switchflow as sf
from switchflow import cli, progress
from switchflow.fitting.interrupts import Interrupted
from switchflow.sampler.encodings.columns import Category, Constant, Number, Target
from tests.affine import UNIT, affine_sampler
from tests.cli.running import error, run, table

REGIONS = ("007", "EU", "NA")
GIVENS = [Category("region", REGIONS), Number("size", UNIT, -3, 3), Constant("year", 2007, 2007)]
MODEL = affine_sampler([[0, 10, 20, 1]], 1, targets=[Target("mass", UNIT)], givens=GIVENS)
CONTROL = sf.blocks.affine([[2.0, 0.0], [1.0, 1.0]], [0.0, 5.0])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    MODEL.save("model.npz")
    CONTROL.save("control.npz")
    write_rows("rows.csv", 300)


def write_rows(path, count, spread=1.0):
    rng = np.random.default_rng(0)
    codes, size = rng.integers(3, size=count), rng.uniform(-2, 2, count)
    mass = 10 * codes + size + spread * rng.normal(size=count)
    rows = pd.DataFrame({"region": np.array(REGIONS)[codes], "size": size, "mass": mass})
    rows.to_csv(path, index=False)
    return rows


def test_sample_at_one_context_gives_the_library_s_draws():
    draws = table("sample model.npz --at region=NA,Size=1.5 -n 50 --seed 3")
    expected = MODEL.sample(50, {"region": "NA", "size": 1.5}, seed=3)
    assert list(draws) == ["mass"]
    np.testing.assert_allclose(draws, expected, rtol=1e-14)


def test_draws_are_fresh_without_a_seed():
    command = "sample model.npz --at region=EU --at size=0 -n 3"
    assert run(command).stdout != run(command).stdout


def test_no_draws_is_a_header():
    assert run("sample model.npz --given rows.csv -n 0").stdout == "row,mass\n"


def test_sample_over_many_blocks_gives_the_library_s_draws_and_one_note():
    rows = write_rows("many.csv", 40_000)
    rows.loc[[7, 39_000], "size"] = 4.0
    rows.to_csv("many.csv", index=False)
    result = run("sample model.npz --given many.csv -n 2 --seed 1 --keep region -o draws.parquet")
    with pytest.warns(UserWarning, match="outside"):
        expected = MODEL.sample(2, rows, seed=1)
    draws = pd.read_parquet("draws.parquet")
    pd.testing.assert_frame_equal(draws[["row", "mass"]], expected, atol=1e-12)
    assert draws["region"].tolist() == rows["region"].repeat(2).tolist()
    assert re.fullmatch(r"note: 2 of 40000 .* many.csv: row 9, with size = 4\n", result.stderr)


def test_score_keeps_each_row_s_place():
    text = "Title\nid;region;size;mass\n=a;NA;0,5;20\n\n02;EU;;1\n-3;007;9;9,5\nd;;;\n"
    result = run("score model.npz - --keep id", text)
    lines = [line.split(",") for line in result.stdout.splitlines()]
    assert [line[0] for line in lines] == ["id", '"\'=a"', '"02"', '"-3"', '"d"']
    numbers = np.array([line[1:] for line in lines[1:]], dtype=float)
    known = stats.norm.logpdf(0.5)
    np.testing.assert_allclose(
        numbers, [[0, known, 0], [1, np.nan, 0], [2, known, 1], [3, np.nan, 0]]
    )
    assert "2 of 4 rows were not scored" in result.stderr
    assert "2 in 'size'" in result.stderr
    assert f"NLL {-known:.4f} nats per row, over 2 rows" in result.stderr


def test_score_sums_its_notes_over_a_folder():
    Path("parts").mkdir()
    rows = write_rows("parts/0.csv", 50)
    rows.assign(mass=np.nan).to_parquet("parts/1.parquet")
    rows.assign(mass=np.nan).to_excel("parts/2.xlsx", index=False)
    result = run("score model.npz parts -o scores.csv")
    assert result.stderr.count("note:") == 1
    assert "100 of 150 rows" in result.stderr
    np.testing.assert_allclose(pd.read_csv("scores.csv")["log_prob"][:50], MODEL.log_prob(rows))
    assert "also an input" in error("score model.npz parts -o parts/0.csv")


def test_check_reports_and_sets_the_status_only_when_strict():
    assert "Passed" in run("check model.npz rows.csv --strict").stdout
    write_rows("wide.csv", 300, spread=2)
    assert "mass are too narrow" in run("check model.npz wide.csv").stdout
    report = json.loads(run("check model.npz wide.csv --strict --json", status=3).stdout)
    assert (report["passed"], report["rows"]) == (False, 300)


def test_a_model_with_no_context():
    affine_sampler(np.zeros((1, 0)), 1, targets=[Target("size", UNIT)]).save("bare.npz")
    assert table("sample bare.npz -n 5").shape == (5, 1)
    scores = table("score bare.npz -", "id,size\na,0\nb,\n")["log_prob"]
    np.testing.assert_allclose(scores, [stats.norm.logpdf(0), np.nan])
    assert table("score bare.npz -", "id,size\nb,\n")["log_prob"].isna().all()
    assert "Failed" in run("check bare.npz rows.csv").stdout


def test_info():
    text = run("info model.npz").stdout
    assert re.search(r"region +categories '007', 'EU', 'NA'", text)
    assert re.search(r"year +constant at 2007, ignored", text)
    facts = json.loads(run("info control.npz --json").stdout)
    assert (facts["kind"], facts["dimension"], facts["pieces"]) == ("control", 2, len(CONTROL))


def test_a_control_moves_the_rows_of_a_table():
    moved = table("sample control.npz --points - --keep id", "id,u,v\na,1,2\nb,-1,0\n")
    assert list(moved) == ["id", "u", "v"]
    np.testing.assert_allclose(moved[["u", "v"]], [[2, 8], [-2, 4]])


def test_a_control_moves_uniform_points():
    moved = table("sample control.npz --domain 0:1,0:1 --domain 1:4,0:1 -n 2000 --seed 0")
    points = CONTROL.inverse(moved.to_numpy())
    assert stats.kstest((points / [4, 1]).ravel(), "uniform").pvalue > 0.01


@pytest.mark.parametrize(
    ("command", "stdin", "message"),
    [
        ("sample model.npz", None, "needs 'region', 'size': pass --at"),
        ("sample model.npz --at region=EU,sise=1", None, "did you mean 'size'"),
        ("sample model.npz --at region=Mars,size=1", None, "--at region: 'Mars' was never seen"),
        ("sample model.npz --at region=EU,size=nan", None, "--at size: the cell is empty"),
        ("sample model.npz --at region=EU,size=1,5", None, "'1,5' is not a number"),
        ("sample model.npz -g rows.csv -n 10000000000000000000", None, "the limit is"),
        ("sample model.npz --at region=EU,size=1,mass=2", None, "'mass' is a target"),
        ("sample model.npz --at EU", None, "NAME=VALUE"),
        ("sample model.npz --at size=1 --given rows.csv", None, "only one of"),
        ("sample model.npz --domain 0:1", None, "holds a sampler"),
        ("sample model.npz -g -", "region,size\nEU,1\n\nEU,\n", "input: row 4, column 'size'"),
        ("sample model.npz -g -", "region,size\n", "standard input has no rows"),
        ("sample model.npz -g rows.csv -o rows.csv", None, "also an input"),
        ("sample model.npz -g rows.csv -o model.npz", None, "also an input"),
        ("sample model.npz -g rows.csv -o draws.xlsx", None, "ends in .csv"),
        ("sample control.npz", None, "--points or --domain"),
        ("sample control.npz --domain 0:1", None, "2 coordinates"),
        ("sample control.npz --points rows.csv", None, "--keep"),
        ("sample control.npz --points -", "1,2\n3,\n", "row 2, column 'c2'"),
        ("score model.npz -", "region,size,mass\nEU,,1\nMars,1,1\n", "row 3, column 'region'"),
        ("score model.npz absent.csv", None, "absent.csv: No such file"),
        ("score control.npz rows.csv", None, "holds a control"),
        ("check model.npz -", "region,size\nEU,1\n", "no column 'mass'"),
        ("info rows.csv", None, "not a switchflow model file"),
    ],
)
def test_bad_input_is_one_line(command, stdin, message):
    assert message in error(command, stdin)


def test_a_late_error_leaves_no_output():
    write_rows("many.csv", 40_000)
    with Path("many.csv").open("a") as stream:
        stream.write("EU,oops,1\n")
    before = set(Path().iterdir())
    assert "row 40002, column 'size'" in error("score model.npz many.csv -o scores.csv")
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-t mass -o nowhere/m.npz", "no folder"),
        ("-t mass -o .", "is a folder"),
        ("-t mass -o rows.csv", "also an input"),
        ("-t mass -o other.csv", "is not a model file"),
        ("-t mass -o predictions.csv", "such as model.npz"),
        ("-t mass -o -", "standard output"),
        ("-t mass --bounds mass=0 -o m.npz", "low:high"),
        ("-t mass --encoding nope=log -o m.npz", "no column 'nope'"),
        ("-t mass --effort 0 -o m.npz", "--effort"),
        ("-t mass --skip-rows x -o m.npz", "row numbers"),
    ],
)
def test_fit_refuses_before_it_starts(options, message, monkeypatch):
    monkeypatch.setattr(sf, "fit", None)
    Path("other.csv").write_text("precious\n")
    assert message in error(f"fit rows.csv {options}")


def test_fit_refuses_columns_that_it_cannot_find():
    assert "did you mean 'mass'" in error("fit rows.csv -t mas -o m.npz")
    assert "only one of" in error("fit rows.csv -t rest -g rest -o m.npz")


def test_fit_names_a_bad_cell_as_the_file_has_it():
    text = "Title\n\nx,y\n" + "".join(f"{i % 7 + i / 100},{i}\n" for i in range(30)) + "-1,0\n"
    assert "row 34, column 'x'" in error("fit - -t x -g y --bounds x=0: -o m.npz", text)


def test_fit_then_sample_agrees_with_the_table():
    rows = write_rows("rows.csv", 600)
    rows.loc[:4, "mass"] = np.nan
    rows.to_csv("rows.csv", sep=";", decimal=",", index=False)
    result = run("fit rows.csv -t mass -g rest --not-missing NA --effort 0.05 -o fitted.npz")
    assert "5 of 600 rows were left out" in result.stderr
    draws = table("sample fitted.npz --at region=NA,size=1 -n 4000 --seed 0")["mass"]
    assert (draws.mean(), draws.std()) == pytest.approx((21, 1), abs=0.2)


def test_fit_without_a_header_and_with_every_option():
    rng = np.random.default_rng(0)
    kinds = rng.choice(["01", "02"], 200)
    lines = [f"  {kind}   {rng.random():.6f}  {rng.random():.6f}\n" for kind in kinds]
    options = "--weights last --bounds 2=0:1 --encoding 1=category --effort 0.02 --seed 1"
    run(f"fit - --target 2 --given rest {options} -o m.npz", "".join(lines))
    model = sf.load("m.npz")
    assert (model.target_names, model.givens.columns) == (("c2",), (Category("c1", ("01", "02")),))
    assert (model.targets.columns[0].low, model.targets.columns[0].high) == (0, 1)
    assert model.record["effective_rows"] < 170


@pytest.mark.parametrize("command", ["", "fit", "sample", "score", "check", "info"])
def test_help_has_examples(command):
    assert re.search(rf"Examples?:\n +switchflow {command}", run(f"{command} --help").stdout)


def test_version():
    assert re.fullmatch(r"switchflow \d+\.\d+.*\n", run("--version").stdout)


def test_stopping_early_in_another_charset_does_not_hang_the_exit():
    Path("big.csv").write_text("é,b\n" + "1.5,2.5\n" * 4_000_000, encoding="cp1252")
    script = "from switchflow.tables.reading import TableFile as T; "
    script += "batches = T('big.csv', charset='cp1252').batches(['b']); next(batches)"
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 0


def test_sample_loads_nothing_heavy_and_ends_quietly_on_a_closed_pipe():
    command = ["-m", "switchflow", "sample", "model.npz", "--given", "rows.csv", "-n", "10000"]
    with Path("stderr").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-X", "importtime", *command], stdout=subprocess.PIPE, stderr=log
        )
        assert process.stdout.readline() == b"row,mass\n"
        process.stdout.close()
        process.wait(timeout=120)
    lines = Path("stderr").read_text().splitlines()
    assert [line for line in lines if not line.startswith("import time:")] == []
    loaded = {line.rpartition("|")[2].strip() for line in lines}
    assert "pyarrow" in loaded
    assert not loaded & {"torch", "matplotlib", "pandas", "scipy.stats"}


@pytest.mark.parametrize("name", ["mydata.npz", "report.docx"])
def test_an_archive_of_the_user_s_is_not_replaced(name):
    with Path(name).open("wb") as stream:
        np.savez(stream, precious=np.arange(3))
    assert "is not a model file" in error(f"fit rows.csv -t mass -o {name}")
    assert list(np.load(name)) == ["precious"]


@pytest.mark.skipif(os.name == "nt", reason="needs a POSIX shell")
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("info control.npz >&-", "standard output is closed"),
        ("export control.npz >&-", "standard output is closed"),
        ("score model.npz - <&-", "standard input is closed"),
        ("score model.npz rows.csv >> rows.csv", "also an input"),
    ],
)
def test_what_the_shell_does_to_a_stream_is_one_line(command, message):
    line = f"{shlex.quote(sys.executable)} -m switchflow {command}"
    done = subprocess.run(line, shell=True, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert re.fullmatch(f"(note: .*\n)*error: .*{message}.*\n", done.stderr)


def test_patterns_are_not_expanded_against_the_folder_on_windows(monkeypatch):
    calls = []
    monkeypatch.setattr(cli, "app", lambda **options: calls.append(options))
    monkeypatch.setattr(progress, "on_command_line", False)
    cli.main()
    assert calls[0]["windows_expand_args"] is False


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
def test_a_model_matches_labels_alike_in_a_frame_and_in_a_file(suffix):
    labels = ("Gentoo", "a  b", "a b", "gentoo", "sea bird")
    givens = [Category("kind", labels)]
    model = affine_sampler([np.arange(5.0)], 1, targets=[Target("mass", UNIT)], givens=givens)
    model.save("labels.npz")
    kinds = [*labels, " a   b", "Sea  Bird"]
    rows = pd.DataFrame({"kind": kinds, "mass": [0, 1, 2, 3, 4, 2, 4]})
    writers = {".csv": rows.to_csv, ".parquet": rows.to_parquet, ".xlsx": rows.to_excel}
    writers[suffix](f"rows{suffix}", index=False)
    for scores in (model.log_prob(rows), table(f"score labels.npz rows{suffix}")["log_prob"]):
        np.testing.assert_allclose(scores, stats.norm.logpdf(0))


def test_an_interrupted_fit_replaces_no_file_of_the_user_s(monkeypatch):
    half = copy.copy(MODEL)
    half.record = {"interrupted": True, "steps": 3}
    monkeypatch.setattr(sf, "fit", mock.Mock(side_effect=Interrupted(2, half)))
    Path("model.interrupted.npz").write_text("precious")
    run("fit rows.csv -t mass -o model.npz", status=130)
    assert Path("model.interrupted.npz").read_text() == "precious"
    assert sf.load("model.interrupted.interrupted.npz").record["steps"] == 3


@pytest.mark.skipif(os.name == "nt", reason="needs /dev/fd")
def test_a_model_is_written_to_a_descriptor(monkeypatch):
    whole = copy.copy(MODEL)
    whole.record = {"rows": 300}
    monkeypatch.setattr(sf, "fit", fit := mock.Mock(return_value=whole))
    with Path("piped.npz").open("ab") as shell:
        run(f"fit rows.csv -t mass -o /dev/fd/{shell.fileno()}")
    assert fit.call_args.kwargs["checkpoint"] is None
    assert sf.load("piped.npz").record == whole.record


def test_infer_reads_its_tables_with_the_usual_options():
    Path("prior.py").write_text("from scipy import stats\nprior = {'rate': stats.norm()}")
    Path("seen.csv").write_text("count;level\n1.234;2\n")
    Path("runs.csv").write_text("rate;count;level\n1.000;2;failed\n")
    infer = "infer --prior prior.py:prior --observed seen.csv --simulations runs.csv -o post.npz"
    assert "seen.csv: row 2, column 'count': '1.234' may be" in error(infer)
    assert "column 'level': 'failed' is not a number" in error(f"{infer} --decimal ,")
