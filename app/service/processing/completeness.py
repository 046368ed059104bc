"""Whether all of a study has come."""

from pathlib import Path

from pgssd.dicom.elements import number, quiet_pydicom, text
from pgssd.dicom.reader import Reading
from pgssd.errors import Refusal
from pgssd.settings import Settings


def require_complete(folder: Path, settings: Settings, expected_passes: int | None, *, last_chance: bool) -> None:
    """Raise a `Refusal` that more images might resolve.

    The counts in the headers can be too high, as after a scan that was cut short, so they do not bar the last chance.
    """
    with quiet_pydicom():
        reading = Reading(folder, settings, settings.passes)
        reading.require_dynamic_fdg()
        study, passes = reading.study, len(reading.passes.slices)
        if expected_passes and passes < expected_passes and not settings.passes:
            raise Refusal(
                f"The study has {passes} passes, and this site expects {expected_passes}. Send the others, or name "
                "the passes to use with --passes."
            )
        study.to_fit(settings.passes, settings.t_star)
        for stack in () if last_chance else reading.selection.passes + reading.selection.early_bed:
            frames = number(text(stack.header, "NumberOfTimeSlices")) if stack.volumes > 1 else 1
            for noun, found, stated in (
                ("slices", len(stack.columns), stack.stated_slices),
                ("frames", stack.volumes, frames),
            ):
                if found < stated:
                    raise Refusal(f"Series {stack.number} has {found} of its {stated:.0f} {noun}. Send the others.")
