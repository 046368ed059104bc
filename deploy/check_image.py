"""Build this checkout's image with buildah, and check it against the checkout. It needs root, but no container engine.

    sudo .venv/bin/python deploy/check_image.py [--rootfs DIR] [--wheelhouse DIR]

Everything is built in a temporary folder and removed afterwards. The image runs without a network.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray

CHECKOUT = Path(__file__).resolve().parents[1]
INPUT, OUTPUT, MODELS = "/var/holoscan/input", "/var/holoscan/output", "/opt/holoscan/models"
EXPORT = "/run/holoscan/export"  # /var/run is a link to /run, which buildah's chroot would follow on the host
OWN_USER, OTHER_USER = 1000, 4321
KI_TOLERANCE = 0.005
"""Of the greatest Ki. Another build of torch, or another number of threads, rounds differently."""

SITE_WEIGHTS = """
import pathlib, sys
from pgssd.models.weights_file import SHIPPED, Weights
weights = Weights.load(SHIPPED / "pgssd.safetensors")
for parameter in weights.network.parameters():
    parameter.data *= 1.002
weights.save(pathlib.Path(sys.argv[1]))
print(weights.sha256)
"""


class Image:
    """The image, in a store of its own."""

    def __init__(self, store: Path, rootfs: Path | None, wheelhouse: Path | None) -> None:
        self.command = ["buildah", "--root", store / "images", "--runroot", store / "run", "--storage-driver", "vfs"]
        options = []
        if rootfs:
            container = self.buildah("from", "scratch")
            self.buildah("add", container, rootfs, "/")
            self.buildah("commit", "--quiet", "--rm", container, "base")
            options += ["--pull-never", "--build-arg=BASE=localhost/base"]
        if wheelhouse:
            options += [f"--volume={wheelhouse.resolve()}:/wheelhouse:ro"]
            options += ["--build-arg=PIP_OPTIONS=--no-index --find-links /wheelhouse"]
        subprocess.run([*self.command, "bud", "--isolation=chroot", "--tag=pgssd", *options, CHECKOUT], check=True)
        self.container = self.buildah("from", "--pull-never", "localhost/pgssd")
        self.entrypoint = json.loads(self.buildah("inspect", self.container))["OCIv1"]["config"]["Entrypoint"]

    def buildah(self, *arguments: str | Path) -> str:
        return subprocess.check_output([*self.command, *arguments], text=True).strip()

    def run(
        self, *command: str, mounts: Mapping[str, Path] = {}, user: int | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Run a program in the image. Only the output and export folders are mounted for writing."""
        modes = {place: "rw" if place in (OUTPUT, EXPORT) else "ro" for place in mounts}
        options = [f"--volume={path}:{place}:{modes[place]}" for place, path in mounts.items()]
        options += [f"--user={user}:{user}"] if user else []
        line = ["unshare", "--net", *self.command, "run", "--isolation=chroot", *options, self.container, "--"]
        return subprocess.run([*line, *command], stdin=subprocess.DEVNULL, capture_output=True, text=True)


def in_checkout(*arguments: str | Path) -> str:
    """Run Python on the checkout's source and on the CPU, whichever copy of pgssd is installed."""
    environment = os.environ | {"PYTHONPATH": str(CHECKOUT / "src"), "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.check_output([sys.executable, "-P", *arguments], env=environment, text=True).strip()


def require(holds: object, claim: str, done: subprocess.CompletedProcess[str] | None = None) -> None:
    if not holds:
        evidence = f"\nExit status {done.returncode}\n{done.stdout}{done.stderr}" if done else ""
        sys.exit(f"FAILED: {claim}{evidence}")
    print(f"ok: {claim}", flush=True)


def new_folder(path: Path, owner: int = OWN_USER) -> Path:
    path.mkdir()
    os.chown(path, owner, owner)
    return path


def read_ki(results: Path) -> NDArray[np.float64]:
    images = map(pydicom.dcmread, sorted((results / "ki").iterdir()))
    return np.stack([image.pixel_array * float(image.RescaleSlope) for image in images])


def read_record(results: Path) -> dict[str, Any]:
    return json.loads((results / "result.json").read_text())


def check_package(image: Image, work: Path) -> None:
    done = image.run("sh", "-c", "test ! -e /usr/local/cuda && ! ldconfig -p | grep libcuda")
    require(done.returncode == 0, "the image has no system CUDA", done)
    done = image.run("python", "-c", "import torch; print(torch.__version__)")
    require(done.returncode == 0, f"it has torch {done.stdout.strip()}", done)
    done = image.run(*image.entrypoint, "show")
    require(done.returncode == 0, "`show` prints the manifests", done)
    done = image.run(*json.loads(json.loads(done.stdout)["app.json"]["command"]), "--help")
    require("--denoiser" in done.stdout, "the manifest's command is the application", done)
    export = new_folder(work / "export")
    done = image.run(*image.entrypoint, "extract", mounts={EXPORT: export})
    parts = ("app/pgssd/settings.py", "config/pkg.json", "models/pgssd/pgssd.safetensors", "docs/LICENSE")
    require(all((export / part).is_file() for part in parts), "`extract` copies out the package", done)


def check_same_ki(image: Image, study: Path, reference: Path, results: Path) -> None:
    done = image.run(*image.entrypoint, mounts={INPUT: study, OUTPUT: new_folder(results)})
    require(done.returncode == 0 and read_record(results)["denoised"], "without arguments it denoises the study", done)
    require((results / "result.json").stat().st_uid == OWN_USER, f"it runs as user {OWN_USER}")
    difference = np.abs(read_ki(results) - read_ki(reference)).max() / read_ki(reference).max()
    require(difference <= KI_TOLERANCE, f"its Ki is the checkout's, to {difference:.2g} of the greatest value")


def check_site_weights(image: Image, study: Path, shipped: Path, work: Path) -> None:
    models, results = new_folder(work / "models"), new_folder(work / "site", OTHER_USER)
    sha256 = in_checkout("-c", SITE_WEIGHTS, models / "weights.safetensors")
    done = image.run(*image.entrypoint, mounts={INPUT: study, OUTPUT: results, MODELS: models}, user=OTHER_USER)
    require(done.returncode == 0, "it also runs as a user that it does not know", done)
    record = read_record(results)
    used = record["denoised"] and record["denoiser"]["weights"]["sha256"] == sha256
    require(used and (read_ki(results) != read_ki(shipped)).any(), "it uses a site's weights at the model path", done)


def check_refusal(image: Image, study: Path, work: Path) -> None:
    broken, results = Path(shutil.copytree(study, work / "broken")), new_folder(work / "refused")
    max(broken.rglob("*.dcm")).unlink()
    done = image.run(*image.entrypoint, mounts={INPUT: broken, OUTPUT: results})
    refused = done.returncode == 3 and done.stderr.startswith("Error: ") and not any(results.iterdir())
    require(refused, "a study that lacks an image exits with 3 and leaves nothing", done)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rootfs", type=Path, metavar="DIR", help="Debian 12 from debootstrap, in place of a pull")
    parser.add_argument("--wheelhouse", type=Path, metavar="DIR", help="wheels for Python 3.11, in place of PyPI")
    arguments = parser.parse_args()
    if os.geteuid() or not shutil.which("buildah"):
        sys.exit("Install buildah, and run this as root.")
    os.umask(0o022)  # the image's user must be able to read the study
    with TemporaryDirectory(prefix="pgssd-image-", dir=os.environ.get("TMPDIR", "/var/tmp")) as folder:
        work = Path(folder)
        work.chmod(0o755)
        image = Image(work / "store", arguments.rootfs, arguments.wheelhouse)
        check_package(image, work)
        in_checkout("-c", "from pgssd.app.cli.main import main; main()", "demo", "-o", work / "demo")
        study = work / "demo" / "dicom"
        check_same_ki(image, study, work / "demo" / "results", work / "shipped")
        check_site_weights(image, study, work / "shipped", work)
        check_refusal(image, study, work)


if __name__ == "__main__":
    main()
