"""A cohort's studies, one after the other, with a table that is true at every moment."""

import json
import os
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pgssd.app.child import call_in_child
from pgssd.app.locks import lock_folder
from pgssd.app.process import printable
from pgssd.app.unattended import run_quietly, study_settings
from pgssd.errors import Refusal
from pgssd.kinetics.blood.files import file_sha256, find_blood
from pgssd.pipeline.job import RECORD_NAME
from pgssd.report.spreadsheet import write_csv
from pgssd.runtime.staging import writing_to
from pgssd.settings import Settings

TABLE_NAME = "outcomes.csv"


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

    def done(self, record: dict[str, Any]) -> "Row":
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
        )


def run_batch(input: Path, output: Path, shared: Settings) -> None:
    """Raises `Refusal` at the end if any study failed."""
    studies = _studies(input, output)
    with writing_to(output):
        output.mkdir(parents=True, exist_ok=True)
        lock = lock_folder(output)
    if lock is None:
        raise Refusal(f"Another batch is writing to {output}. Wait for it, or choose another folder.")
    rows = [Row(printable(study.name)) for study in studies]
    with os.fdopen(lock):
        _write_table(output, rows)
        for index, study in enumerate(studies):
            print(f"[{index + 1}/{len(studies)}] {rows[index].study}: ", end="", flush=True)
            rows[index] = row = _run(rows[index], study, output / study.name, shared, lock)
            print(f"done, verdict {row.verdict}" if row.outcome == "done" else f"failed. {row.message}", flush=True)
            _write_table(output, rows)
    if failed := sum(row.outcome == "failed" for row in rows):
        raise Refusal(
            f"{failed} of {len(rows)} studies failed, and {output / TABLE_NAME} says why. "
            "Correct them and run the same command again."
        )
    print(printable(f"Wrote {output / TABLE_NAME}"))


def _studies(input: Path, output: Path) -> list[Path]:
    if input.resolve() == output.resolve():
        raise Refusal("The input and the output are the same folder. Choose another output folder.")
    try:
        entries = sorted(entry for entry in input.iterdir() if not entry.name.startswith("."))
        studies = [one for one in entries if (one.is_dir() or not one.exists()) and one.name != "lost+found"]
    except OSError as error:
        raise Refusal(f"{input} cannot be read: {error.strerror}. Give a folder with a folder per study.") from None
    if studies := [study for study in studies if study.resolve() != output.resolve()]:
        return studies
    raise Refusal(f"{input} holds no folders. Put each study in a folder of its own, or use `pgssd run` for one.")


def _run(row: Row, study: Path, output: Path, shared: Settings, lock: int) -> Row:
    try:
        settings = study_settings(shared, study)
        if (output / RECORD_NAME).exists():
            return row.done(_earlier_record(study, output, settings))
        return row.done(call_in_child(partial(run_quietly, study, output, settings), lock=lock))
    except (Refusal, OSError) as error:
        return replace(row, outcome="failed", message=printable(str(error)))


def _earlier_record(study: Path, output: Path, settings: Settings) -> dict[str, Any]:
    """A finished study's record, unless this run would give it other settings or other blood."""
    remedy = f"Remove {output} to run it again, or choose another output folder."
    try:
        record = json.loads((output / RECORD_NAME).read_bytes())
        earlier, blood_sha256 = record["settings"], record["input_function"].get("blood_sha256")
    except (ValueError, KeyError, TypeError):
        raise Refusal(f"Its {RECORD_NAME} is damaged. {remedy}") from None
    wanted = settings.model_dump(mode="json", exclude={"device"})
    changed = [name for name, value in wanted.items() if earlier.get(name) != value]
    blood = settings.aif or find_blood(study)
    if blood_sha256 != (file_sha256(blood) if blood else None):
        changed.append("the blood file")
    if changed:
        raise Refusal(f"Its results are from an earlier run, which differs in {', '.join(changed)}. {remedy}")
    return record


def _write_table(output: Path, rows: list[Row]) -> None:
    with writing_to(output):
        draft = output / f".{TABLE_NAME}"
        write_csv(draft, [asdict(row) for row in rows])
        draft.replace(output / TABLE_NAME)
