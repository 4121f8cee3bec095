"""However a model file is edited, it is refused as damaged or gives finite results."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest

import switchflow as sf
from switchflow.flow.conditional import ConditionalControl
from switchflow.flow.model_file import read_model, write_model
from switchflow.sampler.encodings.bijections import Standard
from switchflow.sampler.encodings.columns import Target
from switchflow.sampler.posterior import Posterior, WeightedPoints
from switchflow.sampler.simulated import SimulatedPosterior, Simulations
from tests import models

pytestmark = pytest.mark.filterwarnings("ignore:.*repeat points")


def posterior(simulated):
    rng = np.random.default_rng(0)
    flow = ConditionalControl.ignoring_context(sf.blocks.affine([[2.0, 0.0], [1.0, 1.0]]), 0)
    targets = [Target(name, (Standard(1.0, 2.0),)) for name in "ab"]
    x, y = rng.normal(size=(2, 40, 2))
    points = WeightedPoints(x, np.full(40, 1 / 40), *y.T)
    record = {"log_evidence": -1.0, "log_evidence_error": 0.1, "p_value": 0.5, "outputs": None}
    record["best"] = [0.0, 0.0]
    if not simulated:
        return Posterior(flow, targets, points, record)
    own = y[:1], Simulations(x, y), rng.random((9, 3))
    return SimulatedPosterior(flow, targets, points, record, *own)


def joint():
    x = np.random.default_rng(0).normal(size=60)
    return sf.fit_joint({"x": x, "sign": np.where(x > 0, "plus", "minus")}, effort=0.01)


# Those that were released without a checksum.
RELEASED = sorted((Path(__file__).parents[1] / "files").glob("v[12]/*.npz"))
MODELS = {
    "folds": lambda: models.random_sampler("mirrors", "hours", "after", "capped"),
    "every encoding": lambda: models.random_sampler("walls", "gaps", "masses", "levels", "counts"),
    "gaps": models.incomplete_sampler,
    "one target": lambda: models.random_sampler("reach"),
    "heaps": lambda: models.random_sampler("heaps"),
    "labels": models.with_labels,
    "posterior": lambda: posterior(simulated=False),
    "simulated": lambda: posterior(simulated=True),
    "from a density": models.boxed,
    "control": lambda: sf.blocks.affine([[2.0, 0.0], [1.0, 1.0]], [0.0, 5.0]),
} | {f"{path.parent.name}/{path.stem}": lambda path=path: sf.load(path) for path in RELEASED}

EDITS = 100
VALUES = [
    None,
    0,
    -1,
    1,
    2,
    0.5,
    1e308,
    -1e308,
    5e-324,
    10**400,
    np.nan,
    True,
    "",
    "log",
    [],
    [0],
    {},
]
CHANGES = [
    *(lambda a, by=by: a * by for by in (0, -1, 3, 100, 1e150, 1e308, np.nan, 1j)),
    *(lambda a, kind=kind: a.astype(kind) for kind in (np.float16, np.int8, bool, str)),
    lambda a: a + 1e6,
    lambda a: a[:-1],
    lambda a: a[..., :0],
    lambda a: a[::-1],
    lambda a: a[None],
    np.transpose,
    np.sum,
]


def places(value):
    """Each (container, key) within a JSON value."""
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    return [place for key in keys for place in [(value, key), *places(value[key])]]


@np.errstate(all="ignore")
def edited(header, arrays, rng):
    header, arrays = copy.deepcopy(header), dict(arrays)
    in_header = rng.random() < 0.7
    options = places(header) if in_header else [(arrays, name) for name in arrays]
    container, key = options[rng.integers(len(options))]
    if rng.random() < 0.1:
        del container[key]
    elif in_header:
        others = [
            *VALUES,
            *(copy.deepcopy(c[k]) for c, k in rng.choice(np.array(options, object), 5)),
        ]
        container[key] = others[rng.integers(len(others))]
    else:
        container[key] = np.asarray(CHANGES[rng.integers(len(CHANGES))](container[key]))
    return header, arrays


def write_raw(path, header, arrays):
    np.savez(path, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def results(model, rng):
    if isinstance(model, sf.Control):
        return [model(rng.normal(size=(20, model.dim)))]
    given = {
        c.name: c.labels[-1] if c.labels else 0.7 * c.low + 0.3 * c.high
        for c in model.givens.columns
    }
    try:
        draws = np.asarray(model.sample(20, given=given, seed=rng))
    except ValueError as error:
        if not any(cause in str(error) for cause in ("model's domain", "leave it no value")):
            raise
        return []
    numbers = [j for j, column in enumerate(model.targets.columns) if not column.labels]
    return [draws[:, numbers].astype(float), model.log_prob(draws, given)]


@pytest.mark.parametrize("name", MODELS)
def test_any_edit_of_a_file_without_a_checksum(name, tmp_path):
    MODELS[name]().save(path := tmp_path / "model.npz")
    header, arrays = read_model(path)
    write_raw(path, header := header | {"version": 2}, arrays)
    rng, refusals = np.random.default_rng(0), []
    assert type(sf.load(path)) is type(MODELS[name]())
    for _ in range(EDITS):
        write_raw(path, *edited(header, arrays, rng))
        try:
            model = sf.load(path)
        except ValueError as error:
            refusals.append(str(error))
        else:
            assert all(np.isfinite(result).all() for result in results(model, rng))
    assert EDITS / 3 < len(refusals) < EDITS
    assert all("is damaged" in message or "upgrade" in message for message in refusals)


# No joint model is read without its checksum.
@pytest.mark.parametrize("make", [*MODELS.values(), joint], ids=[*MODELS, "joint"])
def test_any_edit_of_a_file_with_a_checksum(make, tmp_path):
    make().save(path := tmp_path / "model.npz")
    arrays, rng = dict(np.load(path)), np.random.default_rng(0)
    header = json.loads(arrays.pop("header").tobytes())
    for _ in range(30):
        write_raw(path, *(edit := edited(header, arrays, rng)))
        try:
            np.testing.assert_equal(edit, (header, arrays))
        except (AssertionError, TypeError):
            with pytest.raises(ValueError, match=r"is damaged|upgrade"):
                sf.load(path)


@pytest.mark.parametrize("scale", [0, None, -1.0, "1"])
def test_a_checksum_does_not_vouch_for_a_field(scale, tmp_path):
    models.random_sampler("standard").save(path := tmp_path / "model.npz")
    header, arrays = read_model(path)
    header["targets"][0]["warps"][0]["scale"] = scale
    write_model(path, header, arrays)
    with pytest.raises(ValueError, match="is damaged: the scale of an encoding cannot be"):
        sf.load(path)
