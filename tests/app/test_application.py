"""The job as users start it: a process that runs the MONAI Deploy application."""

import json
import os
import pty
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import pytest

from support import analytic_study as truth

RESULTS = sorted([*truth.SERIES, "report.pdf", "result.json"])


def checked_record(output):
    assert sorted(path.name for path in output.iterdir()) == RESULTS
    ki = truth.read_values(output / "ki_conventional")
    for region in (truth.LESION, truth.FAINT_LESION, truth.LIVER):
        np.testing.assert_allclose(ki[region], truth.KI[region], rtol=0.005)
    return json.loads((output / "result.json").read_text())


def assert_refused(done, cause):
    assert done.returncode == 3 and done.stdout == ""
    (message,) = done.stderr.splitlines()
    assert message.startswith("Error: ") and cause in message


def test_pgssd_run_takes_a_file_and_options_and_logs_no_patient(command, analytic_folder, tmp_path):
    config, output = tmp_path / "site.yaml", tmp_path / "[bold]100% {out}"
    config.write_text("version: 1\nt_star: 30\ndenoiser: hypr")
    done = command(
        "pgssd", "run", "-i", analytic_folder, "-o", output, "--config", config, "--t-star", 40, "-l", "info"
    )
    assert done.returncode == 0, done.stderr
    record = checked_record(output)
    assert (record["fit"]["passes"], record["settings"]["denoiser"]) == ([5, 6, 7, 8], "hypr")
    assert str(output) in done.stdout and "INFO Denoising" in done.stderr
    assert all(" INFO " in line or line.startswith("Warning: ") for line in done.stderr.splitlines())
    for identifier in (*truth.PATIENT.values(), record["input"]["study_uid"]):
        assert identifier not in done.stdout + done.stderr


def test_monai_deploy_exec_runs_the_shipped_network(command, repository, analytic_folder, tmp_path):
    done = command("monai-deploy", "exec", "app", "-i", analytic_folder, "-o", tmp_path, "-w", "work", cwd=repository)
    assert done.returncode == 0, done.stderr
    assert checked_record(tmp_path)["settings"]["denoiser"] == "pgssd"
    assert all(line.startswith("Warning: ") for line in done.stderr.splitlines())


def test_python_app_takes_a_containers_paths_and_shows_progress_on_a_terminal(repository, analytic_folder, tmp_path):
    (tmp_path / "models").mkdir()
    environment = os.environ | {
        "HOLOSCAN_INPUT_PATH": str(analytic_folder),
        "HOLOSCAN_OUTPUT_PATH": str(tmp_path / "out"),
        "HOLOSCAN_MODEL_PATH": str(tmp_path / "models"),
        "TERM": "xterm",
    }
    screen, terminal = pty.openpty()
    with subprocess.Popen([sys.executable, repository / "app"], env=environment, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError), os.fdopen(screen, "rb", buffering=0) as reader:
            while part := reader.read(4096):
                shown += part
    assert process.returncode == 0, shown
    assert b"Denoising" in shown and b"100%" in shown
    assert checked_record(tmp_path / "out")["settings"]["weights"] is None


def test_a_refusal_inside_the_graph_is_one_message_and_no_images(command, analytic_folder, tmp_path):
    done = command("pgssd", "run", "-i", analytic_folder, "-o", tmp_path / "out", "--denoiser", "none", "--t-star", 60)
    assert_refused(done, "at least 4 passes after t* = 60 min")
    assert not list(tmp_path.iterdir())


def test_a_disk_that_takes_no_more_is_one_message_and_no_images(command, analytic_folder, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500))

    arguments = ("run", "-i", analytic_folder, "-o", tmp_path, "--denoiser", "none")
    done = command("pgssd", *arguments, preexec_fn=limit_files, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"})
    assert_refused(done, f"cannot be written to {tmp_path}: File too large.")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("number", "output"), [(signal.SIGTERM, "."), (signal.SIGINT, "new"), (signal.SIGHUP, "new")])
def test_a_signal_while_images_are_written_leaves_none(repository, analytic_folder, tmp_path, number, output):
    line = [sys.executable, repository / "app", "-i", analytic_folder, "-o", tmp_path / output, "--denoiser", "none"]
    with subprocess.Popen(
        line, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    ) as process:
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline and process.poll() is None and not any(tmp_path.rglob("*.dcm")):
            time.sleep(0.005)
        process.send_signal(number)
        message = process.communicate(timeout=60)[1]
    assert (process.returncode, message) == (128 + number, f"Stopped by {number.name}.\n")
    assert not list(tmp_path.iterdir())
