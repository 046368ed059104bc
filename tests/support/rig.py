"""The service and its real peers, in a network namespace that has only loopback, since the peers bind every address."""

import base64
import io
import itertools
import json
import os
import re
import subprocess
import sys
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import pydicom

from pgssd.app.service.status import read_status

PORTS = itertools.count(11112)
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
ENVIRONMENT["PATH"] = f"/usr/bin:{ENVIRONMENT['PATH']}:/usr/sbin:/sbin"  # pynetdicom has a storescu of its own

_GET = """import sys, urllib.request as web
sys.stdout.buffer.write(web.urlopen(web.Request(sys.argv[1], headers={"Authorization": sys.argv[2]})).read())"""


def until(condition, seconds=240, pause_s=0.05):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(pause_s)
    return found


def certificate(folder, name):
    key, cert = folder / f"{name}.key", folder / f"{name}.pem"
    line = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*line.split(), "-subj", f"/CN={name}", "-keyout", key, "-out", cert], check=True)
    return key, cert


class Network:
    """A missing program or namespace fails the test. `make peers` installs the programs."""

    def __init__(self):
        unshare, enter = (["--map-root-user"], ["--user", "--preserve-credentials"]) if os.geteuid() else ([], [])
        line = ["unshare", "--net", *unshare, "sh", "-c", "ip link set lo up && echo up && exec cat"]
        self._holder = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=ENVIRONMENT)
        assert self._holder.stdout.readline() == b"up\n", "These tests need network namespaces."
        self._enter, self._processes = ["nsenter", f"--target={self._holder.pid}", "--net", *enter], [self._holder]

    def start(self, *line, env=ENVIRONMENT, **options):
        self._processes.append(subprocess.Popen([*self._enter, *map(str, line)], env=env, **options))
        return self._processes[-1]

    def run(self, *line):
        return subprocess.run([*self._enter, *map(str, line)], env=ENVIRONMENT, capture_output=True, timeout=240)

    def listens(self, port):
        table = Path(f"/proc/{self._holder.pid}/net/tcp").read_text()
        return f":{port:04X} 00000000:0000 0A" in table

    def close(self):
        for process in self._processes:
            with process:
                process.kill()


class Service:
    def __init__(self, network, folder, send_to, *options, prefix=(), env=ENVIRONMENT):
        self.network, self.port, self.env = network, next(PORTS), env
        self.spool, self.log = folder / "spool", folder / "log"
        self.line = [*prefix, Path(sys.executable).with_name("pgssd"), "serve", "--port", self.port]
        self.line += ["--spool", self.spool, "--send-to", send_to, "--denoiser", "none", "--no-motion-correction"]
        self.line += ["--quiet-seconds", 0.5, "--incomplete-seconds", 600, *options]
        folder.mkdir(exist_ok=True)
        self.start()

    def start(self, *options, wait=True):
        with self.log.open("ab") as log:
            self.process = self.network.start(*self.line, *options, stdout=log, stderr=log, env=self.env)
        until(lambda: not wait or self.network.listens(self.port) or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self, *options):
        self.kill()
        self.start(*options)

    def sending(self, paths, *options):
        return Sending(self, paths, options)

    def send(self, paths, *options):
        assert self.sending(paths, *options).acknowledged() == set(paths)

    def hand_in(self, study, name, content):
        folder = self.spool / "inbox" / study.patient_id.replace("/", "%2F") / study.uid
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f".{name}").write_text(content)
        (folder / f".{name}").rename(folder / name)

    def status(self, study=None):
        rows = read_status(self.spool, None)["studies"]
        return next((row for row in rows if row["patient_id"] == study.patient_id), None) if study else rows

    def wait(self, study, state, outcomes=None):
        """The study's status, once it is in that state with that many outcomes."""

        def reached():
            row = self.status(study)
            assert self.process.poll() is None, self.log.read_text()
            if not row or outcomes not in (None, len(row["outcomes"])):
                assert not row or len(row["outcomes"]) < outcomes, row
                return None
            assert row["state"] != "failed" or state == "failed" or outcomes is not None, row
            return row["state"] == state and row

        return until(reached)

    def job(self):
        """The process ID of the job that is running."""

        def started():
            for pid in Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split():
                with suppress(OSError):
                    if b"pgssd.app.child" in Path(f"/proc/{pid}/cmdline").read_bytes():
                        return int(pid)
            return None

        return until(started)


class Sending:
    """dcmtk's storescu at work."""

    def __init__(self, service, paths, options):
        self.output = service.log.with_name(f"storescu-{next(PORTS)}")
        with self.output.open("wb") as output:
            line = ("storescu", "-v", "-R", "-aec", "PGSSD", *options, "127.0.0.1", service.port, *paths)
            self.process = service.network.start(*line, stdout=output, stderr=output)

    def responses(self):
        return self.output.read_text().count("Store Response")

    def acknowledged(self):
        self.process.wait(240)
        parts = self.output.read_text().split("Sending file: ")[1:]
        return {Path(part.splitlines()[0]) for part in parts if "Store Response (Success)" in part}


class StoreScp:
    """dcmtk's storescp, which keeps every copy that it is sent."""

    def __init__(self, network, folder, *options):
        self.network, self.folder, self.options, self.port = network, folder, options, next(PORTS)
        self.address = f"ARCHIVE@127.0.0.1:{self.port}"
        folder.mkdir()

    def start(self):
        line = ("storescp", "-q", "+uf", "-od", self.folder, *self.options, self.port)
        self.process = self.network.start(*line)
        until(lambda: self.network.listens(self.port))
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def paths(self):
        return sorted(self.folder.iterdir())

    def instances(self):
        return list({one.SOPInstanceUID: one for one in map(pydicom.dcmread, self.paths())}.values())


class Orthanc:
    PASSWORD = "c0rrect-h0rse"

    def __init__(self, network, folder):
        self.network, self.http, self.dicom = network, next(PORTS), next(PORTS)
        self.address = f"ORTHANC@127.0.0.1:{self.dicom}"
        self.url = f"http://pgssd:{self.PASSWORD}@127.0.0.1:{self.http}/dicom-web"
        settings = {
            "StorageDirectory": str(folder),
            "IndexDirectory": str(folder),
            "HttpPort": self.http,
            "DicomPort": self.dicom,
            "AuthenticationEnabled": True,
            "RegisteredUsers": {"pgssd": self.PASSWORD},
            "SyncStorageArea": False,
            "Plugins": ["/usr/share/orthanc/plugins/libOrthancDicomWeb.so"],
        }
        folder.mkdir()
        (folder / "orthanc.json").write_text(json.dumps(settings))
        process = network.start("Orthanc", f"--logfile={folder / 'log'}", folder / "orthanc.json")
        until(lambda: network.listens(self.http) or process.poll() is not None)
        assert process.poll() is None, "Orthanc did not start. Run `make peers`."

    def _get(self, path):
        credentials = base64.b64encode(f"pgssd:{self.PASSWORD}".encode()).decode()
        url = f"http://127.0.0.1:{self.http}{path}"
        done = self.network.run(sys.executable, "-IS", "-c", _GET, url, f"Basic {credentials}")
        assert done.returncode == 0, done.stderr
        return done.stdout

    def instances(self):
        (study,) = json.loads(self._get("/studies"))
        with zipfile.ZipFile(io.BytesIO(self._get(f"/studies/{study}/archive"))) as archive:
            return [pydicom.dcmread(io.BytesIO(archive.read(name))) for name in archive.namelist()]


def notice_text(instance):
    """The reason, as the PDF's subject holds it."""
    return re.search(rb"/Subject\s*\((.*?)(?<!\\)\)", instance.EncapsulatedDocument, re.DOTALL)[1].decode()
