"""A model file gives back what was written, or is refused as damaged."""

import json
from pathlib import Path

import numpy as np
import pytest

from switchflow.flow.model_file import VERSION, is_model_file, read_model, write_model

RELEASED = Path(__file__).parents[1] / "files"
ARRAYS = {"w": np.arange(6.0).reshape(3, 2), "b": np.ones(3)}


def relabelled(source, path, version):
    members = dict(np.load(source))
    header = json.loads(members["header"].tobytes()) | {"version": version}
    np.savez(path, **members | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    return path


@pytest.mark.parametrize("version", [1, 3, 0, -1, None, "2", 2.0, True])
def test_a_version_2_file_under_another_label_is_damaged(tmp_path, version):
    with pytest.raises(ValueError, match="is damaged"):
        read_model(relabelled(RELEASED / "v2/spline_units.npz", tmp_path / "m.npz", version))


@pytest.mark.parametrize("version", range(1, VERSION))
def test_a_new_file_under_an_old_label_is_damaged(tmp_path, version):
    write_model(tmp_path / "m.npz", {"kind": "control"}, ARRAYS)
    with pytest.raises(ValueError, match="is damaged"):
        read_model(relabelled(tmp_path / "m.npz", tmp_path / "m.npz", version))


def test_no_flipped_bit_changes_what_is_read(tmp_path):
    write_model(path := tmp_path / "m.npz", {"kind": "control"}, ARRAYS)
    whole, refusals = path.read_bytes(), []
    for bit in np.random.default_rng(0).permutation(8 * len(whole))[:2000]:
        flipped = bytearray(whole)
        flipped[bit // 8] ^= 1 << bit % 8
        path.write_bytes(flipped)
        try:
            np.testing.assert_equal(read_model(path)[1], ARRAYS)
        except ValueError as error:
            refusals.append(str(error))
    assert len(refusals) > 1000
    assert all("is damaged" in message for message in refusals)


def test_only_models_are_model_files(tmp_path):
    np.savez(tmp_path / "own.npz", header=np.arange(3))
    write_model(tmp_path / "checkpoint", {"kind": "checkpoint"}, ARRAYS)
    assert not any(map(is_model_file, tmp_path.iterdir()))
    assert all(map(is_model_file, RELEASED.glob("v*/*.npz")))
