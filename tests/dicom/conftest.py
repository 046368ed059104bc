import tarfile
from pathlib import Path

import pytest

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"


@pytest.fixture(scope="session")
def unpack(tmp_path_factory):
    """Gives the folder of a public archive."""
    root = tmp_path_factory.mktemp("public")

    def unpack(name):
        archive = DATA / f"{name}.tar.xz"
        if not archive.exists():
            pytest.skip(f"The public test data is absent: {archive}")
        if not (root / name).exists():
            with tarfile.open(archive) as contents:
                contents.extractall(root, **({"filter": "data"} if hasattr(tarfile, "data_filter") else {}))
        return root / name

    return unpack
