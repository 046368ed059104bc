"""The service's rules that need no process."""

import os

import pytest
from typer.testing import CliRunner

from pgssd.app.cli.main import cli
from pgssd.app.service.identity import Identity
from pgssd.app.service.processing import inbox
from pgssd.app.service.processing.completeness import require_complete
from pgssd.app.service.spool import Spool
from pgssd.errors import Refusal
from pgssd.settings import Settings


@pytest.fixture
def spool(tmp_path):
    spool = Spool(tmp_path / "spool")
    lock = spool.claim()
    yield spool
    os.close(lock)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--listen", "0.0.0.0"), "--allow AET@HOST"),
        (("--allow", "A_TITLE_THAT_IS_TOO_LONG"), "AE title in --allow"),
        (("--allow", "PET@127.0.0.1:104"), "without a port"),
        (("--send-to", "127.0.0.1:104"), "no archive"),
        (("--send-to", "PACS@127.0.0.1:70000"), "no archive"),
        (("--send-to", "ftp://me:secret@127.0.0.1:21"), "no archive"),
        (("--send-to", "http://me:sec/ret@127.0.0.1/web"), "percent-encoded"),
        (("--send-to", "https://127.0.0.1/web?token=secret"), "without a query"),
        (("--send-to", "http://me:secret@127.0.0.1/web", "--send-tls"), "without TLS"),
        (("--tls-cert", "absent.pem"), "--tls-cert or --tls-key"),
        (("--tls-ca", "ca.pem"), "own certificate"),
        (("--config", "site.yaml"), "sets aif, which describes one study"),
        (("--pbif", "absent.json"), "path given as --pbif"),
        (("--inbox", "absent"), "no folder that the service can read"),
        (("--status",), "is no spool"),
    ],
)
def test_a_mistake_in_the_options_is_refused_before_the_spool_is_made(monkeypatch, tmp_path, options, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Spool, "claim", lambda spool: pytest.fail("The service started."))
    (tmp_path / "site.yaml").write_text("aif: blood.csv")
    line = ["serve", "--port", "11112", "--spool", "spool", "--send-to", "PACS@127.0.0.1:104", *options]
    with pytest.raises(Refusal, match=cause) as caught:
        CliRunner().invoke(cli, line, catch_exceptions=False)
    assert "secret" not in str(caught.value)


def test_a_spool_has_one_service(spool):
    with pytest.raises(Refusal, match="Another service"):
        spool.claim()


@pytest.mark.parametrize(("name", "cause"), [("format", "has the format 'pgssd spool 3'"), ("thesis", "is no spool")])
def test_another_format_or_someone_elses_folder_is_left_alone(tmp_path, name, cause):
    (tmp_path / name).write_text("pgssd spool 3\n")
    with pytest.raises(Refusal, match=cause):
        Spool(tmp_path).claim()
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_an_image_and_then_its_name_are_flushed_before_storing_returns(spool, monkeypatch):
    flushed, identity = [], Identity("1.2", "A", "", "")
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.append(os.fstat(descriptor).st_ino))
    spool.store(identity, "1.2.3", b"image")
    (image,) = spool.study(identity.key).images.iterdir()
    assert flushed[-2:] == [image.stat().st_ino, image.parent.stat().st_ino]
    assert {folder.stat().st_ino for folder in image.parents[:4]} <= set(flushed)


def test_a_folder_in_the_inbox_must_fit_the_patient_and_one_study(spool):
    ann, bob = Identity("1.1", "A", "Ann", "X1"), Identity("1.1", "B", "Bob", "X1")
    twins = Identity("2.2", "ANON", "Cy", ""), Identity("2.2", "ANON", "Di", "")
    for identity in (ann, bob, *twins):
        spool.store(identity, "1", b"")
    for name in ("A/X1", "B/9.9", "ANON/2.2", f"{twins[1].key}/2.2"):
        (spool.inbox / name).mkdir(parents=True)
    (spool.inbox / "B" / "1.1").symlink_to(spool.inbox / "A" / "X1")
    (spool.inbox / "blood.csv").touch()

    found = inbox.match(spool.inbox, spool.studies())
    assert found.folders == {
        spool.study(ann.key): spool.inbox / "A/X1",
        spool.study(twins[1].key): spool.inbox / twins[1].key / "2.2",
    }
    assert set(found.unused) == {spool.inbox / name for name in ("B/9.9", "B/1.1", "ANON/2.2", "blood.csv")}
    inbox.take(found, spool.study(bob.key), spool.work)
    assert not spool.study(bob.key).given.exists() and inbox.warnings(found, spool.study(bob.key), spool)
    with pytest.raises(Refusal, match="fits several studies"):
        inbox.take(found, spool.study(twins[0].key), spool.work)


def test_a_slice_that_every_pass_lacks_is_waited_for_until_the_last_chance(new_study):
    study = new_study("P")
    assert not require_complete(study.folder, Settings(), 5, last_chance=False)[1]
    for paths in study.passes:
        paths[-1].unlink()
    with pytest.raises(Refusal, match="has 5 of its 6 slices"):
        require_complete(study.folder, Settings(), 5, last_chance=False)
    assert "has 5 of its 6 slices" in require_complete(study.folder, Settings(), 5, last_chance=True)[1][0]
