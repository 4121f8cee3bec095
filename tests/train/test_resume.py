import errno
import re
import signal
from pathlib import Path

import numpy as np
import pytest

import switchflow as sf
from switchflow.data import statistics
from tests.cli.running import error, run
from tests.train.children import SMALL_SAMPLE, Child
from tests.train.curved import curved, score

GIVEN = ["y", "kind"]
FIT = "fit t.parquet -t a,b -g y,kind --effort 0.03 -o m.npz"
ALWAYS = f"{FIT} --checkpoint-every 0.005"
TABLE = curved(8000)


@pytest.fixture(scope="module")
def _small_sample():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(statistics, "SAMPLE_ROWS", SMALL_SAMPLE)
        yield


@pytest.fixture(scope="module")
def earlier(_small_sample):
    return sf.fit(TABLE, GIVEN, effort=0.001)


@pytest.fixture(scope="module")
def undisturbed(_small_sample, earlier, tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "t.parquet"
    TABLE.to_parquet(path)
    model = sf.fit(path, GIVEN, effort=0.03)
    assert score(model) > score(earlier) + 0.1
    return score(model)


@pytest.fixture(autouse=True)
def _folder_with_a_table_and_a_model(tmp_path, monkeypatch, earlier):
    monkeypatch.chdir(tmp_path)
    TABLE.to_parquet("t.parquet")
    earlier.save("m.npz")
    Path("scratch").mkdir()


def child(command, *accident):
    return Child(command, accident, {"TMPDIR": str(Path("scratch").resolve())}).wait()


def check_resumes(undisturbed):
    run(f"{FIT} --resume")
    assert score(sf.load("m.npz")) == undisturbed
    assert not Path("m.npz.checkpoint").exists()


@pytest.mark.parametrize(
    ("command", "moment", "count", "has_checkpoint"),
    [
        (ALWAYS, "shuffle", 1, False),
        (f"{FIT} --checkpoint-every 0", "write", 1, False),
        (f"{FIT} --checkpoint-every 0", "write", 3, True),
        (ALWAYS, "finish", 1, True),
        (FIT, "write", 1, False),
    ],
)
def test_a_kill_harms_nothing(command, moment, count, has_checkpoint, earlier, undisturbed):
    assert child(command, moment, count, signal.SIGKILL)[0] == -signal.SIGKILL
    assert score(sf.load("m.npz")) == score(earlier)
    assert Path("m.npz.checkpoint").exists() == has_checkpoint
    assert not list(Path("scratch").iterdir())
    check_resumes(undisturbed)


def test_a_full_disk_keeps_the_earlier_model_and_checkpoint(earlier, undisturbed):
    status, said = child(f"{FIT} --checkpoint-every 0", "write", 2, "full")
    assert status == 1
    assert said.count("the checkpoint m.npz.checkpoint was not written") == 1
    assert re.search(r"error: cannot write m\.npz: .*--resume", said)
    assert score(sf.load("m.npz")) == score(earlier)
    assert not [*Path().glob(".*"), *Path("scratch").iterdir()]
    check_resumes(undisturbed)


def test_ctrl_c_while_the_table_is_shuffled_exits_at_once():
    assert child(FIT, "shuffle", 1, signal.SIGINT)[0] == 128 + signal.SIGINT
    assert not Path("m.interrupted.npz").exists()


def test_a_full_scratch_disk_is_named():
    status, said = child(FIT, "shuffle", 1, "full")
    assert status == 1
    assert "set TMPDIR" in said


def test_a_model_that_cannot_be_written_is_rescued(monkeypatch, undisturbed):
    save = sf.Sampler.save

    def full_here(model, path):
        if Path(path).name == "m.npz":
            raise OSError(errno.ENOSPC, "No space left on device")
        save(model, path)

    monkeypatch.setattr(sf.Sampler, "save", full_here)
    monkeypatch.setattr("tempfile.tempdir", "scratch")
    line = error(FIT)
    [rescued] = Path("scratch").iterdir()
    assert rescued.name in line
    assert score(sf.load(rescued)) == undisturbed


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_the_best_model_beside_an_earlier_one(number, earlier, undisturbed):
    status, said = child(f"{FIT} --checkpoint-every 0", "write", 2, number)
    assert status == 128 + number
    assert "after 40 steps. Wrote the best model so far to m.interrupted.npz" in said
    assert score(sf.load("m.npz")) == score(earlier) < score(sf.load("m.interrupted.npz"))
    assert "--resume" in error(FIT)
    check_resumes(undisturbed)


def test_an_interrupted_model_takes_a_free_name_or_that_of_another_such(signal_at):
    Path("m.npz").unlink()
    for step in (20, 40):
        signal_at(1)
        run(f"{FIT} --resume --checkpoint-every 0", status=130)
        assert sf.load("m.npz").record.items() >= {"steps": step, "interrupted": True}.items()


@pytest.mark.parametrize("rows", [300, 2500, 8000])
def test_python_gets_the_interrupt_with_the_model_and_resumes_exactly(rows, signal_at):
    options = {"given": GIVEN, "effort": 0.06, "checkpoint": "state"}
    expected = sf.fit(TABLE[:rows], **options)
    assert not Path("state").exists()
    signal_at(1)
    with pytest.raises(KeyboardInterrupt, match="after 20 steps") as caught:
        sf.fit(TABLE[:rows], **options, checkpoint_every=0)
    assert np.isfinite(score(caught.value.model))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    resumed = sf.fit(TABLE[:rows], **options, resume=True)
    assert (score(resumed), resumed.record) == (score(expected), expected.record)


def test_the_callers_own_handler_stays_in_charge(signal_at):
    signal_at(1, signal.SIGTERM)
    received, options = [], {"effort": 0.03, "checkpoint": "state", "checkpoint_every": 0}
    before = signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    try:
        assert "interrupted" not in sf.fit(TABLE, GIVEN, **options).record
    finally:
        signal.signal(signal.SIGTERM, before)
    assert received == [signal.SIGTERM]


def test_a_checkpoint_of_anything_else_is_refused_and_left_alone():
    options = {"given": GIVEN, "effort": 0.001, "checkpoint": "state", "resume": True}
    sf.fit(TABLE, **options, checkpoint_every=0)
    before, changed = Path("state").read_bytes(), TABLE.copy()
    changed.loc[7000, "b"] += 1e-9
    for table, others, message in [
        (changed, {}, "a table with other values"),
        (TABLE[:-1], {}, "8,000 rows, not 7,999"),
        (TABLE, {"weights": np.arange(8000) + 1}, "a table with other values"),
        (TABLE, {"seed": 1}, "seed 0, not 1"),
        (TABLE, {"bounds": {"a": (-9, 9)}}, "bounds"),
        (TABLE, {"resume": False}, "holds an earlier fit"),
        (TABLE, {"checkpoint": "m.npz"}, "not a checkpoint"),
        (TABLE, {"checkpoint": "t.parquet"}, "not a checkpoint"),
        (TABLE, {"checkpoint": "nowhere/state"}, "no folder"),
        (TABLE, {"checkpoint": None}, "needs the path"),
    ]:
        with pytest.raises(ValueError, match=message):
            sf.fit(table, **options | others)
    assert Path("state").read_bytes() == before
    with np.load("state", allow_pickle=False) as arrays:
        assert all(arrays[name].dtype.kind in "fiu" for name in arrays)
