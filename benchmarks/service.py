"""How fast the service receives and sends a study, beside dcmtk.

    unshare --net --map-root-user sh -c 'ip link set lo up && python benchmarks/service.py FOLDER [IMAGES]'

dcmtk's storescp binds every interface, hence the namespace. FOLDER must be new, and is removed at the end.
"""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from pydicom.uid import PositronEmissionTomographyImageStorage

from pgssd.app.service.sending.archive import choose_archive
from pgssd.app.service.tls import Tls
from pgssd.dicom.writing.encoding import Encoder, new_uid
from pgssd.dicom.writing.output import dataset

PORT, SIDE = 11112, 400
ECHO = ["echoscu", "-aec", "PGSSD", "127.0.0.1", str(PORT)]
NO_DELAY = os.environ | {"TCP_NODELAY": "1"}
"""Without it, dcmtk waits for a delayed acknowledgement at each image."""


def write_images(folder: Path, count: int) -> list[Path]:
    header = dataset(
        SOPClassUID=PositronEmissionTomographyImageStorage,
        PatientID="BENCHMARK",
        StudyInstanceUID=new_uid(),
        SeriesInstanceUID=new_uid(),
        Rows=SIDE,
        Columns=SIDE,
        BitsAllocated=16,
    )
    encoder, pixels = Encoder(header), np.random.default_rng(0).bytes(2 * SIDE**2)
    folder.mkdir(parents=True)
    for index in range(count):
        encoder.write(folder / f"{index}.dcm", {"PixelData": pixels})
    return sorted(folder.iterdir())


@contextmanager
def timed(title: str, count: int, receiver: list[object], folder: Path) -> Iterator[None]:
    """Time what is sent to a receiver that writes into `folder`."""
    folder.mkdir()
    with subprocess.Popen(list(map(str, receiver)), env=NO_DELAY, stderr=subprocess.DEVNULL) as process:
        try:
            while subprocess.run(ECHO, capture_output=True).returncode:
                assert process.poll() is None, "The receiver did not start."
                time.sleep(0.1)
            os.sync()
            start = time.perf_counter()
            yield
            seconds = time.perf_counter() - start
        finally:
            process.kill()
    assert sum(path.is_file() and path.stat().st_size > SIDE**2 for path in folder.rglob("*")) == count
    print(f"{title:52} {seconds:6.1f} s {1000 * seconds / count:6.2f} ms an image", flush=True)
    shutil.rmtree(folder)


def main(folder: Path, count: int) -> None:
    if [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))]:
        sys.exit(__doc__)
    folder.mkdir(parents=True)
    paths, received = write_images(folder / "study", count), folder / "received"
    storescu = ["storescu", "-aec", "PGSSD", "+sd", "127.0.0.1", str(PORT), str(folder / "study")]
    storescp: list[object] = ["storescp", "+B", "-pdu", 131072, "-od", received, PORT]
    serve: list[object] = [Path(sys.executable).with_name("pgssd"), "serve", "--port", PORT, "--spool", received]
    serve += ["--send-to", "NOBODY@127.0.0.1:104"]

    with timed("storescu to storescp, which does not flush", count, storescp, received):
        subprocess.run(storescu, env=NO_DELAY, check=True)
    with timed("storescu to pgssd", count, serve, received):
        subprocess.run(storescu, env=NO_DELAY, check=True)
    with timed("storescu with Nagle's algorithm to pgssd", count, serve, received):
        subprocess.run(storescu, env=os.environ | {"TCP_NODELAY": "0"}, check=True)
    with timed("pgssd to storescp", count, storescp, received):
        list(choose_archive(f"PGSSD@127.0.0.1:{PORT}", Tls()).send(paths))
    shutil.rmtree(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 9800)
