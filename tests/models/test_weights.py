import json
import shutil

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from pgssd.errors import Refusal
from pgssd.models.denoisers import load_denoiser
from pgssd.models.weights_file import SHIPPED, Weights
from support.simulated import abdomen

DEFAULT = SHIPPED / "pgssd.safetensors"


@pytest.mark.parametrize("path", sorted(SHIPPED.rglob("*.safetensors")), ids=lambda path: path.stem)
def test_shipped_weights_are_small_and_survive_a_round_trip(path, tmp_path):
    assert path.stat().st_size < 10e6
    weights = Weights.load(path)
    weights.save(tmp_path / "copy.safetensors")
    again = Weights.load(tmp_path)
    assert (again.sha256, again.description) == (weights.sha256, weights.description)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1000], "missing or damaged"),
        (lambda data: b"", "missing or damaged"),
        (lambda data: data[:-1000] + bytes([data[-1000] ^ 1]) + data[-999:], "checksum"),
    ],
)
def test_damaged_weights_are_refused(damage, message, tmp_path):
    (tmp_path / "weights.safetensors").write_bytes(damage(DEFAULT.read_bytes()))
    with pytest.raises(Refusal, match=message):
        load_denoiser(weights=tmp_path / "weights.safetensors")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "format version 1"),
        ({"steps": 0}, "trained pgssd weights"),
        ({"architecture": {"name": "pgssd", "width": 8, "recurrent": True}}, "do not match"),
    ],
)
def test_weights_that_contradict_their_description_are_refused(change, message, tmp_path):
    with safe_open(DEFAULT, "pt") as file:
        header = file.metadata()
    header["pgssd"] = json.dumps(json.loads(header["pgssd"]) | change)
    save_file(load_file(DEFAULT), tmp_path / "weights.safetensors", header)
    with pytest.raises(Refusal, match=message):
        load_denoiser(weights=tmp_path)


def test_missing_ambiguous_and_misplaced_weights_are_refused(tmp_path):
    with pytest.raises(Refusal, match="missing"):
        load_denoiser(weights=tmp_path / "none.safetensors")
    for name in "ab":
        shutil.copy(DEFAULT, tmp_path / f"{name}.safetensors")
    with pytest.raises(Refusal, match="2 weights files"):
        load_denoiser(weights=tmp_path)
    with pytest.raises(Refusal, match="Use --denoiser pgssd"):
        load_denoiser("paper", weights=DEFAULT)
    with pytest.raises(Refusal, match="uses no weights"):
        load_denoiser("hypr", weights=DEFAULT)


def test_a_study_outside_the_training_range_is_flagged():
    assert load_denoiser().warnings(abdomen().study) == []
    assert "pixel size in mm, 8," in load_denoiser().warnings(abdomen(voxel_mm=8.0).study)[0]
