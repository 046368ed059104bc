"""The command line around the job."""

import json
import os
import re

import numpy as np
import pytest
from typer.testing import CliRunner

from pgssd.app.cli import run as run_command
from pgssd.app.cli.main import cli
from pgssd.errors import Refusal
from pgssd.settings import Settings, flag
from support import analytic_study as truth


def invoke(*arguments, **environment):
    result = CliRunner().invoke(cli, list(map(str, arguments)), env=environment, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def settings_of(monkeypatch):
    """The settings with which `pgssd run` would start the application."""

    def refuse(input, output, settings):
        raise Refusal(settings)

    def settings_of(*options, **environment):
        with pytest.raises(Refusal) as caught:
            invoke("run", "-i", "in", "-o", "out", *options, **environment)
        return caught.value.args[0]

    monkeypatch.setattr(run_command, "run_application", refuse)
    return settings_of


def test_help_loads_no_slow_library(command):
    done = command("pgssd", "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "typer" in loaded
    assert not loaded & {"numpy", "scipy", "torch", "monai", "holoscan", "pydicom", "pandas", "SimpleITK"}


@pytest.mark.parametrize("name", Settings.model_fields)
def test_every_setting_is_a_documented_option(repository, name):
    assert flag(name) in invoke("run", "--help")
    assert f"`{flag(name)}" in (repository / "docs" / "usage.md").read_text()


def test_options_reach_the_settings(settings_of):
    assert settings_of() == Settings()
    assert settings_of("--passes", "6,8,10,12", "-m", "mine", "--assume-fdg", "--blood-delay-s", "-12.5") == Settings(
        passes=(6, 8, 10, 12), weights="mine", assume_fdg=True, blood_delay_s=-12.5
    )


def test_a_switch_in_the_file_stays_on_until_an_option_turns_it_off(settings_of, tmp_path):
    (tmp_path / "site.yaml").write_text("assume_fdg: yes")
    assert settings_of("--config", tmp_path / "site.yaml").assume_fdg
    assert not settings_of("--config", tmp_path / "site.yaml", "--no-assume-fdg").assume_fdg


def test_mounted_weights_serve_a_network_unless_others_are_named(settings_of, tmp_path):
    (tmp_path / "weights.safetensors").touch()
    mounted = {"HOLOSCAN_MODEL_PATH": str(tmp_path)}
    assert settings_of(**mounted).weights == tmp_path
    assert settings_of("-m", "mine", **mounted).weights.name == "mine"
    assert settings_of("--denoiser", "hypr", **mounted).weights is None


def test_inspect_counts_passes_and_slices(analytic_folder):
    found = json.loads(invoke("inspect", analytic_folder, "--json"))
    assert (found["passes"], found["slices"]) == (len(truth.PASS_STARTS_MIN), truth.SHAPE[0])
    assert "AcquisitionTime" in invoke("inspect", analytic_folder)


def test_pbif_build_writes_a_template_and_reports_each_subject(tmp_path):
    times = np.r_[np.arange(0, 3, 0.1), 3:91:3]
    files = [tmp_path / f"subject {scale}.csv" for scale in (1, 2, 3)]
    for scale, path in enumerate(files, 1):
        table = np.column_stack([times, scale * truth.plasma_bq_ml(times) / 1000])
        np.savetxt(path, table, delimiter=",", header="time (min),plasma (kBq/mL)", comments="")
    printed = invoke("pbif", "build", *files, "-o", tmp_path / "site.json")
    errors = re.findall(r"(\S+)%  .*subject \d\.csv", printed)
    assert len(errors) == 3 and all(abs(float(error)) < 0.5 for error in errors)
    assert json.loads((tmp_path / "site.json").read_text())["summary"]["subjects"] == 3


def test_a_refusal_cannot_steer_the_terminal(command):
    done = command("pgssd", "inspect", ".", "--config", "\x1b[2J[red]site.yaml")
    assert done.returncode == 3 and done.stderr.startswith(r"Error: \x1b[2J[red]site.yaml cannot be read")


def test_monai_deploy_names_the_application_folder_when_given_another(command, repository, tmp_path):
    done = command("monai-deploy", "exec", tmp_path, "-i", "in", "-o", "out")
    assert done.returncode == 3 and str(repository / "app") in done.stderr
