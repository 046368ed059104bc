"""The container's parts, in a folder laid out as the image is. `deploy/check_image.py` checks the image itself."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from typer.main import get_command

from pgssd import __version__
from pgssd.app.cli.main import cli
from pgssd.app.cli.run import with_mounted_weights
from pgssd.app.container.entrypoint import extract, with_default_command
from pgssd.app.container.manifests import write_manifests
from pgssd.errors import Refusal
from pgssd.models.denoisers import load_denoiser
from pgssd.settings import NETWORKS, Settings


@pytest.fixture
def image_variables(repository):
    return dict(re.findall(r"(HOLOSCAN_\w+)=(/\S+)", (repository / "Dockerfile").read_text()))


@pytest.fixture
def root(repository, image_variables, tmp_path, monkeypatch):
    root = tmp_path / "root"
    for name, path in image_variables.items():
        monkeypatch.setenv(name, f"{root}{path}")
    for folder in ("etc", "var/holoscan", "opt/holoscan/app/pgssd", "opt/holoscan/docs"):
        (root / folder).mkdir(parents=True)
    (root / "opt/holoscan/app/pgssd/job.py").touch()
    (root / "opt/holoscan/docs/LICENSE").touch()
    shutil.copy(repository / "app.yaml", root / "var/holoscan")
    write_manifests()
    return root


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_show_prints_manifests_with_the_standard_paths(root, command):
    done = command("python", "-m", "pgssd.app.container.entrypoint", "show")
    application, package = json.loads(done.stdout.replace(str(root), "")).values()
    assert json.loads(application["command"]) == [sys.executable, "/opt/holoscan/app"]
    assert (application["type"], application["workingDirectory"]) == ("application", "/var/holoscan")
    assert application["input"] == {"path": "input/", "formats": ["file"]}
    assert application["output"] == {"path": "output/", "formats": ["file"]}
    assert application["environment"]["HOLOSCAN_MODEL_PATH"] == package["modelRoot"] == "/opt/holoscan/models"
    assert application["version"] == package["version"] == __version__
    assert package["resources"].keys() >= {"cpu", "gpu", "memory"}
    for model in package["models"]:
        assert files(root / "opt/holoscan/models" / model["path"]) == {f"{model['name']}.safetensors"}


def test_the_entry_point_passes_on_a_refusals_exit_status(command, tmp_path):
    done = command(
        "python", "-m", "pgssd.app.container.entrypoint", "-i", tmp_path, "-o", tmp_path / "out", "--t-star", "soon"
    )
    assert done.returncode == 3 and done.stderr.startswith("Error: --t-star cannot be")


@pytest.mark.parametrize(
    ("given", "meant"),
    [([], ["run"]), (["--nifti"], ["run", "--nifti"]), (["inspect", "x"],) * 2, (["--help"],) * 2],
)
def test_options_without_a_command_belong_to_run(given, meant):
    assert with_default_command(given) == meant


def test_extract_fills_the_subfolders_that_exist_or_else_all(root, tmp_path):
    config = {"config/app.yaml", "config/app.json", "config/pkg.json"}
    models = {f"models/{name}/{name}.safetensors" for name in NETWORKS}
    with pytest.raises(Refusal, match="Mount one there"):
        extract(tmp_path / "all")
    (tmp_path / "all").mkdir()
    (tmp_path / "one" / "config").mkdir(parents=True)
    extract(tmp_path / "all")
    extract(tmp_path / "one")
    assert files(tmp_path / "all") == {"app/pgssd/job.py", "docs/LICENSE", *config, *models}
    assert files(tmp_path / "one") == config


@pytest.mark.parametrize("name", NETWORKS)
def test_each_network_takes_its_own_folder_of_the_model_path(root, name):
    folder = root / "opt/holoscan/models" / name
    assert with_mounted_weights(Settings(denoiser=name)).weights == folder
    shutil.rmtree(folder)
    assert with_mounted_weights(Settings(denoiser=name)).weights is None


def test_a_file_mounted_beside_the_shipped_weights_is_not_passed_over(root):
    (root / "opt/holoscan/models/site.safetensors").touch()
    with pytest.raises(Refusal, match="weights files"):
        load_denoiser(weights=with_mounted_weights(Settings()).weights)


def parse(line):
    """The options of a `pgssd` command line, which is not run."""
    return get_command(cli).commands[line[0]].make_context(line[0], line[1:]).params


def test_compose_joins_the_service_to_orthanc_and_opens_nothing_to_other_hosts(repository):
    services = yaml.safe_load((repository / "deploy" / "compose.yaml").read_text())["services"]
    options, orthanc = parse(services["pgssd"]["command"]), services["orthanc"]["environment"]
    assert json.loads(orthanc["ORTHANC__DICOM_MODALITIES"])["pgssd"] == ["PGSSD", "pgssd", options["port"]]
    assert options["send_to"] == f"{orthanc['ORTHANC__DICOM_AET']}@orthanc:4242"
    spool, inbox = services["pgssd"]["volumes"]
    assert spool == f"spool:{options['spool']}"
    assert inbox.endswith(f":{options['inbox']}:ro")
    assert json.loads(orthanc["ORTHANC__REGISTERED_USERS"])["admin"].startswith("${ORTHANC_PASSWORD:?")
    assert all("127.0.0.1" in port for service in services.values() for port in service.get("ports", ()))


def test_the_workflow_hands_the_job_its_folders(repository, image_variables, monkeypatch):
    task = json.loads((repository / "deploy" / "workflow.json").read_text())["tasks"][0]
    for (artifact,) in task["artifacts"].values():
        monkeypatch.setenv(artifact["name"].removeprefix("env_"), task["args"][artifact["name"]])
    options = parse(task["args"]["command"].split(","))
    assert Path(options["input"]) == Path(image_variables["HOLOSCAN_INPUT_PATH"])
    assert Path(options["output"]) == Path(image_variables["HOLOSCAN_OUTPUT_PATH"])
