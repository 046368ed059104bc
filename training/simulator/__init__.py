"""Dynamic FDG studies with a known truth.

>>> rng = np.random.default_rng(0)
>>> body = add_lesions(random_body(rng, (4.0, 4.0, 4.0)), rng, 12)
>>> simulation = simulate(body, Scan(), rng)
"""

from pgssd.training.simulator.anatomy import Anatomy
from pgssd.training.simulator.bodies import random_body
from pgssd.training.simulator.faint_lesions import add_faint_lesions
from pgssd.training.simulator.imported import labelled_body, scanned_body
from pgssd.training.simulator.lesions import add_lesions
from pgssd.training.simulator.protocol import Protocol
from pgssd.training.simulator.reconstruction import FilteredPoisson, Osem
from pgssd.training.simulator.simulation import Scan, Simulation, simulate
from pgssd.training.simulator.tissues import Tissue

__all__ = [
    "Anatomy",
    "FilteredPoisson",
    "Osem",
    "Protocol",
    "Scan",
    "Simulation",
    "Tissue",
    "add_faint_lesions",
    "add_lesions",
    "labelled_body",
    "random_body",
    "scanned_body",
    "simulate",
]
