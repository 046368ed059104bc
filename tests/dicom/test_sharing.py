"""How the reading is divided, and which way a header is parsed, change nothing."""

import time
from dataclasses import astuple, replace

import numpy as np
import pytest
from pydicom import dcmwrite, uid

from pgssd.dicom.reading import pixels
from pgssd.dicom.reading import scan as scanning
from pgssd.runtime import workers
from pgssd.runtime.progress import silent
from support.scanner import assert_refused, early_bed, enhanced, read, save, scan


@pytest.fixture
def leave_to_workers(monkeypatch):
    """Once called, other processes get every batch that they can do."""

    def leave():
        iterate = workers.Workers.__iter__

        def late(self):
            while self._waiting and any(feeder.is_alive() for _, feeder in self._workers):
                time.sleep(0.01)
            assert self._workers
            return iterate(self)

        monkeypatch.setattr(workers, "cores", lambda: 3)
        monkeypatch.setattr(workers, "_START_SECONDS", 1e-12)
        monkeypatch.setattr(workers.Workers, "__iter__", late)
        monkeypatch.setattr(scanning, "_BATCH_FILES", 20)
        monkeypatch.setattr(pixels, "_BATCH_IMAGES", 5)

    return leave


@pytest.fixture(scope="module")
def jumble(tmp_path_factory):
    folder, images = tmp_path_factory.mktemp("jumble"), scan(per_pass=True) + early_bed()
    for image in images[::5]:
        image.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    for image in images[1::5]:
        image.compress(uid.RLELossless)
    for image in images[2::15]:
        image.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    for image in images[3::15]:
        image["RadiopharmaceuticalInformationSequence"].is_undefined_length = True
    images[4].SOPClassUID = uid.CTImageStorage
    paths = save([*images, enhanced(scan())], folder)
    for image, path in zip(images[9::20], paths[9::20], strict=False):  # the meta information misstates the syntax
        dcmwrite(path, image, implicit_vr=True, little_endian=True, force_encoding=True)
    for count, path in enumerate(paths[10:90:7]):
        path.write_bytes(path.read_bytes()[: -1 - 97 * count])
    return folder


def found(folder):
    result = scanning.scan_folder(folder, silent)
    firsts = {id(image.header): image.path for image in reversed(result.images)}
    images = [astuple(replace(image, header=firsts[id(image.header)])) for image in result.images]
    return images, result.other_files, result.damaged


def test_bare_elements_give_what_whole_datasets_give(jumble, monkeypatch):
    parsed, dcmread = [], scanning.dcmread
    monkeypatch.setattr(scanning, "dcmread", lambda *file, **options: parsed.append(1) or dcmread(*file, **options))
    images, other_files, damaged = found(jumble)
    assert other_files and damaged and len(parsed) < len(images) / 2
    monkeypatch.setattr(scanning, "_BATCH_FILES", 1)
    assert found(jumble) == (images, other_files, damaged)


def test_other_processes_find_the_same(jumble, leave_to_workers, monkeypatch):
    alone = found(jumble)
    leave_to_workers()
    monkeypatch.delattr(scanning, "_scan_file")
    assert found(jumble) == alone


def test_other_processes_decode_the_same(tmp_path, leave_to_workers, monkeypatch):
    images = scan()
    expected = read(images, tmp_path / "plain").frames.block()
    for image in images:
        image.compress(uid.RLELossless)
    leave_to_workers()
    monkeypatch.delattr(pixels, "Decoder")
    np.testing.assert_array_equal(read(images, tmp_path / "packed").frames.block(), expected)


def test_what_another_process_cannot_decode_is_refused(tmp_path, leave_to_workers):
    images = scan()
    for image in images:
        image.compress(uid.RLELossless)
    images[9].file_meta.TransferSyntaxUID = uid.JPEG2000Lossless
    leave_to_workers()
    assert_refused(images, tmp_path, "z = -107.4 mm cannot be decoded")
