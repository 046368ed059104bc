"""The import directions, and what an installation holds."""

import ast
import os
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


@pytest.fixture(scope="module")
def source(repository, tmp_path_factory):
    """The package's files, committed to a repository of their own."""
    source = tmp_path_factory.mktemp("packaging") / "source"
    ignore = shutil.ignore_patterns("__pycache__", "*.egg-info")
    for folder in ("src", "app", "operators", "models", "training"):
        shutil.copytree(repository / folder, source / folder, symlinks=True, ignore=ignore)
    for file in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(repository / file, source)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "--message=Source"]):
        subprocess.run([*git, *arguments], cwd=source, check=True, capture_output=True)
    return source


@pytest.fixture(scope="module")
def wheel(source):
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.parent.glob("*.whl"))) as wheel:
        yield wheel


def test_the_wheel_has_the_weights_and_one_top_level_package(repository, wheel):
    names = wheel.namelist()
    assert {name.split("/")[0] for name in names} == {"pgssd", f"pgssd-{pgssd.__version__}.dist-info"}
    assert {"pgssd/app/__main__.py", "pgssd/operators/stages.py", "pgssd/py.typed"} <= set(names)
    weights = list((repository / "models").rglob("*.safetensors"))
    assert weights
    for path in weights:
        assert wheel.read(f"pgssd/{path.relative_to(repository)}") == path.read_bytes()
        assert path.stat().st_size < 10_000_000


def test_a_git_url_installs_what_the_wheel_holds_and_that_runs_outside_the_checkout(
    source, wheel, analytic_folder, tmp_path
):
    site = tmp_path / "site"
    install = ["install", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", *install, f"git+{source.as_uri()}"], check=True, capture_output=True)
    installed = {str(path.relative_to(site)) for path in (site / "pgssd").rglob("*") if path.is_file()}
    assert installed == {name for name in wheel.namelist() if name.startswith("pgssd/")}

    script = "import pgssd.app.cli.demo as demo; print(demo.__file__); from pgssd.app.cli.main import main; main()"
    line = [sys.executable, "-c", script, "run", "-i", analytic_folder, "-o", "results"]
    environment = os.environ | {"PYTHONPATH": str(site)}
    done = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(str(site)) and "Denoiser: PG-SSDNet" in done.stdout


def test_the_package_description_has_this_version(repository):
    assert yaml.safe_load((repository / "app.yaml").read_text())["application"]["version"] == pgssd.__version__
    assert f'org.opencontainers.image.version="{pgssd.__version__}"' in (repository / "Dockerfile").read_text()
