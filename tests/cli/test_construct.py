import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import switchflow as sf
from examples import maps
from switchflow.cli import app

MAPS = Path(maps.__file__)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "nothing")


def run(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def test_the_command_builds_what_the_function_builds():
    options = "--domain 0:1,0:0.5 --domain 0:0.5,0:1 --method geometric --pieces 900 --p 3 --seed 2"
    density = "--density", f"{MAPS}:ripple"
    result = run("construct", f"{MAPS}:comp", *options.split(), *density, "-o", "c.npz", "--json")
    ell = [[(0, 1), (0, 0.5)], [(0, 0.5), (0, 1)]]
    built = sf.construct(maps.comp, ell, "geometric", 900, None, maps.ripple, 3, 2)
    assert json.loads(result.stdout)["lp"] == built.error.lp
    assert np.array_equal(sf.load("c.npz").w, built.control.w)
    assert str(len(built.control)) in run("info", "c.npz").stdout
    assert len(run("sample", "c.npz", "--domain", "0:0.5,0:1", "-n", 5).stdout.splitlines()) == 6


@pytest.mark.parametrize("method", ["auto", "geometric", "maurey", "ridge"])
def test_every_method_prints_its_errors(method):
    options = "--domain", "-0.5:1", "--method", method, "--tol", 0.2, "-o", "c.npz"
    result = run("construct", f"{MAPS}:tri", *options)
    assert result.exit_code == 0, result.output
    assert "L2 error" in result.stdout
    assert sf.measure(maps.tri, sf.load("c.npz"), (-0.5, 1)).tv < 0.2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mine.py", "file.py:name"),
        ("absent.py:phi", "absent.py: No such file"),
        ("mine.py:other", "no function 'other'; it has: phi, wrong"),
        ("mine.py:wrong", "mine.py, line 4: IndexError"),
        ("broken.py:phi", "broken.py, line 1"),
        ("mine.py:phi -o mine.py", "also an input"),
        ("mine.py:phi --method best", "method must be"),
        ("mine.py:phi --domain 0:1,0:1", "one dimension"),
        ("mine.py:phi --method geometric --tol 1e-4 --pieces 20", "not reached"),
    ],
)
def test_mistakes_end_in_one_line(arguments, message):
    Path("mine.py").write_text("def phi(x):\n  return x + x**3\ndef wrong(x):\n  return x[:, 3]\n")
    Path("broken.py").write_text("def phi(x:\n")
    result = run("construct", "--domain", "0:1", "-o", "c.npz", *arguments.split())
    assert result.exit_code == 1
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert not Path("c.npz").exists()


def test_a_law_a_jacobian_and_an_inverse_come_from_the_file():
    Path("own.py").write_text(
        "import numpy as np\nfrom scipy import stats\n"
        "base, phi, slope, back = [stats.norm()], np.sinh, np.cosh, np.arcsinh\n"
    )
    options = "--domain -3:3 --density own.py:base --jacobian own.py:slope --inverse own.py:back"
    result = run("construct", "own.py:phi", *options.split(), "--pieces", 30, "--json")
    figures = json.loads(result.stdout)
    assert figures["lp"] < figures["lp_domain"] / 6**0.5 < figures["sup"]
    assert figures["tv"] < 0.05
    wrong = run("construct", "own.py:phi", "--domain", "-3:3", "--inverse", "own.py:slope")
    assert "inverse does not undo phi" in wrong.output


def test_a_function_in_the_place_of_a_law_is_one_line():
    result = run("infer", "--likelihood", f"{MAPS}:ripple", "--prior", f"{MAPS}:ripple", "-o", "p")
    assert (result.exit_code, result.stderr[:21]) == (1, "error: prior must be ")
