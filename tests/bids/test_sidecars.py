import json
from pathlib import Path

import pytest

from pgssd.bids.sidecars import entities, read_sidecar, suffix_of
from pgssd.errors import Refusal

IMAGE = "data/sub-01/ses-a/pet/sub-01_ses-a_trc-FDG_pet.nii.gz"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))


def test_a_name_is_entities_and_a_suffix():
    assert entities(Path(IMAGE)) == {"sub": "01", "ses": "a", "trc": "FDG"}
    assert entities(Path("case.7_PET.nii")) == {"case.7": ""}
    assert [suffix_of(Path(name)) for name in (IMAGE, "case.7_PET.NII.GZ", "blood.tsv")] == ["pet", "pet", "blood"]


def test_nearer_sidecars_override_and_others_do_not_apply(tmp_path):
    files = {
        "pet.json": {"Outside": 1},
        "data/pet.json": {"Units": "Bq/mL", "ScanStart": 0, "TimeZero": "08:00:00"},
        "data/trc-FDG_pet.json": {"ScanStart": 10},
        "data/trc-NaF_pet.json": {"OtherTracer": 1},
        "data/sub-01/sub-01_blood.json": {"OtherSuffix": 1},
        "data/sub-01/ses-a/pet/sub-01_ses-a_trc-FDG_run-2_pet.json": {"OtherRun": 1},
        "data/sub-01/ses-a/pet/sub-01_ses-a_trc-FDG_pet.json": {"TimeZero": "09:00:00"},
    }
    write(tmp_path, files)
    assert read_sidecar(tmp_path / IMAGE) == {"Units": "Bq/mL", "ScanStart": 10, "TimeZero": "09:00:00"}
    assert read_sidecar(tmp_path / IMAGE, "blood") == {"OtherSuffix": 1}


def test_sidecars_of_equal_rank_must_agree(tmp_path):
    write(tmp_path, {"data/ses-a_pet.json": {"ScanStart": 0}, "data/trc-FDG_pet.json": {"ScanStart": 10}})
    with pytest.raises(Refusal, match="disagree"):
        read_sidecar(tmp_path / IMAGE)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{\n"Units": Smith}', "line 2, column 10"),
        (b"", "line 1"),
        (b"[1]", "no JSON object"),
        (b'{"a": "\xb5"}', "not UTF-8"),
        (b"[" * 100_000, "damaged"),
    ],
    ids=["syntax", "empty", "list", "encoding", "nesting"],
)
def test_a_damaged_sidecar_is_refused_without_its_name_or_text(tmp_path, content, message):
    (tmp_path / "sub-Smith_pet.json").write_bytes(content)
    with pytest.raises(Refusal, match=message) as refusal:
        read_sidecar(tmp_path / "sub-Smith_pet.nii")
    assert "Smith" not in str(refusal.value)
