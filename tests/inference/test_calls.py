"""Failing functions, executors and checkpoints."""

import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pytest
from scipy import stats

import switchflow as sf

PRIOR = {"a": stats.norm(), "b": stats.norm()}
# Workers can import this without the tests.
GAUSSIAN = stats.multivariate_normal([0.5, 0.0], 0.1).logpdf
run = partial(sf.from_likelihood, prior=PRIOR, ess=1_000)


@pytest.fixture(scope="module")
def expected():
    return run(GAUSSIAN)


def assert_same(one, other):
    assert one.record == other.record
    np.testing.assert_array_equal(one.points.x, other.points.x)


def test_a_process_pool_gives_the_same_result_and_its_death_loses_no_call(expected):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert_same(run(GAUSSIAN, executor=pool), expected)
        with pytest.raises(sf.NotConverged) as stopped:
            run(GAUSSIAN, max_calls=2_000)
        # A worker that dies, as by a segmentation fault, breaks the whole pool.
        pool.submit(os._exit, 1)
        with pytest.raises(sf.CallError, match="BrokenProcessPool") as caught:
            run(GAUSSIAN, executor=pool, resume=stopped.value.calls)
    assert len(caught.value.calls) == 2_000


def test_a_dask_cluster_gives_the_same_result(expected):
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **options)
    with cluster, Client(cluster) as client:
        assert_same(run(GAUSSIAN, executor=client.get_executor()), expected)


def test_a_function_of_one_point(expected):
    def log_likelihood(point):
        a, b = point
        return -5 * ((a - 0.5) ** 2 + b**2) - np.log(0.2 * np.pi)

    assert run(log_likelihood, vectorized=False).log_evidence == pytest.approx(
        expected.log_evidence
    )
    with pytest.raises(sf.CallError, match="vectorized=False"):
        run(log_likelihood)
    with pytest.raises(sf.CallError, match=r"shape \(2,\), not \(32,\).* a = .*vectorized=False"):
        run(lambda x: -(x[0] ** 2))


def test_a_function_may_overwrite_its_points(expected):
    def log_likelihood(x):
        values, x[:] = GAUSSIAN(x), 0
        return values

    assert_same(run(log_likelihood), expected)


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("fault", ["nan", "inf", "ZeroDivisionError"])
def test_a_fault_names_its_point_and_loses_no_call(fault, threads, expected):
    def faulty(x):
        if (bad := x[:, 0] > 2.8).any():
            return np.where(bad, float(fault) if fault[0] != "Z" else 1 / 0, GAUSSIAN(x))
        return GAUSSIAN(x)

    with ThreadPoolExecutor(2) as pool, pytest.raises(sf.CallError, match=fault) as caught:
        run(faulty, executor=pool if threads else None)
    error = caught.value
    assert error.point[0] > 2.8
    assert f"a = {error.point[0]}, b = {error.point[1]}" in str(error)
    assert len(error.calls) > 0
    np.testing.assert_allclose(error.calls.values, GAUSSIAN(error.calls.x))
    assert run(GAUSSIAN, resume=error.calls).log_evidence == pytest.approx(expected.log_evidence)


KILLED = """
import os, signal, switchflow as sf
from scipy import stats
gaussian, seen = stats.multivariate_normal([0.5, 0.0], 0.1).logpdf, []
def log_likelihood(x):
    seen.extend(x)
    if len(seen) > 2_500:
        os.kill(os.getpid(), signal.SIGTERM)
    return gaussian(x)
prior = {"a": stats.norm(), "b": stats.norm()}
sf.from_likelihood(log_likelihood, prior, ess=1_000, checkpoint="c")
"""


def test_a_killed_run_goes_on_without_repeating_calls(tmp_path, expected):
    assert subprocess.run(
        [sys.executable, "-c", KILLED], cwd=tmp_path, capture_output=True
    ).returncode
    seen = []
    resumed = run(lambda x: seen.extend(x) or GAUSSIAN(x), checkpoint=tmp_path / "c", resume=True)
    assert_same(resumed, expected)
    assert len(seen) == expected.record["calls"] - 2_480 + 5


def test_calls_reach_the_disk_while_the_run_lasts(tmp_path):
    found = []
    path = tmp_path / "calls"
    run(lambda x: found.append(path.exists()) or GAUSSIAN(x), checkpoint=path, checkpoint_every=0)
    assert found[:2] == [False, True]


def test_a_checkpoint_of_another_problem_is_refused_and_kept(tmp_path):
    path = tmp_path / "calls"
    run(GAUSSIAN, checkpoint=path)
    before = path.read_bytes()
    for options, message in [
        ({"resume": False}, "calls of an earlier run"),
        ({"seed": 1}, "the seed 0, not 1"),
        ({"prior": PRIOR | {"b": stats.norm(0, 1.01)}}, "another prior"),
        ({"prior": PRIOR | {"b": stats.t(30)}}, "another prior"),
        ({"prior": {"a": stats.norm()}}, "the parameters"),
        ({"log_likelihood": lambda x: GAUSSIAN(x - 0.001)}, "another likelihood"),
    ]:
        with pytest.raises(ValueError, match=message):
            run(**{"log_likelihood": GAUSSIAN, "checkpoint": path, "resume": True} | options)
    assert path.read_bytes() == before
    path.write_text("notes")
    with pytest.raises(ValueError, match="not a checkpoint"):
        run(GAUSSIAN, checkpoint=path, resume=True)
