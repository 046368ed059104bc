"""`pgssd simulate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from pgssd.app.process import printable
from pgssd.runtime.staging import staged, writing_to

_PASS_WINDOW_MIN = 70.0


def simulate(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="A new or empty folder.")],
    seed: Annotated[int, typer.Option(min=0, help="Decides the body, its kinetics and the noise.")] = 0,
    voxel_mm: Annotated[float, typer.Option(min=1.5, max=8, help="The voxels' side.")] = 4.0,
    passes: Annotated[int, typer.Option(min=4, max=60, help="Passes from 20 to 90 min.")] = 14,
    paper_protocol: Annotated[
        bool, typer.Option("--paper-protocol", help="The early cardiac bed and 19 passes, in place of --passes.")
    ] = False,
    noise: Annotated[float, typer.Option(min=0, max=5, help="The noise over the paper's; 0 for none.")] = 1.0,
    lesions: Annotated[int, typer.Option(min=0, max=200, help="How many lesions to add.")] = 20,
    reconstruction: Annotated[Literal["osem", "filtered"], typer.Option(help="The model of the noise.")] = "osem",
    filter_mm: Annotated[float, typer.Option(min=0, max=12, help="The post-filter's FWHM.")] = 5.0,
    labels: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="labels.nii.gz and label_names.json, in place of a random body."),
    ] = None,
) -> None:
    """Write a simulated study as DICOM, with its blood file and its truth."""
    import numpy as np

    from pgssd.training import simulator
    from pgssd.training.simulator.export import write_simulation

    rng = np.random.default_rng([seed, 0, 4])  # a stream that training does not use
    with staged(output) as folder, writing_to(output):
        body = simulator.labelled_body(labels) if labels else simulator.random_body(rng, (voxel_mm,) * 3)
        even = simulator.Protocol(pass_min=(_PASS_WINDOW_MIN / passes,) * passes)
        model = simulator.Osem if reconstruction == "osem" else simulator.FilteredPoisson
        scan = simulator.Scan(simulator.Protocol.paper() if paper_protocol else even, model(filter_mm=filter_mm), noise)
        write_simulation(simulator.simulate(simulator.add_lesions(body, rng, lesions), scan, rng), folder)
    print(printable(f"Wrote the study to {output / 'dicom'} and its truth to {output / 'truth'}."))
