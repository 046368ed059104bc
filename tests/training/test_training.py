import json
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pgssd.errors import Refusal
from pgssd.models.denoisers import load_denoiser
from pgssd.models.weights_file import SHIPPED, Weights
from pgssd.training import run
from pgssd.training.adapt import adapt
from pgssd.training.comparison import compare
from pgssd.training.data.cohort import Subject
from pgssd.training.data.sources import Sources
from pgssd.training.faulty import FAULTS, with_fault
from pgssd.training.processes import Processes
from pgssd.training.settings import TrainingSettings
from pgssd.training.simulator import FilteredPoisson
from pgssd.training.simulator.export import write_simulation
from pgssd.training.trainer import Trainer
from pgssd.training.validation import split
from support.simulated import CPU, abdomen, gain, operator

TINY = TrainingSettings.of(width=4, steps=6, patch=16)


def sources_of(simulations):
    loaders = {str(index): (lambda one=one: (one.study, operator(one))) for index, one in enumerate(simulations)}
    return Sources(loaders, "test studies")


def small(seed):
    return abdomen(6, voxel_mm=5.5, seed=seed)


def train(output, settings=TINY, **options):
    run.train(sources_of([small(0), small(1)]), settings, output, Processes(CPU), **options)
    return Weights.load(output)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    for seed in range(3):
        write_simulation(small(seed), folder / f"study {seed}")
    return folder


def test_a_run_that_is_interrupted_ends_with_the_same_weights(tmp_path, monkeypatch):
    def interrupt(done, total):
        if (done, total) == (3, 6):
            raise KeyboardInterrupt

    monkeypatch.setattr(run, "_CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "resumed", display=lambda title: interrupt)
    steps = []
    resumed = train(tmp_path / "resumed", display=lambda title: lambda done, total: steps.append((title, done)))
    assert [done for title, done in steps if title == "Training"] == [4, 5, 6]
    assert resumed.sha256 == train(tmp_path / "straight").sha256
    assert resumed.sha256 != train(tmp_path / "other", TINY.model_copy(update={"seed": 1})).sha256


def test_a_checkpoint_of_version_1_is_taken_up(tmp_path):
    expected, path = train(tmp_path).sha256, tmp_path / "checkpoint.pt"
    state = torch.load(path)
    del state["run"]["faint_lesion_weight"]
    for studies in (["simulated-0-0", "simulated-0-1"], ["simulated-0-0"]):
        torch.save(state | {"format_version": 1, "run": state["run"] | {"studies": studies}}, path)
        with nullcontext() if len(studies) == 2 else pytest.raises(Refusal, match="other studies"):
            assert train(tmp_path).sha256 == expected


def test_a_run_logs_each_term_and_leaves_no_images(tmp_path):
    train(tmp_path)
    tags = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tags()["scalars"]
    assert {"loss/held_out_frames", "loss/patlak", "validation/held_out_error"} <= set(tags)
    assert not list(tmp_path.rglob("*.npy"))


def test_a_run_says_at_its_start_that_one_patient_leaves_nobody_to_validate_on(tmp_path, caplog):
    def display(title):
        assert title != "Training" or "nobody to validate on" in caplog.text
        return lambda done, total: None

    record = run.train(sources_of([small(0)]), TINY, tmp_path, Processes(CPU), display=display)
    assert record["comparison"]["outcome"] == "unknown"


def test_new_weights_are_called_better_no_different_or_worse(tmp_path):
    held_out = [Subject.prepare(tmp_path / "one", lambda: (abdomen().study, operator(abdomen())))]
    shipped = load_denoiser()
    idle, blurring = (with_fault(shipped, fault) for fault in (lambda frames, *_: frames, FAULTS["blurs by 8 mm"]))
    found = [compare(*pair, held_out, 8) for pair in ((shipped, shipped), (shipped, idle), (idle, blurring))]
    assert [one["outcome"] for one in found] == ["no different", "worse", "worse"]
    assert found[1]["trained"]["ki_gain"] == pytest.approx(1)
    assert found[2]["trained"]["ki_gain"] > 1 and "keep less of the Ki" in found[2]["summary"]


def test_another_run_in_the_same_folder_is_refused(tmp_path):
    before = train(tmp_path).sha256
    with pytest.raises(Refusal, match="a run with other steps"):
        train(tmp_path, TINY.model_copy(update={"steps": 7}))
    (tmp_path / "checkpoint.pt").write_bytes(b"broken")
    with pytest.raises(Refusal, match="damaged"):
        train(tmp_path)
    (tmp_path / "checkpoint.pt").unlink()
    with pytest.raises(Refusal, match="nothing is overwritten"):
        train(tmp_path)
    assert Weights.load(tmp_path).sha256 == before


def test_a_loss_that_is_not_finite_stops_the_run_without_weights(tmp_path):
    with pytest.raises(Refusal, match="not finite"):
        train(tmp_path, TINY.model_copy(update={"learning_rate": 1e30}))
    assert not list(tmp_path.glob("*.safetensors"))


def test_a_bad_setting_is_refused_by_its_option():
    with pytest.raises(Refusal, match="--patch cannot be 30"):
        TrainingSettings.of(patch=30)
    with pytest.raises(Refusal, match="--recipe cannot be 'best'"):
        TrainingSettings.of("best")


def test_three_folds_hold_out_each_patient_once_and_whole():
    subjects = [SimpleNamespace(patient=f"p{index % 7}") for index in range(12)]
    folds = [[{one.patient for one in part} for part in split(subjects, fold, 0)] for fold in (1, 2, 3)]
    assert all(not training & held for training, held in folds)
    assert sorted(patient for _, held in folds for patient in held) == [f"p{index}" for index in range(7)]


def test_weights_trained_on_dicom_in_two_processes_denoise_a_study(command, cohort, tmp_path):
    launch = ["--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    program = ["--no-python", Path(sys.executable).with_name("pgssd"), "train", "-o", tmp_path / "run"]
    options = ["--data", cohort, "--from", "shipped", "--steps", 4, "--patch", 16, "--device", "cpu"]
    trained = command("torchrun", *launch, *program, *options)
    assert trained.returncode == 0, trained.stderr
    assert "nobody to validate on" in trained.stderr and "better is unknown" in trained.stdout  # one PatientID
    weights = Weights.load(tmp_path / "run")
    assert (weights.description.patches_per_step, weights.description.data) == (4, "3 DICOM studies")
    assert weights.description.parent == Weights.load(SHIPPED / "pgssd.safetensors").sha256 != weights.sha256
    file = tmp_path / "run" / "weights.safetensors"
    assert command("pgssd", "run", "-i", cohort / "study 0", "-o", tmp_path / "out", "-m", file).returncode == 0
    record = json.loads((tmp_path / "out" / "result.json").read_text())
    assert record["denoiser"]["weights"]["sha256"] == weights.sha256


def test_a_study_that_cannot_be_read_is_named(command, tmp_path):
    (tmp_path / "data" / "patient 7").mkdir(parents=True)
    refused = command("pgssd", "train", "-o", tmp_path / "run", "--data", tmp_path / "data")
    assert refused.returncode == 3
    assert "patient 7 cannot be trained on" in refused.stderr


def test_200_steps_on_an_unfamiliar_scanner_raise_the_gain_there(tmp_path):
    scanner = FilteredPoisson(resolution_mm=11, grain=0.15, filter_mm=0)
    *site, unseen = (abdomen(10, seed=seed, reconstruction=scanner, extent_mm=(250, 900)) for seed in range(5))
    settings = TrainingSettings.of(fine_tuning=True, steps=200)
    start = Weights.load(SHIPPED / "pgssd.safetensors")
    record = run.train(sources_of(site), settings, tmp_path, Processes(CPU), start=start)
    before, after = gain(unseen, load_denoiser()), gain(unseen, load_denoiser(weights=tmp_path))
    print(f"Ki gain {before:.2f} before and {after:.2f} after")
    assert after > before
    assert record["comparison"]["outcome"] == "better"


def test_the_lesion_weight_scales_its_term_and_belongs_to_the_default_recipe(tmp_path):
    subjects = [Subject.prepare(tmp_path / "one", lambda: (abdomen().study, operator(abdomen())))]
    sizes = []
    for weight in (0.2, 0.4):
        network, settings = Weights.load(SHIPPED / "pgssd.safetensors").network, {"patch": 16, "batch": 4}
        trainer = Trainer(network, subjects, TrainingSettings.of(lesion_weight=weight, **settings), Processes(CPU))
        sizes.append(trainer.step()["lesion_shrinkage"])
    assert sizes[0] != 0
    assert sizes[1] == pytest.approx(2 * sizes[0])
    with pytest.raises(Refusal, match="no virtual lesions"):
        TrainingSettings.of("paper", lesion_weight=0.3)


def test_adapting_changes_a_copy_and_records_its_parent():
    shipped, simulation = load_denoiser(), abdomen()
    before = shipped.weights.sha256
    adapted = adapt(shipped, simulation.study, operator(simulation), 3).weights
    assert shipped.weights.sha256 == before == adapted.description.parent != adapted.sha256
