"""The import directions, and what an installation holds."""

import ast
import shutil
import subprocess
import sys
import zipfile

import pytest
import yaml

import pgssd

APPLICATION = ("pgssd.app", "pgssd.operators", "monai.deploy", "holoscan")
FORBIDDEN = {
    "operators": ("pgssd.app", "pgssd.training"),
    "training": APPLICATION,
    "models": (*APPLICATION, "pgssd.training"),
    "src/pgssd": (*APPLICATION, "pgssd.training"),
    "src/pgssd/dicom": ("pgssd.models",),
    "src/pgssd/kinetics": ("pgssd.models",),
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import."
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_imports_run_one_way(repository, folder):
    paths = list((repository / folder).rglob("*.py"))  # does not follow the links in src/pgssd
    forbidden = tuple(f"{package}." for package in FORBIDDEN[folder])
    assert paths
    assert not [(path.name, name) for path in paths for name in imported(path) if f"{name}.".startswith(forbidden)]


def test_the_wheel_has_the_weights_and_one_top_level_package(repository, tmp_path):
    source = tmp_path / "source"
    ignore = shutil.ignore_patterns("__pycache__", "*.egg-info")
    for folder in ("src", "app", "operators", "models", "training"):
        shutil.copytree(repository / folder, source / folder, symlinks=True, ignore=ignore)
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(repository / file, source)
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = wheel.namelist()
        assert {name.split("/")[0] for name in names} == {"pgssd", f"pgssd-{pgssd.__version__}.dist-info"}
        assert {"pgssd/app/__main__.py", "pgssd/operators/stages.py", "pgssd/py.typed"} <= set(names)
        weights = list((repository / "models").rglob("*.safetensors"))
        assert weights
        for path in weights:
            assert wheel.read(f"pgssd/{path.relative_to(repository)}") == path.read_bytes()
            assert path.stat().st_size < 10_000_000


def test_the_package_description_has_this_version(repository):
    assert yaml.safe_load((repository / "app.yaml").read_text())["application"]["version"] == pgssd.__version__
