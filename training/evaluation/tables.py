"""From raw measurements to the tables that people read."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas import DataFrame, Series
from scipy.stats import t as student
from scipy.stats import wilcoxon

from pgssd.models.denoisers import NetworkDenoiser
from pgssd.training.evaluation.comparison import CONVENTIONAL, DEFAULT, TRUTH, Contender
from pgssd.training.evaluation.faint_lesions import faint_lesion_tables
from pgssd.training.evaluation.metrics import SIZE_CLASSES

Raw = dict[str, DataFrame]
_KEY = ["frames", "method"]
_SENSITIVITIES = (0.7, 0.9)


def summarise(raw: Raw, methods: Sequence[Contender]) -> dict[str, DataFrame]:
    """Tables by their titles."""
    main = {name: table[table.role == "main"] for name, table in raw.items() if len(table)}
    tables = {
        "Ki gain, lesion bias in %, and off-line curve kept in %": _accuracy(main),
        "The paper's measures: MNRSS, last-frame liver NSTD, and lesion SNR over the input's": _paper(main),
        "Wilcoxon signed-rank tests against PG-SSDNet: p": _tests(main),
        "Least Ki gain of any tissue, off-line curve kept in %, and lesion bias in %": _range(raw),
        "Lesions": main["lesions"]
        .query("method == @TRUTH and frames == 14")
        .groupby(["case", "size"])
        .size()
        .unstack(),
        "Training of the networks": _budgets(methods),
    }
    if raw["studies"].draw.max() > 1:
        tables["Ki gain with its 95% interval over the noise draws"] = _gain_intervals(main["studies"])
    if "faint_lesions" in raw:
        tables |= faint_lesion_tables(raw["faint_lesions"], raw["coverage"], CONVENTIONAL)
    if len(raw["spots"]):
        tables["False hot spots without lesions, at equal sensitivity"] = _false_spots(raw)
    return tables


def _over_input(table: DataFrame, column: str, keys: list[str]) -> Series:
    """A column over the conventional method's value for the same keys, and the same draw."""
    keys = [*keys, "draw"] if "draw" in table else keys
    reference = table[table.method == CONVENTIONAL].set_index(keys)[column]
    return table[column] / table.join(reference.rename("reference"), on=keys).reference


def _over_draws(table: DataFrame, keys: list[str]) -> DataFrame:
    return table.drop(columns="draw").groupby(keys, sort=False, as_index=False).mean(numeric_only=True)


def _by_size(values: Series, label: str) -> DataFrame:
    return values.unstack(sort=False).reindex(columns=SIZE_CLASSES).add_prefix(f"{label} ")


def _bias(lesions: DataFrame, keys: list[str]) -> Series:
    sums = lesions.groupby(keys, sort=False)[["ki", "true_ki"]].sum()
    return 100 * (sums.ki / sums.true_ki - 1)


def _accuracy(main: Raw) -> DataFrame:
    studies = main["studies"].query("method != @TRUTH")
    studies = studies.assign(gain=1 / _over_input(studies, "rmse", ["case", "frames"]))
    means = studies.groupby(_KEY, sort=False)[["gain", "kept"]].mean()
    parts = [
        studies.pivot_table(index=_KEY, columns="case", values="gain").round(2),
        _by_size(_bias(main["lesions"], [*_KEY, "size"]), "bias").round(1),
        (100 * means.kept).round(),
    ]
    return means[["gain"]].round(2).rename(columns={"gain": "mean gain"}).join(parts)


def _gain_intervals(studies: DataFrame) -> DataFrame:
    studies = studies.assign(gain=1 / _over_input(studies, "rmse", ["case", "frames"]))
    gains = studies.query("method not in (@CONVENTIONAL, @TRUTH)").groupby([*_KEY, "case"], sort=False).gain
    margins = gains.sem() * student.ppf(0.975, gains.count() - 1)
    return gains.mean().combine(margins, "{:.2f} ± {:.2f}".format).unstack(sort=False)


def _paper(main: Raw) -> DataFrame:
    studies = main["studies"]
    studies = studies.assign(
        normalised=studies.mnrss * studies.frames**2, ratio=_over_input(studies, "mnrss", ["case", "frames"])
    )
    table = studies.groupby(_KEY, sort=False)[["mnrss", "normalised", "ratio"]].mean()
    table.columns = ["MNRSS as printed", "MNRSS by the mean frame", "MNRSS over the input's"]
    last = main["liver"].query("frame == frames").pivot_table(index=_KEY, columns="case", values="nstd")
    snr = main["lesions"].groupby([*_KEY, "size"], sort=False, as_index=False).snr.mean()
    snr = snr.assign(gain=_over_input(snr, "snr", ["frames", "size"])).set_index([*_KEY, "size"]).gain
    return table.join([last.add_prefix("NSTD, ").round(3), _by_size(snr, "SNR").round(1)])


def _tests(main: Raw) -> DataFrame:
    lesions = main["lesions"].assign(error=lambda rows: (rows.ki - rows.true_ki).abs())
    measures = {
        "MNRSS by section": (main["sections"], "section", "mnrss"),
        "liver NSTD by frame": (main["liver"], "frame", "nstd"),
        "lesion SNR": (lesions, "lesion", "snr"),
        "lesion Ki error": (lesions, "lesion", "error"),
    }
    tests: dict[str, dict[tuple[int, str], float]] = {name: {} for name in measures}
    for name, (table, unit, column) in measures.items():
        for frames, rows in table.groupby("frames", sort=False):
            paired = rows.pivot_table(index=["case", unit], columns="method", values=column).dropna()
            for method in rows.method.unique():
                if method not in (DEFAULT, TRUTH) and (paired[method] != paired[DEFAULT]).any():
                    tests[name][frames, method] = wilcoxon(paired[method], paired[DEFAULT]).pvalue
    return DataFrame(tests).rename_axis(_KEY)


def _range(raw: Raw) -> DataFrame:
    keys = ["method", "case", "frames"]
    tissues = _over_draws(raw["tissues"], ["role", *keys, "tissue"])
    tissues = tissues.assign(gain=1 / _over_input(tissues, "rmse", ["case", "frames", "tissue"]))
    checked = tissues[tissues.role == tissues.role.iloc[-1]].method
    tissues = tissues[tissues.method.isin(checked) & ~tissues.method.str.match(f"{CONVENTIONAL}|{TRUTH}|HYPR|Guided")]
    worst = tissues.loc[tissues.groupby(keys, sort=False).gain.idxmin()].set_index(keys)[["tissue", "gain"]]
    studies = _over_draws(raw["studies"], keys)
    studies = studies.assign(overall=1 / _over_input(studies, "rmse", ["case", "frames"]))
    studies, bias = studies.set_index(keys), _bias(raw["lesions"], keys).round(1)
    table = worst.round(2).join([studies.overall.round(2).rename("body gain"), (100 * studies.kept).round()])
    return table.join(bias.rename("bias")).join(bias[CONVENTIONAL].rename("conventional bias"), on=keys[1:])


def _false_spots(raw: Raw) -> DataFrame:
    """A spot is false where the truth has less than half of the threshold's hotness."""
    lesions = raw["lesions"][raw["lesions"].case == raw["lesions"].case.iloc[0]].groupby(_KEY).hotness
    counts = {}
    for key, spots in raw["spots"].query("method != @TRUTH").groupby(_KEY, sort=False):
        thresholds = np.quantile(lesions.get_group(key), 1 - np.array(_SENSITIVITIES))
        counts[key] = [((spots.hotness > least) & (spots.true_hotness < least / 2)).sum() for least in thresholds]
    columns = [f"{sensitivity:.0%} of lesions found" for sensitivity in _SENSITIVITIES]
    return DataFrame(counts.values(), pd.MultiIndex.from_tuples(counts, names=_KEY), columns)


def _budgets(methods: Sequence[Contender]) -> DataFrame:
    described = {one.name: one.denoiser.weights for one in methods if isinstance(one.denoiser, NetworkDenoiser)}
    rows = {
        name: {
            "width": weights.network.width,
            **weights.description.model_dump(include={"recipe", "steps", "patch", "patches_per_step", "data"}),
            "sha256": weights.sha256[:12],
        }
        for name, weights in described.items()
    }
    return DataFrame.from_dict(rows, orient="index").rename_axis("method")


def markdown(table: DataFrame) -> str:
    flat = table.reset_index()
    cells = flat.map(lambda value: "" if pd.isna(value) else f"{value:.3g}" if isinstance(value, float) else str(value))
    rows = [list(flat.columns), ["---"] * len(flat.columns), *cells.to_numpy()]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)
