"""The scores that the manual's figures rest on."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import scores


def test_few_draws_give_the_crps_of_a_normal_without_bias():
    x = np.random.default_rng(0).normal(size=(50_000, 4))
    assert scores.crps(x[:, 1:], x[:, 0]).mean() == pytest.approx(np.pi**-0.5, abs=0.01)


def test_ranks_are_uniform_when_most_draws_tie():
    rng = np.random.default_rng(0)
    x = rng.poisson(0.5, (50_000, 20))
    counts = np.histogram(scores.ranks(x[:, 1:], x[:, 0], rng), 10, (0, 1))[0]
    assert counts == pytest.approx(5_000, rel=0.05)


def test_repeating_rows_does_not_shrink_the_standard_error():
    values = pd.Series(np.random.default_rng(0).normal(size=100))
    assert scores.standard_error(pd.concat([values] * 3)) == pytest.approx(values.sem())
