"""A cohort's studies, one after the other, with a table that is true at every moment."""

import os
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pgssd.app.child import call_in_child
from pgssd.app.locks import lock_folder
from pgssd.app.process import printable
from pgssd.app.resuming import earlier_record, remember_images
from pgssd.app.unattended import run_quietly, study_settings
from pgssd.bids.finding import images_in
from pgssd.cohort import find_studies
from pgssd.errors import Refusal
from pgssd.kinetics.blood.files import find_blood
from pgssd.kinetics.blood.recording import holds_blood
from pgssd.pipeline.job import RECORD_NAME
from pgssd.report.spreadsheet import write_csv
from pgssd.runtime.staging import writing_to
from pgssd.settings import Settings
from pgssd.study.tracers import FDG

TABLE_NAME = "outcomes.csv"
REGIONS_NAME = "regions.csv"

_TABLES = (".csv", ".tsv", ".txt", ".xlsx")


@dataclass(frozen=True)
class Row:
    study: str
    outcome: Literal["done", "failed", "not run"] = "not run"
    verdict: str | None = None
    denoised: bool | None = None
    passes: int | None = None
    fitted_passes: int | None = None
    input_function: str | None = None
    seconds: float | None = None
    message: str | None = None
    tracer: str | None = None
    ki_gain: float | None = None
    ki_gain_low: float | None = None
    ki_gain_high: float | None = None

    def done(self, record: dict[str, Any]) -> "Row":
        low, high = record["self_check"].get("ki_gain_interval") or (None, None)
        return Row(
            self.study,
            "done",
            record["verdict"],
            record["denoised"],
            record["input"]["passes"],
            len(record["fit"]["passes"]),
            record["input_function"]["description"],
            sum(record["seconds"].values()),
            printable(" ".join(record["failures"] + record["warnings"])) or None,
            record["input"].get("tracer", FDG),
            record["self_check"].get("ki_gain"),
            low,
            high,
        )


def run_batch(input: Path, output: Path, shared: Settings) -> None:
    """Raises `Refusal` at the end if any study failed."""
    if input.resolve() == output.resolve():
        raise Refusal("The input and the output are the same folder. Choose another output folder.")
    studies = find_studies(input, but=output)
    with writing_to(output):
        output.mkdir(parents=True, exist_ok=True)
        lock = lock_folder(output)
    if lock is None:
        raise Refusal(f"Another batch is writing to {output}. Wait for it, or choose another folder.")
    rows, regions = [Row(printable(name)) for name in studies], list[dict[str, Any]]()
    with os.fdopen(lock):
        stray = _stray_blood(input)
        with writing_to(output):
            (output / REGIONS_NAME).unlink(missing_ok=True)
        _write_table(output / TABLE_NAME, list(map(asdict, rows)))
        for index, (name, study) in enumerate(studies.items()):
            row = rows[index]
            print(f"[{index + 1}/{len(studies)}] {row.study}: ", end="", flush=True)
            try:
                record = _run(study, output / name, shared, lock, stray)
                rows[index] = row = row.done(record)
                regions += [{"study": row.study, "verdict": row.verdict, **region} for region in record["regions"]]
            except (Refusal, OSError) as error:
                rows[index] = row = replace(row, outcome="failed", message=printable(str(error)))
            print(f"done, verdict {row.verdict}" if row.outcome == "done" else f"failed. {row.message}", flush=True)
            _write_table(output / TABLE_NAME, list(map(asdict, rows)))
            if regions:
                _write_table(output / REGIONS_NAME, regions)
    if failed := sum(row.outcome == "failed" for row in rows):
        raise Refusal(
            f"{failed} of {len(rows)} studies failed, and {output / TABLE_NAME} says why. "
            "Correct them and run the same command again."
        )
    print(printable(f"Wrote {output / TABLE_NAME}"))


def _stray_blood(input: Path) -> Path | None:
    """A table of blood samples that lies beside the studies' folders, and is no PET-BIDS image's."""
    tables = (one for one in sorted(input.glob("[!.~]*")) if one.suffix.lower() in _TABLES and one.is_file())
    return None if images_in(input) else next(filter(holds_blood, tables), None)


def _run(study: Path, output: Path, shared: Settings, lock: int, stray: Path | None) -> dict[str, Any]:
    settings = study_settings(shared, study)
    if stray and not (settings.aif or find_blood(study)):
        raise Refusal(
            f"It has no blood file, and {stray.name} lies outside the studies' folders. Move that into its study's "
            "folder, or out of the input."
        )
    if (output / RECORD_NAME).exists():
        return earlier_record(study, output, settings)
    remember_images(study, output)
    return call_in_child(partial(run_quietly, study, output, settings), lock=lock)


def _write_table(path: Path, rows: list[dict[str, Any]]) -> None:
    """Results of different releases may have different columns."""
    columns = dict.fromkeys(name for row in rows for name in row)
    with writing_to(path.parent):
        draft = path.with_name(f".{path.name}")
        write_csv(draft, [columns | row for row in rows])
        draft.replace(path)
