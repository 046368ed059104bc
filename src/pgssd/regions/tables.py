"""The regions as rows of a table."""

from collections.abc import Sequence
from dataclasses import asdict

from pgssd.regions.measurement import Measured
from pgssd.report.spreadsheet import Row
from pgssd.settings import Settings


def summary(measured: Measured, settings: Settings, *, denoised: bool) -> Row:
    """One region's numbers, each conventional one beside that of the written series."""
    row: Row = {"region": measured.region.name, "number": measured.region.number, "volume_ml": measured.volume_ml}
    conventional, written = asdict(measured.conventional), asdict(measured.denoised)
    for name in written:
        if name != "activity_bq_ml":
            row |= {name: written[name], f"conventional_{name}": conventional[name]}
    row["glucose_mmol_l"], row["lumped_constant"] = settings.glucose, settings.glucose and settings.lumped_constant
    row |= {f"centre_{axis}_mm": float(mm) for axis, mm in zip("xyz", measured.centre_mm, strict=True)}
    return row | {"denoised": denoised}


def curve(measured: Measured, pass_numbers: Sequence[int]) -> list[Row]:
    """One region in each fitted pass, with what a Patlak plot needs."""
    columns = {
        "time_min": measured.time_min,
        "activity_bq_ml": measured.denoised.activity_bq_ml,
        "conventional_activity_bq_ml": measured.conventional.activity_bq_ml,
        "plasma_bq_ml": measured.plasma_bq_ml,
        "plasma_integral_bq_min_ml": measured.integral_bq_min_ml,
    }
    return [
        {"region": measured.region.name, "number": measured.region.number, "pass": number}
        | {name: float(values[index]) for name, values in columns.items()}
        for index, number in enumerate(pass_numbers)
    ]
