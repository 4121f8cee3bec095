import numpy as np
import pytest
from scipy import stats

import switchflow as sf
from examples.maps import tri


def log_normal(rows):
    """Decreasing in z, which no flow on a line is."""
    y, z = rows.T
    return 1000 * np.exp(np.sin(y / 10) - (0.2 + y / 200) * z)


def tv(model, y, x, density):
    return np.trapezoid(abs(np.exp(model.log_prob(x[:, None], given=[y])) - density), x)


def test_every_context_meets_the_tolerance_and_the_record_is_true(tmp_path):
    built = sf.from_map(log_normal, {"age": (20, 50)}, {"income": stats.norm()}, tol=0.05)
    built.save(tmp_path / "model.npz")
    model, x = sf.load(tmp_path / "model.npz"), np.linspace(1, 30_000, 60_000)
    assert (list(model.given_names), list(model.target_names)) == (["age"], ["income"])
    table = model.record["by_context"]
    assert [20.0] in table["context"]
    for (y,), said, stderr in list(
        zip(table["context"], table["tv"], table["tv_stderr"], strict=True)
    )[:8]:
        law = stats.lognorm(0.2 + y / 200, scale=1000 * np.exp(np.sin(y / 10)))
        assert tv(model, y, x, law.pdf(x)) == pytest.approx(said, abs=4 * stderr + 5e-4)
    assert model.record["tv"] == max(table["tv"]) <= 0.05
    assert model.quantile(0.5, given=[30]) == pytest.approx(1000 * np.exp(np.sin(3)), rel=0.02)
    with pytest.raises(ValueError, match="outside the model's domain"):
        model.sample(1, given=[51])


def test_equation_1_6_the_context_is_the_image_of_the_first_block():
    model = sf.from_map(
        lambda x: tri(x) * [2, 1], [(0, 1)], [stats.uniform()], method="geometric", pieces=3000
    )
    z = (np.arange(4000) + 0.5) / 4000
    for y in 0.15, 0.8:
        moved, x = (tri(np.column_stack([np.full(len(z), y), z])) * [2, 1]).T
        assert tv(model, moved[0], x, 1 / np.gradient(x, z)) < 0.03


def test_a_correlated_base_and_no_context():
    cov = [[1, 0.6], [0.6, 2]]
    model = sf.from_map(
        lambda z: z[:, ::-1] + 3, [], stats.multivariate_normal([0, 1], cov), method="ridge"
    )
    x = model.sample(100, seed=0)
    assert np.allclose(
        model.log_prob(x), stats.multivariate_normal([0, 1], cov).logpdf(x[:, ::-1] - 3)
    )


@pytest.mark.parametrize(
    ("phi", "contexts", "base", "message"),
    [
        (lambda x: x[:, ::-1], [(0, 1)], [stats.norm()], r"form \(1.6\)"),
        (lambda x: x[:, :2], [(0, 1)] * 2, [stats.norm()], "must return shape"),
        (lambda x: x + x[:, :1] * [0, 1, 0], [(0, 1)] * 2, [stats.norm()], "onto a box"),
        (lambda x: x[:, 1] ** 2, [(0, 1)], [stats.norm()], "folds"),
        (lambda x: x, [(0, 1)], stats.multivariate_t([0, 0]), "independent laws"),
        (lambda x: x, {"x0": (0, 1)}, [stats.norm()], "names of their own"),
    ],
)
def test_bad_requests(phi, contexts, base, message):
    with pytest.raises(ValueError, match=message):
        sf.from_map(phi, contexts, base)


def test_a_trained_zuko_flow_in_float32_is_compiled():
    example = pytest.importorskip("examples.zuko_flow")
    flow = example.trained_flow(steps=60, dim=1)
    model = example.compiled(flow, method="ridge")
    assert max(example.tv_error(model, flow, y, 5000) for y in (-0.95, 0.1, 0.9)) < 0.1


def test_a_trained_zuko_flow_in_the_plane_is_not_taken_to_fold():
    example = pytest.importorskip("examples.zuko_flow")
    flow = example.trained_flow(steps=60)

    def phi(z):
        return example.transport(flow, np.insert(z, 0, 0.5, axis=1))

    assert sf.construct(phi, [(-3, 3)] * 2, "geometric", pieces=2000).error.tv < 0.5
