import re
import subprocess
import sys

import numpy as np
import SimpleITK as sitk

import pgssd


def test_the_documented_examples_run_and_agree(repository, analytic_folder, tmp_path, monkeypatch):
    (tmp_path / "study").symlink_to(analytic_folder)
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", (repository / "docs" / "python.md").read_text(), re.DOTALL)), {})
    by_hand, by_job = sitk.ReadImage("ki.nii.gz"), sitk.ReadImage("results/nifti/ki.nii.gz")
    assert by_hand.IsSameImageGeometryAs(by_job)
    np.testing.assert_allclose(sitk.GetArrayFromImage(by_hand), sitk.GetArrayFromImage(by_job), atol=1e-6)


def test_every_public_name_exists_and_no_other_is_made_up():
    assert all(hasattr(pgssd, name) for name in pgssd.__all__)
    assert not hasattr(pgssd, "runs")


def test_importing_the_package_loads_no_other_library():
    script = "import sys; before = set(sys.modules); import pgssd; print(*set(sys.modules) - before)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {name.split(".")[0] for name in loaded} - sys.stdlib_module_names == {"pgssd"}
