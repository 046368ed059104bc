"""Random whole bodies.

Organs are placed in a standard adult, at (mm below the crown, mm towards the back, mm towards the patient's left).
Each body then has its own height, girth, organ sizes and a smooth warp.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch.nn import functional

from pgssd.training.simulator.anatomy import Anatomy, Labels, centred_grid, random_field
from pgssd.training.simulator.canvas import Canvas
from pgssd.training.simulator.tissues import Tissue

HEAD_TO_THIGH_MM = (-10.0, 1000.0)
_LIVER_MM = 505.0
_SIDES = (-1, 1)


def random_body(
    rng: Generator,
    spacing_mm: Sequence[float],
    *,
    extent_mm: tuple[float, float] = HEAD_TO_THIGH_MM,
    aorta_mm: float | None = None,
) -> Anatomy:
    """A body without lesions. `extent_mm` is the part to keep, in mm below a standard adult's crown (feet: 1730).

    `aorta_mm` is the diameter of the descending aorta in the chest, which is otherwise drawn from about 18 to 32 mm.
    """
    scale = np.array([rng.uniform(0.9, 1.08), *rng.uniform(0.88, 1.12) * rng.uniform(0.95, 1.05, 2)])
    fat_mm, arms, seed = rng.uniform(6, 32), rng.random() < 0.6, rng.integers(2**63)
    steps = np.asarray(spacing_mm) / scale
    half_width = (235 if arms else 185) + fat_mm + 16
    rows, columns = np.arange(-125 - fat_mm, 130 + fat_mm, steps[1]), np.arange(-half_width, half_width, steps[2])

    def paint(depths_mm: np.ndarray) -> Labels:
        canvas, organs = Canvas([depths_mm, rows, columns]), np.random.default_rng(seed)
        _outline(canvas, fat_mm, arms)
        for part in (_head, _chest, _abdomen, _skeleton):
            part(canvas, organs)
        _vessels(canvas, organs, aorta_mm and aorta_mm / 2 / float(np.sqrt(scale[1:].prod())))
        return canvas.labels[::-1].copy()

    labels = _warp(paint(np.arange(*extent_mm, steps[0])), spacing_mm, rng)
    return Anatomy(labels, centred_grid(labels.shape, spacing_mm), paint(np.array([_LIVER_MM]))[0])


def _warp(labels: Labels, spacing_mm: Sequence[float], rng: Generator) -> Labels:
    shape = labels.shape
    grid = functional.affine_grid(torch.eye(3, 4)[None], [1, 1, *shape], align_corners=False)
    for axis in range(3):
        shift_mm = 4 * random_field(rng, shape, spacing_mm, 110) + 1.1 * random_field(rng, shape, spacing_mm, 28)
        grid[0, ..., 2 - axis] += shift_mm * (2 / spacing_mm[axis] / shape[axis])
    volume = torch.from_numpy(labels).float()[None, None]
    return functional.grid_sample(volume, grid, "nearest", "border", align_corners=False)[0, 0].byte().numpy()


def _organ(canvas: Canvas, rng: Generator, tissue: Tissue, centre: Sequence[float], radii: Sequence[float]) -> None:
    canvas.ellipsoid(tissue, centre + rng.normal(0, 3, 3), radii * rng.uniform(0.85, 1.15, 3))


def _outline(canvas: Canvas, fat_mm: float, arms: bool) -> None:
    for tissue, extra in ((Tissue.FAT, fat_mm), (Tissue.MUSCLE, 0.0)):
        canvas.ellipsoid(tissue, (110, 0, 0), np.add((108, 96, 76), extra / 6), power=2.6)
        canvas.tube(tissue, [(190, 20, 0), (290, 25, 0)], 50 + extra / 3)
        canvas.ellipsoid(tissue, (490, 0, 0), (235 + extra / 2, 108 + extra, 160 + extra), power=6)
        canvas.ellipsoid(tissue, (760, 5, 0), (170, 100 + extra, 158 + extra), power=5)
        for side in _SIDES:
            canvas.tube(tissue, [(310, 20, 0), (315, 15, side * 160)], 46 + extra / 2)
            canvas.ellipsoid(tissue, (1040, 10, side * 88), (270, 76 + extra / 2, 74 + extra / 2), power=3)
            canvas.ellipsoid(tissue, (1450, 25, side * 85), (250, 50 + extra / 3, 48 + extra / 3), power=3)
            canvas.tube(tissue, [(1690, 30, side * 85), (1710, -85, side * 95)], 30 + extra / 6)
            if arms:
                points = [(325, 15, side * 180), (600, 30, side * (198 + fat_mm)), (860, -10, side * (192 + fat_mm))]
                canvas.tube(tissue, points, 35 + extra / 3)
    canvas.ellipsoid(Tissue.FAT, (690, -12, 0), (170, 78, 132), power=4)


def _head(canvas: Canvas, rng: Generator) -> None:
    canvas.ellipsoid(Tissue.BONE, (80, 2, 0), (74, 91, 73))
    canvas.ellipsoid(Tissue.GREY_MATTER, (80, 2, 0), (66, 83, 66))
    canvas.ellipsoid(Tissue.GREY_MATTER, (140, 42, 0), (26, 32, 48))
    canvas.ellipsoid(Tissue.WHITE_MATTER, (75, 2, 0), (44, 62, 46))
    for tissue, count, (inner, outer), radius in (
        (Tissue.WHITE_MATTER, 45, (0.6, 0.86), 3.5),
        (Tissue.FLUID, 30, (0.8, 1.0), 2.2),
    ):
        for direction in rng.normal(size=(count, 3)):
            ray = direction / np.linalg.norm(direction) * (66, 83, 66)
            canvas.tube(tissue, np.add((80, 2, 0), [ray * inner, ray * outer + rng.normal(0, 4, 3)]), radius)
    for side in _SIDES:
        _organ(canvas, rng, Tissue.GREY_MATTER, (88, -4, side * 20), (12, 22, 10))
        _organ(canvas, rng, Tissue.FLUID, (68, 4, side * 11), (9, 32, 6))
        _organ(canvas, rng, Tissue.FLUID, (125, -72, side * 32), (12, 12, 12))
        _organ(canvas, rng, Tissue.GLAND, (170, 0, side * 52), (22, 13, 9))
        _organ(canvas, rng, Tissue.BOWEL, (185, -22, side * 16), (12, 8, 7))
        _organ(canvas, rng, Tissue.GLAND, (262, -8, side * 17), (20, 9, 8))
    canvas.tube(Tissue.AIR, [(200, -14, 0), (280, -12, 0), (360, 8, 0)], 8)


def _chest(canvas: Canvas, rng: Generator) -> None:
    for side in _SIDES:
        canvas.ellipsoid(Tissue.LUNG, (430, 8, side * 76), (128, 80, 58) * rng.uniform(0.92, 1.05, 3), power=2.6)
    canvas.ellipsoid(Tissue.FAT, (400, -8, 4), (95, 62, 34), power=4)
    _organ(canvas, rng, Tissue.LIVER, (535, 2, -68), (78, 76, 68))
    _organ(canvas, rng, Tissue.LIVER, (515, -42, 0), (36, 36, 68))
    _organ(canvas, rng, Tissue.SPLEEN, (535, 44, 98), (48, 36, 24))
    heart, size = np.add((445, -36, 36), rng.normal(0, 4, 3)), rng.uniform(0.88, 1.12)
    canvas.ellipsoid(Tissue.BLOOD, heart + np.array((0, -10, -42)), np.multiply((40, 32, 32), size))
    canvas.ellipsoid(Tissue.MYOCARDIUM, heart, np.multiply((37, 38, 44), size))
    canvas.ellipsoid(Tissue.BLOOD, heart + np.array((-2, 3, -6)), np.multiply((25, 26, 34), size))
    _organ(canvas, rng, Tissue.BLOOD, (418, 6, 2), (22, 17, 30))


def _abdomen(canvas: Canvas, rng: Generator) -> None:
    stomach = np.add((545, -22, 62), rng.normal(0, 5, 3))
    canvas.ellipsoid(Tissue.BOWEL, stomach, (42, 30, 32))
    canvas.ellipsoid(Tissue.FLUID, stomach, (34, 22, 24))
    canvas.tube(Tissue.GLAND, [(605, -12, -18), (585, -16, 20), (572, 14, 70)], rng.uniform(8, 13))
    _organ(canvas, rng, Tissue.FLUID, (585, -42, -62), (22, 14, 14))
    for _ in range(14):
        start = rng.uniform((630, -60, -100), (810, 0, 100))
        path = np.clip(start + np.cumsum(rng.normal(0, 20, (6, 3)), axis=0), (620, -68, -112), (830, 5, 112))
        radius = rng.uniform(7, 19)
        path += rng.normal(0, 1, path.shape)
        canvas.tube(Tissue.BOWEL, path, radius)
        if radius > 13:
            canvas.tube(Tissue.FLUID, path, radius - 6)
    for side in _SIDES:
        canvas.tube(Tissue.MUSCLE, [(620, 42, side * 32), (830, 5, side * 66)], 17)
        kidney = np.add((615 - side * 10, 44, side * 72), rng.normal(0, 4, 3))
        canvas.ellipsoid(Tissue.KIDNEY, kidney, (54, 27, 28) * rng.uniform(0.88, 1.12, 3))
        pelvis = kidney + np.array((4, -5, -side * 11))
        canvas.tube(Tissue.URETER, [pelvis, (720, 12, side * 40), (820, 22, side * 44), (850, 0, side * 15)], 3.2)
        canvas.ellipsoid(Tissue.RENAL_PELVIS, pelvis, (17, 9, 10) * rng.uniform(0.8, 1.3, 3))
    canvas.ellipsoid(Tissue.BLADDER, (850, -22, 0), (30, 34, 36) * rng.uniform(0.9, 1.1, 3) * rng.uniform(0.7, 1.3))
    _organ(canvas, rng, Tissue.GLAND, (895, 2, 0), (16, 16, 20))


def _skeleton(canvas: Canvas, rng: Generator) -> None:
    for depth in np.arange(175, 830, rng.uniform(25, 30)):
        back, radius = np.interp(depth, (175, 300, 420, 600, 740, 830), (25, 42, 58, 52, 38, 62)), 10 + depth / 60
        canvas.ellipsoid(Tissue.MARROW, (depth, back, 0), (10.5, radius * 0.85, radius), power=8)
        canvas.tube(Tissue.BONE, [(depth + 4, back + radius + 12, 0), (depth + 14, back + radius + 28, 0)], 5)
        if 310 < depth < 590:
            angles, width = np.linspace(0.25, 2.5, 8), np.interp(depth, (310, 400), (0.72, 1.0))
            for side in _SIDES:
                rib = [depth + 16 * angles, 93 * width * np.cos(angles), side * 143 * width * np.sin(angles)]
                canvas.tube(Tissue.BONE, np.transpose(rib), 5)
    canvas.tube(Tissue.MARROW, [(320, -72, 0), (460, -95, 0)], 8)
    for side in _SIDES:
        canvas.tube(Tissue.MARROW, [(790, 60, side * 35), (770, 30, side * 100), (790, -30, side * 122)], 11)
        canvas.tube(Tissue.MARROW, [(800, 25, side * 95), (870, 5, side * 85), (900, 0, side * 110)], 16)
        canvas.tube(Tissue.BONE, [(900, 0, side * 110), (1280, 15, side * 86), (1680, 25, side * 85)], 14)


def _vessels(canvas: Canvas, rng: Generator, aorta_radius: float | None) -> None:
    drawn, left = rng.uniform(10, 14.5), rng.uniform(18, 30)
    radius = aorta_radius or drawn
    canvas.tube(Tissue.BLOOD, [(320, -14, -26), (420, -16, -30)], 9)
    canvas.tube(Tissue.BLOOD, [(460, 5, -26), (600, 16, -24), (750, 8, -16)], rng.uniform(8, 12))
    canvas.tube(Tissue.BLOOD, [(415, -48, 14), (378, -20, 20), (380, 8, 42)], 11)
    for side in _SIDES:
        canvas.tube(Tissue.BLOOD, [(170, 2, side * 30), (290, 0, side * 28), (335, -12, side * 10)], 5.5)
        canvas.tube(Tissue.BLOOD, [(745, 6, 0), (880, -25, side * 66), (1250, 40, side * 70)], 6)
    canvas.tube(Tissue.AORTA, [(415, -26, -2), (365, -30, -8), (342, -10, 6), (345, 20, 20)], radius + 2)
    canvas.tube(Tissue.AORTA, [(345, 20, 20), (375, 42, left), (450, 40, left), (540, 24, left / 2)], radius)
    canvas.tube(Tissue.AORTA, [(540, 24, left / 2), (640, 16, 8), (740, 4, 4)], radius * 0.75)
