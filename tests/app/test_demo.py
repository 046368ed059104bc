import re

import numpy as np


def test_the_demo_prints_ki_against_the_truth(command, tmp_path):
    done = command("pgssd", "demo", "-o", tmp_path)
    assert done.returncode == 0, done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dicom", "results", "truth"]
    assert "simulated" in done.stdout
    rows = re.findall(r"([\d.]+) ml +([\d.]+) +([\d.]+) +\S+% +([\d.]+)", done.stdout)
    volume_ml, truth, conventional, denoised = np.array(rows, float).T
    large = volume_ml > 1
    assert large.sum() >= 3
    for found in (conventional, denoised):
        assert abs(found[large].sum() / truth[large].sum() - 1) < 0.1
    assert float(re.search(r"Ki gain: ([\d.]+)", done.stdout)[1]) > 2
