"""A hard day for the service: dynamic and static studies from eight senders, with aborts, kills and a moody archive.

    unshare --net --map-root-user sh -c 'ip link set lo up && PYTHONPATH=tests python benchmarks/soak.py FOLDER'

The studies are tiny and in closed form, and each patient has another Ki. FOLDER must be new, and is left for a look at
the log. The run fails if a promise of docs/service.md is broken, and stops itself after --minutes.
"""

import argparse
import os
import random
import signal
import socket
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pydicom
from pydicom.datadict import DicomDictionary
from pydicom.uid import EncapsulatedPDFStorage, SecondaryCaptureImageStorage, generate_uid

from pgssd.app.service.spool import Spool
from support import analytic_study
from support.bench import MoodyArchive
from support.patients import Study, blood
from support.rig import Network, Service, until

MARK, SENDERS, QUIET_S = "ZQXMARK", 8, 2
ROLES = ("stalled", "healthy", "no PDF", "bad blood", "respelt", "busy", "stalled", "bad settings", "no PDF", "busy")
"""Of the first studies. The others are healthy."""

STALL_S = 150
"""Longer than the service waits for an answer."""


class ThisNetwork(Network):
    """The namespace that the soak runs in, where its archive listens."""

    def __init__(self) -> None:
        self._holder, self._enter, self._processes = SimpleNamespace(pid=os.getpid()), [], []


def marked_source(folder: Path) -> list[pydicom.Dataset]:
    """The analytic study, with the mark in each attribute of free text in the patient, study and image groups."""
    texts = {
        keyword: f"{MARK}{tag & 0xFFFF:X}"
        for tag, (vr, _, _, retired, keyword) in DicomDictionary.items()
        if vr in ("PN", "LO", "SH", "ST", "LT") and not retired and tag >> 16 in (0x08, 0x10, 0x20)
    }
    del texts["TimezoneOffsetFromUTC"]
    images = analytic_study.read_series(analytic_study.write_study(folder))
    images = [image for image in images if image.SeriesNumber >= 4 and 16 < image.ImageIndex <= 22]
    for image in images:
        image.update(texts | {"ProtocolName": MARK, "ReconstructionMethod": MARK, "ConvolutionKernel": MARK})
        image.RadiopharmaceuticalInformationSequence[0].Radiopharmaceutical = f"FDG {MARK}"
    return images


def write_static(source: list[pydicom.Dataset], folder: Path, index: int) -> list[Path]:
    """Two slices, each corrected for attenuation and not."""
    folder.mkdir(parents=True)
    identity = {"PatientID": f"{MARK}-static-{index}", "StudyInstanceUID": generate_uid()}
    for corrections in (["DECY", "ATTN"], ["DECY"]):
        series = {"SeriesInstanceUID": generate_uid(), "CorrectedImage": corrections}
        for image in source:
            image.update(identity | series | {"SOPInstanceUID": generate_uid()})
            image.save_as(folder / f"{image.SOPInstanceUID}.dcm", enforce_file_format=True)
    return sorted(folder.iterdir())


class Soak:
    def __init__(self, folder: Path, network: Network, archive: MoodyArchive, options: argparse.Namespace) -> None:
        self.archive, self.options, self.rng = archive, options, random.Random(options.seed)
        self.counts, self.arrivals, self.calm = Counter[str](), defaultdict(list), threading.Event()
        self.deadline, archive.mood = time.monotonic() + 60 * options.minutes, self.mood
        waits = ("--quiet-seconds", QUIET_S, "--incomplete-seconds", 60 * options.minutes)
        self.service = Service(network, folder / "service", archive.address, *waits)
        self.spool, source, shared_uid = Spool(self.service.spool), marked_source(folder / "source"), generate_uid()
        self.roles, self.studies = {}, {}
        for index, role in enumerate([*ROLES, *["healthy"] * options.dynamic][: options.dynamic]):
            name, uid = f"{MARK}-{index}", shared_uid if index in (1, 2) else None
            study = self.studies[name] = Study(source, folder / "sent" / name, name, uid=uid, uptake=0.7 + index / 25)
            self.roles[name], study.plasma = role, 1.2 - index / 50
            self.prepare(study, role)
        two_slices = [image for image in source if image.SeriesNumber == 8][:2]
        self.statics = [write_static(two_slices, folder / "sent" / str(one), one) for one in range(options.static)]

    def prepare(self, study: Study, role: str) -> None:
        samples = f"Samples of {MARK}\n{blood(study.plasma)}Drawn from {MARK},born 1947\n"
        if role == "bad blood":
            samples = f"{MARK},born 1947\n1,{MARK}\n"
        self.service.hand_in(study, f"{MARK}_blood.csv", samples)
        self.service.hand_in(study, "Thumbs.db", MARK)
        self.service.hand_in(
            study, "settings.yaml", f"{MARK}: {MARK}" if role == "bad settings" else f"t_star: 20 # {MARK}"
        )
        for path in study.paths[12:] * (role == "respelt"):
            image = pydicom.dcmread(path)
            image.PatientName = f"{MARK}^Respelt"
            image.save_as(path)

    def mood(self, instance: pydicom.Dataset, association: object) -> int:
        role = self.roles.get(instance.PatientID)
        if role == "stalled" and instance.get("InstanceNumber") == 3 and not self.calm.is_set():
            self.counts["stalls"] += 1
            self.calm.wait(STALL_S)
            return 0xA700
        if (role == "no PDF" and instance.SOPClassUID == EncapsulatedPDFStorage) or (
            role == "busy" and self.rng.random() < 0.05
        ):
            self.counts["refusals"] += 1
            return 0xA700 if role == "busy" else 0x0122
        self.arrivals[instance.PatientID].append((time.time(), association))
        return 0

    def until(self, condition) -> None:
        until(condition, self.deadline - time.monotonic(), pause_s=1)

    def send(self, paths: list[Path], cut: int) -> None:
        """Abort after `cut` images, and stay away past the quiet time. Repeat only what was not taken."""
        left = paths
        while time.monotonic() < self.deadline:
            sending = self.service.sending(left[:cut] if cut else left, *["--abort"] * bool(cut))
            taken = sending.acknowledged()
            left = [path for path in left if path not in taken]
            if not (left or cut or sending.process.returncode):
                self.counts["sent"] += 1
                return
            self.counts["aborts"] += len(taken) == cut > 0
            time.sleep(2 * QUIET_S if cut and len(paths) > 4 else 1)
            left, cut = left or paths[-1:], max(cut - len(taken), 0)

    def kill_at(self, progress, total: int, kills: int) -> None:
        for goal in sorted(self.rng.sample(range(1, total), kills)):
            until(lambda goal=goal: progress() >= goal, self.deadline - time.monotonic(), pause_s=0.02)
            self.service.restart()
            self.counts["kills"] += 1

    def outcomes(self) -> dict[str, list]:
        folders = {path.parents[1] for path in self.spool.folder.glob("studies/*/outcomes/*")}
        return {(study := self.spool.study(one.name)).identity.patient_id: study.outcomes for one in folders}

    def delivered(self, names: list[str]) -> bool:
        outcomes = self.outcomes()
        return all(name in outcomes and not outcomes[name][-1].pending for name in names)

    def run(self) -> None:
        dynamic = [(one.paths, 24 * (index % 3 == 1)) for index, one in enumerate(self.studies.values())]
        work = [(paths, 2 * (self.rng.random() < 0.1)) for paths in self.statics] + dynamic[1:]
        work = dynamic[:1] + self.rng.sample(work, len(work))
        kills, unstalled = self.options.kills, [name for name, role in self.roles.items() if role != "stalled"]
        with ThreadPoolExecutor(SENDERS) as senders:
            sent = [senders.submit(self.send, *one) for one in work]
            self.kill_at(lambda: self.counts["sent"], len(work), kills // 2)
            for one in sent:
                one.result()
        print("All is sent.", flush=True)
        start = len(self.archive.received)
        if (to_come := 50 * sum("bad" not in self.roles[name] for name in unstalled) - start) > kills:
            os.kill(self.service.job(), signal.SIGKILL)
            self.counts["kills of a job"] += 1
            self.kill_at(lambda: len(self.archive.received) - start, to_come, kills - kills // 2)
        self.until(lambda: self.delivered(unstalled) and self.outcomes().keys() == self.roles.keys())
        assert not any(self.delivered([name]) for name in self.roles.keys() - unstalled) and self.counts["stalls"]
        self.calm.set()
        self.until(lambda: self.delivered(list(self.roles)))
        self.until(lambda: {row["state"] for row in self.service.status()} <= {"delivered", "failed", "static"})

    def check(self) -> None:
        instances = list({one.SOPInstanceUID: one for one in self.archive.received}.values())
        copies, outcomes, rows = len(self.archive.received) - len(instances), self.outcomes(), self.service.status()
        assert {one.PatientID for one in instances} == set(self.roles), "A static study got something."
        assert [row["images"] for row in rows if row["state"] == "static"] == [4] * len(self.statics)
        assert all(len(own) == 1 for own in outcomes.values())
        for name, role in self.roles.items():
            own = [one for one in instances if one.PatientID == name]
            written = {pydicom.dcmread(path).SOPInstanceUID: path for path in outcomes[name][0].files.rglob("*.dcm")}
            if role == "no PDF":
                assert any(one.SOPClassUID == SecondaryCaptureImageStorage for one in own)
                (pdf,) = written.keys() - {one.SOPInstanceUID for one in own}
                own.append(pydicom.dcmread(written[pdf]))
            assert {one.SOPInstanceUID for one in own} == written.keys(), f"A file of a {role} study is lost."
            if role.startswith("bad"):
                assert len(own) == 1 and outcomes[name][0].summary.kind == "notice"
                assert role == "bad blood" or MARK.lower() in outcomes[name][0].text, "The refusal quotes nothing."
            else:
                own = [one for one in own if one.SOPClassUID != SecondaryCaptureImageStorage]
                self.studies[name].check(own, plasma=self.studies[name].plasma)

        healthy = [name for name, role in self.roles.items() if role in ("healthy", "respelt")]
        waits_s = [self.arrivals[name][0][0] - outcomes[name][0].summary_file.stat().st_mtime for name in healthy]
        pairs = (pair for name in healthy for pair in pairwise(self.arrivals[name]))
        gaps_s = [later_s - earlier_s for (earlier_s, one), (later_s, other) in pairs if one is other]
        print(f"{len(self.roles)} dynamic and {len(self.statics)} static studies: {dict(self.counts)}")
        print(f"{len(instances)} instances in the archive, {copies} of them sent again under the same UID")
        print(f"Healthy results: at most {max(waits_s):.1f} s to the first image, {max(gaps_s):.1f} s to the next")
        assert copies <= self.counts["kills"] * 3, "Only an image in flight is sent again."
        keys = [row["key"] for row in rows if row["patient_id"] in healthy]
        assert not any(f"{key} has files left" in self.service.log.read_text() for key in keys), "One needed a retry."

        self.service.restart("--keep-hours", 0)
        self.until(lambda: not self.spool.studies() and not any(self.spool.work.iterdir()))
        kept = [self.service.log, *(self.spool.folder / "studies").rglob("*")]
        for path in kept:
            assert MARK.lower() not in f"{path} {path.read_text() if path.is_file() else ''}".lower(), path
        print(f"The mark is in none of {len(self.service.log.read_text().splitlines())} lines of the log")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    for name, default in {"dynamic": 20, "static": 500, "kills": 8, "minutes": 45, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))]:
        sys.exit(__doc__)
    options.folder.mkdir(parents=True)
    with closing(ThisNetwork()) as network, closing(MoodyArchive()) as archive:
        soak = Soak(options.folder.absolute(), network, archive, options)
        try:
            soak.run()
            soak.check()
        finally:
            soak.calm.set()
    print("Every promise is kept.")


if __name__ == "__main__":
    main()
