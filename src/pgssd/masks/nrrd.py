"""NRRD masks: label maps, and the segmentations of 3D Slicer (.seg.nrrd), whose overlapping segments lie in layers."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from pgssd.errors import Refusal
from pgssd.masks.labels import to_labels
from pgssd.masks.region import Region, choose, require_size
from pgssd.masks.volume import LabelVolume
from pgssd.study import Study


def read_nrrd(path: Path, study: Study, named: str | None) -> Iterator[Region]:
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    require_size(math.prod(reader.GetSize()) * reader.GetNumberOfComponents())
    fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    count = next(index for index in itertools.count() if f"Segment{index}_ID" not in fields)
    if reader.GetDimension() != 3 or (reader.GetNumberOfComponents() != 1 and not count):
        raise Refusal("The mask is not one three-dimensional volume of numbers. Save a single volume.")
    image = reader.Execute()
    layers = sitk.GetArrayViewFromImage(image).reshape(*image.GetSize()[::-1], -1)
    origin_mm = np.array(image.GetOrigin())
    steps_mm = (np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()).T[::-1]
    if not count:
        labels, names = to_labels(lambda: layers[..., 0], layers.shape[:3], named)
        yield from LabelVolume(labels, origin_mm, steps_mm).regions(study.grid, names)
        return
    chosen = choose({index + 1: fields.get(f"Segment{index}_Name", "") for index in range(count)}, named)
    by_layer: dict[int, dict[int, tuple[int, str]]] = {}
    for number, name in chosen.items():
        # Before version 4.11, each segment had a layer of its own and the value 1.
        layer = int(fields.get(f"Segment{number - 1}_Layer", number - 1))
        by_layer.setdefault(layer, {})[int(fields.get(f"Segment{number - 1}_LabelValue", 1))] = (number, name)
    volumes = {layer: LabelVolume(layers[..., layer], origin_mm, steps_mm) for layer in by_layer}
    regions = [one for layer, names in by_layer.items() for one in volumes[layer].regions(study.grid, names)]
    yield from sorted(regions, key=lambda one: one.number)
