"""Regional curves of 30 healthy adults (C. Hinge and colleagues, Rigshospitalet). `pytest -s` shows the figures."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.integrate import cumulative_simpson

from pgssd.kinetics.blood.files import write_blood
from pgssd.kinetics.blood.samples import BloodSamples
from pgssd.kinetics.input_error import LESION as LESION_KINETICS
from pgssd.kinetics.options import InputOptions
from pgssd.kinetics.patlak import Patlak
from pgssd.kinetics.resolve import resolve_input
from pgssd.kinetics.template import build_template
from pgssd.study import Study
from pgssd.study.frames import ArrayFrames
from support.blocks import AORTA, GRID, LESION, lesion_ki, mask_file, public_data


@pytest.fixture(scope="module")
def real():
    folder = public_data("real_curves")
    frames = pd.read_csv(folder / "frames.csv")
    return SimpleNamespace(
        start_min=frames.start_s.to_numpy() / 60,
        duration_min=frames.duration_s.to_numpy() / 60,
        middle_min=frames.mid_s.to_numpy() / 60,
        aorta=pd.read_csv(folder / "aorta.csv", index_col=0).filter(regex=r"^f\d"),
        organs=pd.read_csv(folder / "organs.csv", index_col=[0, 1]),
        published=pd.read_csv(folder / "published_ki.csv", index_col=[0, 1]).ki_last8,
    )


@pytest.fixture(scope="module")
def subjects(real, tmp_path_factory):
    """Each subject as a study of two blocks, brain and aorta, with the aorta's curve as a blood file."""
    folder, subjects = tmp_path_factory.mktemp("real"), {}
    start, duration = (np.tile(part[:, None], GRID.shape[0]) for part in (real.start_min, real.duration_min))
    for name, aorta in real.aorta.iterrows():
        frames = np.zeros((len(start), *GRID.shape), np.float32)
        frames[:, *AORTA] = aorta.to_numpy()[:, None, None, None]
        frames[:, *LESION] = real.organs.loc[name, "Brain"].to_numpy()[:, None, None, None]
        study = Study(ArrayFrames(frames), GRID, start, duration, tuple(range(1, len(start) + 1)))
        write_blood(folder / f"{name}.csv", BloodSamples(real.middle_min, aorta.to_numpy()))
        subjects[name] = study, folder / f"{name}.csv"
    assert len(subjects) == 30
    return subjects


def brain_ki(study, **options):
    """Over the last eight frames, with the aorta as it stands, as the authors fit it."""
    fitted = study.after(30)
    return lesion_ki(fitted, resolve_input(study, fitted, None, InputOptions(plasma_to_blood=1, **options)).function)


def report(label, ratios):
    errors = np.abs(np.array(ratios) - 1)
    print(f"\n{label}: {errors.mean():.2%} on average, {errors.max():.2%} at worst")
    return errors


def test_the_operator_reproduces_the_published_values(real):
    errors = []
    for (name, region), published in real.published.items():
        plasma = real.aorta.loc[name].to_numpy()
        design = np.column_stack([cumulative_simpson(plasma, x=real.middle_min, initial=0), plasma])[None, -8:]
        patlak = Patlak(torch.tensor(design), torch.tensor(design[..., 1] ** -2))
        frames = torch.tensor(real.organs.loc[name, region].to_numpy()[-8:]).reshape(8, 1, 1, 1)
        errors.append(abs(float(patlak.ki(frames)) - published))
    print(f"\nPublished Ki: {max(errors):.1e} per minute at worst")
    assert len(errors) == 948
    assert np.max(errors) < 1e-6


def test_our_own_integration_keeps_brain_ki(real, subjects, tmp_path):
    mask = mask_file(tmp_path)
    ratios = [
        brain_ki(study, aif=blood, aorta=mask) / real.published[name, "Brain"]
        for name, (study, blood) in subjects.items()
    ]
    assert report("Own integration", ratios).max() < 0.02


@pytest.mark.parametrize("from_min", [30, 20, 0])
def test_the_population_curve_gives_the_brain_ki_of_each_subjects_own_input(subjects, tmp_path, from_min):
    mask = mask_file(tmp_path)
    ratios, stated = [], []
    for study, blood in subjects.values():
        fitted = study.after(30)
        resolved = resolve_input(study.after(from_min), fitted, None, InputOptions(plasma_to_blood=1, aorta=mask))
        assert not resolved.warnings + resolved.failures
        ratios.append(lesion_ki(fitted, resolved.function) / brain_ki(study, aif=blood))
        stated.append(resolved.error.relative(LESION_KINETICS))
    errors = report(f"Population curve, frames from {from_min} min", ratios)
    assert errors.mean() < 0.02
    assert (errors < stated).all()


@pytest.mark.parametrize("kept_min", [(20, 70), (0, 58)])
def test_partial_blood_curves_are_completed(real, subjects, tmp_path, kept_min):
    kept, ratios = (real.middle_min >= kept_min[0]) & (real.middle_min <= kept_min[1]), []
    for name, (study, blood) in subjects.items():
        write_blood(tmp_path / "part.csv", BloodSamples(real.middle_min[kept], real.aorta.loc[name].to_numpy()[kept]))
        ratios.append(brain_ki(study, aif=tmp_path / "part.csv") / brain_ki(study, aif=blood))
    assert report(f"Samples from {kept_min[0]} to {kept_min[1]} min", ratios).mean() < 0.02


def test_a_template_of_the_others_serves_each_subject(subjects, tmp_path):
    summary = build_template([blood for _, blood in subjects.values()], tmp_path / "site.json")
    ratios = 1 + np.array(summary["leave_one_out_ki_error_percent"]["each"]) / 100
    assert report("Template, leave-one-out", ratios).mean() < 0.02
