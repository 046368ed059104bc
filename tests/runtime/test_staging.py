import errno
import subprocess
import sys
from pathlib import Path

import pytest

from pgssd.errors import Refusal
from pgssd.runtime.staging import staged


@pytest.fixture(params=["new", "existing"])
def output(request, tmp_path):
    if request.param == "existing":
        (tmp_path / "out").mkdir()
    return tmp_path / "out"


def fill(folder):
    (folder / "result.json").write_text("{}")
    (folder / "ki").mkdir()
    (folder / "ki" / "1.dcm").write_text("image")


def tree(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


WHOLE = ["out", "out/ki", "out/ki/1.dcm", "out/result.json"]


def test_results_show_only_at_the_end(output, tmp_path):
    with staged(output) as folder:
        fill(folder)
        assert not (output / "ki").exists() and not (output / "result.json").exists()
    assert tree(tmp_path) == WHOLE


@pytest.mark.parametrize("error", [Refusal, KeyboardInterrupt])
def test_a_failure_leaves_things_as_they_were(output, tmp_path, error):
    before = tree(tmp_path)
    with pytest.raises(error), staged(output) as folder:
        fill(folder)
        raise error
    assert tree(tmp_path) == before


def test_a_mount_point_is_kept_and_filled_from_within(tmp_path):
    (tmp_path / "lost+found").mkdir()
    inode = tmp_path.stat().st_ino
    with staged(tmp_path) as folder:
        assert folder.is_relative_to(tmp_path)
        fill(folder)
    assert tmp_path.stat().st_ino == inode
    assert tree(tmp_path) == ["ki", "ki/1.dcm", "lost+found", "result.json"]


def test_the_record_moves_last_and_a_failed_move_takes_the_rest_back(tmp_path, monkeypatch):
    rename, seen = Path.rename, []

    def fail_on_record(source, target):
        if target == tmp_path / "result.json":
            seen.append((tmp_path / "ki").exists())
            raise OSError(errno.ENOSPC, "No space left on device")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", fail_on_record)
    with pytest.raises(Refusal, match="No space left on device"), staged(tmp_path) as folder:
        fill(folder)
    assert seen == [True] and tree(tmp_path) == []


def test_a_folder_with_content_is_refused_and_left_alone(tmp_path):
    (tmp_path / ".notes").write_text("mine")
    with pytest.raises(Refusal, match="not empty"), staged(tmp_path):
        pytest.fail("The work began.")
    assert tree(tmp_path) == [".notes"]


def test_a_file_that_arrives_meanwhile_is_not_overwritten(output):
    with pytest.raises(Refusal, match="not empty"), staged(output) as folder:
        fill(folder)
        output.mkdir(exist_ok=True)
        (output / "result.json").write_text("mine")
    assert tree(output) == ["result.json"] and (output / "result.json").read_text() == "mine"


@pytest.mark.parametrize(("name", "message"), [("file", "is a file"), ("file/out", "cannot be written")])
def test_a_file_in_the_way_is_refused(tmp_path, name, message):
    (tmp_path / "file").touch()
    with pytest.raises(Refusal, match=message), staged(tmp_path / name):
        pytest.fail("The work began.")


def test_a_second_job_is_refused_and_does_not_disturb_the_first(output, tmp_path):
    with staged(output) as folder:
        fill(folder)
        with pytest.raises(Refusal, match="Another job"), staged(output):
            pytest.fail("The work began.")
    assert tree(tmp_path) == WHOLE


def test_the_next_job_clears_what_a_killed_one_left(output, tmp_path):
    script = (
        "import os, pathlib, sys; from pgssd.runtime.staging import staged\n"
        "with staged(pathlib.Path(sys.argv[1])) as folder: (folder / 'stale.dcm').touch(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script, output], check=True)
    assert list(tmp_path.rglob("stale.dcm"))
    with staged(output) as folder:
        fill(folder)
    assert tree(tmp_path) == WHOLE


def test_a_link_to_a_folder_stays_a_link(output, tmp_path):
    (tmp_path / "link").symlink_to(output)
    with staged(tmp_path / "link") as folder:
        fill(folder)
    assert (tmp_path / "link").is_symlink() and (output / "result.json").exists()
