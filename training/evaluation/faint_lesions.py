"""What a method does to faint lesions of each kind, and whether the stated errors cover it."""

from collections.abc import Callable

import numpy as np
from pandas import DataFrame, MultiIndex

from pgssd.study.frames import Array
from pgssd.training.evaluation.measurement import Rows
from pgssd.training.simulator import Anatomy, Tissue
from pgssd.training.simulator.faint_lesions import KI_ONLY, KINDS, ORDINARY, SUV_ONLY
from pgssd.uncertainty import Uncertainty

_KEY = ["frames", "method"]
_LESION = ["case", "lesion"]
_RESAMPLES = 300
_SHOWN = 2.0
"""The data show a lesion whose true contrast is this many standard errors of its conventional mean."""

Measure = Callable[[Callable[..., np.ndarray]], np.ndarray]
"""A figure, from a function that sums an expression over the lesions that meet a condition."""


def measure_faint_lesions(
    ki: Array, true_ki: Array, background_ki: Array, errors: Uncertainty, anatomy: Anatomy
) -> Rows:
    """`background_ki` is the truth without the faint lesions."""
    covered, rows = np.abs(ki - true_ki) <= 1.96 * np.asarray(errors.ki_sd_per_min), []
    for number, lesion in enumerate(anatomy.faint_lesions, 1):
        mask, voxels = np.zeros(ki.shape, bool), lesion.voxels
        mask[voxels] = True
        rows.append(
            {
                "lesion": number,
                "kind": lesion.kind,
                "host": Tissue(int(np.bincount(anatomy.labels[voxels]).argmax())).name.lower(),
                "volume_ml": len(voxels[0]) * anatomy.grid.voxel_ml,
                "ki": ki[voxels].mean(),
                "true_ki": true_ki[voxels].mean(),
                "contrast": (true_ki[voxels] - background_ki[voxels]).mean(),
                "standard_error": errors.region_error(mask).conventional,
                "covered": covered[voxels].mean(),
            }
        )
    return {"faint_lesions": rows, "coverage": [{"covered": covered[anatomy.labels != Tissue.AIR].mean()}]}


def faint_lesion_tables(lesions: DataFrame, coverage: DataFrame, conventional: str) -> dict[str, DataFrame]:
    """Each figure has a 95% interval, from resampling the lesions with all their draws."""
    keys = [*_LESION, "frames", "draw"]
    reference = lesions[lesions.method == conventional].set_index(keys).ki.rename("conventional_ki")
    lesions = lesions.join(reference, on=keys).assign(one=1.0, error=lesions.ki - lesions.true_ki)
    shown = lesions.query("method == @conventional and frames == frames.max()").groupby(_LESION)
    lesions = lesions.join((shown.contrast.mean() > _SHOWN * shown.standard_error.mean()).rename("shown"), on=_LESION)

    def kept(kind: str, condition: str = "one > 0") -> Measure:
        where = f"kind == '{kind}' and {condition}"
        return lambda total: 100 * (1 + total("error", where) / total("contrast", where))

    def rmse(where: str) -> Measure:
        return lambda total: np.sqrt(total("error ** 2", where) / total("(conventional_ki - true_ki) ** 2", where))

    def covered(where: str) -> Measure:
        return lambda total: 100 * total("covered * volume_ml", where) / total("volume_ml", where)

    ordinary, suv_only = (f"kind == '{kind}'" for kind in (ORDINARY, SUV_ONLY))
    contrast: dict[str, Measure] = {
        "Ki-only": kept(KI_ONLY),
        "Ki-only over 1 ml": kept(KI_ONLY, "volume_ml > 1"),
        "Ki-only, shown": kept(KI_ONLY, "shown"),
        "Ki-only over 1 ml, shown": kept(KI_ONLY, "shown and volume_ml > 1"),
        "Ki-only in the liver": kept(KI_ONLY, "host == 'liver'"),
        "ordinary": kept(ORDINARY),
        "false Ki in SUV-only": lambda total: (
            100
            * total("error", suv_only)
            / total("one", suv_only)
            * total("one", ordinary)
            / total("contrast", ordinary)
        ),
    }
    means: dict[str, Measure] = {
        "RMSE, all": rmse("one > 0"),
        **{f"RMSE, {kind}": rmse(f"kind == '{kind}'") for kind in KINDS},
        "% moved by 3 SE": lambda total: 100 * total("abs(ki - conventional_ki) > 3 * standard_error") / total("one"),
    }
    intervals = _table(lesions, {kind: covered(f"kind == '{kind}'") for kind in KINDS})
    first = lesions.query("method == @conventional and frames == frames.max() and draw == 1")
    return {
        "Faint lesions": first.groupby(["case", "kind"]).agg(count=("one", "size"), shown=("shown", "sum")),
        "Faint lesions: contrast kept in %": _table(lesions, contrast),
        "Faint lesions: the error of the mean over the conventional one": _table(lesions, means),
        "Voxels within the 95% interval of `ki_sd`, in %": intervals.join(
            (100 * coverage.groupby(_KEY).covered.mean()).round(1).rename("body")
        ),
    }


def _table(lesions: DataFrame, measures: dict[str, Measure]) -> DataFrame:
    rows = {key: _row(part, measures) for key, part in lesions.groupby(_KEY, sort=False)}
    return DataFrame(rows.values(), MultiIndex.from_tuples(rows, names=_KEY))


def _row(lesions: DataFrame, measures: dict[str, Measure]) -> dict[str, str]:
    numbers = lesions.groupby(_LESION).ngroup().to_numpy()
    count = numbers.max() + 1
    resamples = np.vstack(
        [np.ones(count), np.random.default_rng(0).multinomial(count, [1 / count] * count, _RESAMPLES)]
    )

    def total(expression: str, where: str = "one > 0") -> np.ndarray:
        return resamples @ np.bincount(numbers, lesions.eval(expression) * lesions.eval(where))

    with np.errstate(invalid="ignore", divide="ignore"):
        figures = {name: measure(total) for name, measure in measures.items()}
        return {name: _with_margin(values[0], 1.96 * values[1:].std()) for name, values in figures.items()}


def _with_margin(value: float, margin: float) -> str:
    digits = 0 if abs(value) > 20 else 1 if margin > 0.25 else 2
    return "" if np.isnan(value) else f"{value:.{digits}f} ± {margin:.{digits}f}"
