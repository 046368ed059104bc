"""Faint lesions, whose Ki and whose brightness in the mean frame are set apart from each other."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import cycle, islice, product

import numpy as np
from numpy.random import Generator

from pgssd.models.sampling import log_uniform
from pgssd.study.grid import sphere_radius_mm
from pgssd.training.simulator.anatomy import Anatomy, FaintLesion
from pgssd.training.simulator.lesions import irregular_distance
from pgssd.training.simulator.tissues import FIRST_LESION, Tissue

ORDINARY, KI_ONLY, SUV_ONLY = KINDS = ("ordinary", "Ki-only", "SUV-only")
"""Raised in Ki and in the mean frame, in Ki alone, and in the mean frame alone."""

_VOLUMES_ML = (4.0, 1.5, 0.5)
_KI_PER_MIN = (0.002, 0.007)
_EXTRA_UPTAKE_PER_MIN = 0.0022
"""About what 0.2 more of intercept adds to the mean frame."""

_HOSTS = {Tissue.LIVER: 8, Tissue.MUSCLE: 2, Tissue.LUNG: 2, Tissue.BOWEL: 1, Tissue.MARROW: 1, Tissue.SPLEEN: 1}
_MOST_HIDDEN_KI_PER_MIN = {Tissue.MUSCLE: 0.0035, Tissue.LUNG: 0.0045}
"""These tissues have too little intercept to give up for more."""

_GAP_MM = 8.0
_TRIES = 60


@dataclass(frozen=True)
class _Plan:
    """A lesion without its place. `hosts` has the odds of each tissue, which fills `purity` of the lesion's margin."""

    kind: str
    ki_per_min: float
    uptake_per_min: float
    volume_ml: float
    hosts: Mapping[Tissue, float]
    purity: float


def add_faint_lesions(anatomy: Anatomy, rng: Generator, count: int) -> Anatomy:
    """For measuring: 0.5, 1.5 and 4 ml, 0.002 to 0.007 /min above their surroundings, each well inside one tissue.

    Half are ordinary, a quarter Ki-only and a quarter SUV-only. The liver takes as many as it has room for.
    """
    variants = ((KI_ONLY, 0.0), (ORDINARY, 0.0), (SUV_ONLY, 0.0), (ORDINARY, _EXTRA_UPTAKE_PER_MIN))

    def plan(volume_ml: float, kind: str, extra_per_min: float) -> _Plan:
        size = rng.uniform(*_KI_PER_MIN)
        hosts = {host: odds for host, odds in _HOSTS.items() if size <= _MOST_HIDDEN_KI_PER_MIN.get(host, np.inf)}
        ki, uptake = size * (kind != SUV_ONLY), size * (kind != KI_ONLY) + extra_per_min
        return _Plan(kind, ki, uptake, volume_ml, hosts if kind == KI_ONLY else _HOSTS, 0.9)

    plans = (plan(volume_ml, *variant) for volume_ml, variant in cycle(product(_VOLUMES_ML, variants)))
    return _place(anatomy, islice(plans, count), rng)


def add_random_faint_lesions(anatomy: Anatomy, rng: Generator, count: int) -> Anatomy:
    """For training: hot and cold, of every kind and between the kinds, up to 30 ml, anywhere in the body."""
    voxels = np.bincount(anatomy.labels.ravel(), minlength=FIRST_LESION)
    hosts: dict[Tissue, float] = {tissue: voxels[tissue] ** 0.5 for tissue in Tissue if tissue != Tissue.AIR}

    def plan() -> _Plan:
        kind, size = rng.choice(KINDS, p=(0.2, 0.55, 0.25)), log_uniform(rng, 0.0015, 0.01) * rng.choice([1, 1, 1, -1])
        ki, uptake = size * np.array([kind != SUV_ONLY, kind != KI_ONLY]) + size * rng.normal(0, 0.2, 2)
        return _Plan(str(kind), ki, uptake, log_uniform(rng, 0.4, 30), hosts, 0.0)

    return _place(anatomy, [plan() for _ in range(count)], rng)


def _place(anatomy: Anatomy, plans: Iterable[_Plan], rng: Generator) -> Anatomy:
    """Add the lesions that find room, a gap apart from each other and from the anatomy's own."""
    labels, spacing_mm = anatomy.labels, anatomy.grid.spacing_mm
    taken, lesions = labels >= FIRST_LESION, []
    places = cache(lambda tissue: np.flatnonzero(labels == tissue))
    for plan in plans:
        radius_mm, hosts = sphere_radius_mm(plan.volume_ml), [host for host in plan.hosts if len(places(host))]
        odds, reach = np.array([plan.hosts[host] for host in hosts]), (1.4 * radius_mm + _GAP_MM) / np.array(spacing_mm)
        for host in rng.choice(hosts, _TRIES, p=odds / odds.sum()) if hosts else ():
            centre = np.array(np.unravel_index(rng.choice(places(host)), labels.shape))
            low, high = np.clip([centre - reach, centre + reach + 1], 0, labels.shape).round().astype(int)
            box = tuple(map(slice, low, high))
            distance = irregular_distance(box, centre, radius_mm, spacing_mm, rng)
            margin, gap = (distance <= 1 + part * _GAP_MM / radius_mm for part in (0.5, 1))
            if taken[box][gap].any() or (labels[box][margin] == host).mean() < plan.purity:
                continue
            inside = (distance <= max(1, distance.min())) & (labels[box] != Tissue.AIR)
            voxels = tuple(index + first for index, first in zip(inside.nonzero(), low, strict=True))
            taken[box] |= distance <= 1 + 0.5 * _GAP_MM / radius_mm
            lesions.append(FaintLesion(plan.kind, float(plan.ki_per_min), float(plan.uptake_per_min), voxels))
            break
    return replace(anatomy, faint_lesions=(*anatomy.faint_lesions, *lesions))
