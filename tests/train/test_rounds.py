"""The rounds of a fit, and the rows that a reverse flow imagines for the second."""

import signal
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import switchflow as sf
from switchflow.sampler.encodings.columns import Category, Number
from switchflow.sampler.encodings.sides import Givens
from switchflow.train import feeding, rehearsal, surrogate
from switchflow.train.batches import Matrices
from switchflow.train.loop import training_mode
from switchflow.train.recipe import Recipe
from switchflow.train.rounds import Round
from switchflow.train.trainer import Trainer

pytestmark = pytest.mark.filterwarnings("ignore:.*training range")


def replicates(rows, seed=0):
    """A mean and a spread, seen through six draws: simple forwards, and hard backwards."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 2))
    return x, x[:, :1] + (0.1 + x[:, 1:] ** 2) * rng.normal(size=(rows, 6))


def nll(model):
    return -model.log_prob(*replicates(4_000, seed=1)).mean()


@pytest.fixture
def rounds(monkeypatch):
    """The rounds after the first that fits go on to."""
    begun, begin = [], Trainer.begin

    def watched(trainer, new):
        if new > Round.FIRST and type(trainer) is Trainer:
            begun.append(new)
        begin(trainer, new)

    monkeypatch.setattr(Trainer, "begin", watched)
    return begun


def test_imagined_rows_follow_the_simulator_and_keep_what_repeats():
    rng = np.random.default_rng(0)
    x, kind, dose = rng.uniform(-1, 1, (2_000, 1)), *rng.integers(2, size=(2, 2_000, 1))
    measured = x**2 + kind + dose * [0.5, -0.5] + [0.1, 0.3] * rng.normal(size=(2_000, 2))
    columns = [Category("kind", ("a", "b")), *(Number(name, (), -9, 9) for name in "uvd")]
    rows = Matrices(x, np.hstack([kind, measured, dose]), 1.5 + x[:, 0], Givens(columns))
    redrawn = surrogate.redrawn_columns(rows)
    assert redrawn.tolist() == [False, True, True, False]
    with training_mode():
        more = surrogate.with_imagined(rows, redrawn, Recipe.for_table(2_000, 1, 0.4), rng)
    order = x[:, 0].argsort()
    source = rows[order[np.searchsorted(x[order, 0], more.x[:, 0])]]
    assert_array_equal(more.y[:, ~redrawn], source.y[:, ~redrawn])
    assert_array_equal(more.weights, source.weights)
    new = more[more.y[:, 1] != source.y[:, 1]]
    assert len(new) / len(more) == pytest.approx(2 / 3)
    noise = new.y[:, 1:3] - new.x**2 - new.y[:, :1] - new.y[:, 3:] * [0.5, -0.5]
    assert_allclose(noise.mean(axis=0), 0, atol=0.03)
    assert_allclose(noise.std(axis=0), [0.1, 0.3], rtol=0.15)


def test_rows_with_a_code_in_the_context_are_copied_as_they_are():
    x, y = replicates(1_000)
    y[:30, 2] = 0
    rows = Matrices(x, y, np.ones(1_000))
    redrawn, rng = surrogate.redrawn_columns(rows), np.random.default_rng(0)
    assert redrawn.all()
    with training_mode():
        more = surrogate.with_imagined(rows, redrawn, Recipe.for_table(1_000, 2, 0.1), rng)
    coded = np.isin(more.x[:, 0], x[:30, 0])
    assert coded.mean() == pytest.approx(0.03)
    assert_array_equal(coded, more.y[:, 2] == 0)
    assert np.isin(more.y[coded], y[:30]).all()


def test_imagined_rows_gain_accuracy_and_misleading_ones_cost_none(monkeypatch, rounds):
    table = replicates(2_000)
    helped = nll(sf.fit(*table, effort=0.6))
    assert rounds == [Round.IMAGINED]

    monkeypatch.setattr(feeding, "with_imagined", lambda rows, *_: replace(rows, y=rows.y[::-1]))
    misled = nll(sf.fit(*table, effort=0.6))
    assert rounds[1:] == [Round.IMAGINED, Round.REPEAT]

    monkeypatch.setattr(surrogate, "_MOST_COLUMNS", 0)
    alone = nll(sf.fit(*table, effort=0.6))
    assert rounds[3:] == [Round.REPEAT]
    assert helped < alone - 0.05
    assert misled == pytest.approx(alone, abs=0.05)


def test_no_reverse_flow_sees_the_rows_that_judge_it(monkeypatch):
    sizes = []

    def watched(rows, *_):
        sizes.append(len(np.unique(rows.x[:, 0])))
        return rows

    for module in (feeding, rehearsal):
        monkeypatch.setattr(module, "with_imagined", watched)
    sf.fit(*replicates(2_000), effort=0.05)
    sf.fit(*replicates(1_200), effort=0.05)
    assert sizes[:4] == [1_800, 1_000, 1_000, 1_000]


@pytest.mark.parametrize("rows", [1_400, 2_000])
def test_a_fit_resumes_from_any_round(rows, monkeypatch, tmp_path, rounds):
    table, advance, stepped, unlucky = replicates(rows), Trainer.advance, [], [0]

    def counted(trainer):
        if type(trainer) is Trainer:
            stepped.append(trainer.round)
            if len(stepped) == unlucky[0]:
                signal.raise_signal(signal.SIGINT)
        advance(trainer)

    monkeypatch.setattr(Trainer, "advance", counted)
    whole = sf.fit(*table, effort=0.1)
    assert Round.IMAGINED in rounds
    # The reverse flow's steps lie between the two rounds'.
    moments = len(stepped) - stepped[::-1].index(Round.FIRST), stepped.index(Round.IMAGINED) - 5
    moments += (len(stepped) - 5,)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for unlucky[0] in moments:
            stepped.clear()
            options = {"effort": 0.1, "checkpoint": tmp_path / str(unlucky[0]), "resume": True}
            with pytest.raises(KeyboardInterrupt) as stopped:
                sf.fit(*table, **options)
            assert stopped.value.model.record["interrupted"]
            resumed = sf.fit(*table, **options)
            assert (nll(resumed), resumed.record) == (nll(whole), whole.record)
    finally:
        signal.signal(signal.SIGINT, before)
