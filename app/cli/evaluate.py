"""`pgssd evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from pgssd.app.cli.terminal import progress_bars
from pgssd.app.process import printable
from pgssd.errors import Refusal
from pgssd.runtime.staging import staged, writing_to


def evaluate(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="A new or empty folder.")],
    labels: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Anatomy from labels.nii.gz and label_names.json.")
    ] = None,
    pattern: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Uptake from a static FDG scan, as DICOM.")
    ] = None,
    final: Annotated[
        bool, typer.Option("--final", help="The test set, built from --labels, --tumours and --phantom.")
    ] = False,
    tumours: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Real tumours, as *_image.nii.gz in SUV and *_mask.nii.gz.")
    ] = None,
    phantom: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Real noise from two frames of a still phantom, as DICOM.")
    ] = None,
    weights: Annotated[
        list[Path] | None, typer.Option("--weights", "-m", metavar="FILE", help="Compare these too. May be repeated.")
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Leave out the comparators, and the lesion-free and range studies.")
    ] = False,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Compare denoisers on simulated studies with a known truth.

    Without --labels or --pattern, the studies are the validation set of random bodies.
    """
    from pgssd.models.devices import choose_device
    from pgssd.training.evaluation import comparison, report, sets

    if final and (pattern or not labels):
        raise Refusal("--final builds its studies from --labels, and takes no --pattern. Give --labels.")
    if (tumours or phantom) and not final:
        raise Refusal("--tumours and --phantom belong to the test set. Add --final.")
    quick = quick or final
    with staged(output) as folder:
        methods = comparison.contenders(choose_device(device), weights or (), comparators=not quick)
        if final and labels:
            cases = sets.final_set(labels, tumours, phantom)
        else:
            cases = sets.development_set(labels, pattern) or sets.validation_set()
        with progress_bars() as display:
            raw = comparison.compare(cases if quick else sets.with_checks(cases), methods, display("Comparing"))
        with writing_to(output):
            text = report.write_report(raw, methods, folder)
    print(printable(f"{text}\nWrote tables.md, the plots and the measurements to {output}"))
