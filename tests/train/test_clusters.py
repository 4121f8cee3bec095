"""Separate tight clusters keep their draws, and the space between them stays empty."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import switchflow as sf
from switchflow.train.clusters import find_clusters, members
from switchflow.train.merging import merging

ROWS, WIDTH = 3_000, 0.05
TOWNS = np.random.default_rng(0).uniform(0, 14, (12, 2))
LATTICE = 2.0 * np.indices((4, 4)).reshape(2, -1).T
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:.*training range")


@pytest.mark.parametrize(
    ("centres", "choice", "drift"),
    [(TOWNS, 0, 0), (LATTICE, 0, 0), (TOWNS[:, :1], 0, 0), (TOWNS, 2, 0), (TOWNS, 0, 2)],
    ids=["towns", "lattice", "line", "chosen by the context", "moved by the context"],
)
def test_draws_stay_in_the_clusters(centres, choice, drift):
    rng = np.random.default_rng(1)
    y = rng.uniform(-1, 1, (2 * ROWS, 1))
    logits = choice * y * rng.normal(size=len(centres)) - np.log(1 + np.arange(len(centres)))
    x = centres[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)] + drift * y
    x += WIDTH * rng.normal(size=x.shape)
    old, new = (y[:ROWS], y[ROWS:]) if choice or drift else (None, None)
    model = sf.fit(x[:ROWS], old, effort=0.5)

    def offsets(points):
        return (points - drift * y[ROWS:])[:, None] - centres

    draws = model.sample(ROWS, seed=0) if new is None else model.sample(1, new, seed=0)[:, 0]
    assert (np.linalg.norm(offsets(draws), axis=2).min(axis=1) > 5 * WIDTH).mean() < 0.01
    within = stats.norm.logpdf(offsets(x[ROWS:]), scale=WIDTH).sum(axis=2)
    truth = special.logsumexp(special.log_softmax(logits[ROWS:], axis=1) + within, axis=1).mean()
    assert truth - 0.2 < model.log_prob(x[ROWS:], new).mean() < truth + 0.02
    assert model.record["held_out_nll"] == pytest.approx(-truth, abs=0.3)
    assert np.isfinite(
        model.log_prob(np.full((1, x.shape[1]), 7.0), None if new is None else [0.0])
    ).all()


def test_merged_clusters_are_standard_normal_whatever_their_shapes():
    rng = np.random.default_rng(2)
    labels = rng.integers(6, size=2 * ROWS)
    shapes = 0.02 * (np.eye(3) + np.tril(rng.uniform(-0.7, 0.7, (6, 3, 3))))
    x = rng.normal(size=(6, 3))[labels]
    x += np.einsum("nij,nj->ni", shapes[labels], rng.normal(size=x.shape))
    # Weights that halve three of the clusters.
    weights = np.where(labels < 3, 0.5, 1.0)
    tree = find_clusters(x)
    assert sorted(labels[rows].mean() for rows in members(tree, x)) == list(range(6))
    control = merging(tree, x, weights)[0]
    z = control(x[rng.random(len(x)) < weights])
    assert_allclose(np.cov(z.T), np.eye(3), atol=0.07)
    assert max(stats.kstest(column, "norm").statistic for column in z.T) < 0.03
    assert_allclose(control.inverse(control(x)), x, atol=1e-6)


@pytest.mark.parametrize("law", ["normal", "standard_cauchy", "random", "exponential"])
def test_one_mode_is_not_cut_even_if_its_rows_repeat(law):
    x = getattr(np.random.default_rng(3), law)(size=(300, 3))
    assert find_clusters(x) is None
    assert find_clusters(x.repeat(20, axis=0)) is None
