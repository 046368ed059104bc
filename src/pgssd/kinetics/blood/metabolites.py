"""Whether a tracer's plasma must be corrected for metabolites."""

import re

from pgssd.errors import Refusal
from pgssd.kinetics.blood.samples import BloodSamples
from pgssd.study.tracers import FDG

_STABLE = re.compile(r"psma|dcfpyl|dota|fapi|fluoride|(?<![a-z])naf(?![a-z])", re.IGNORECASE)
_METABOLISED = re.compile(r"dopa|cholin|thymid|acetate|estradiol|(?<![a-z])(flt|fes|fmt)(?![a-z])", re.IGNORECASE)
_REMEDY = 'Add a column "parent fraction", or say "metabolite-corrected" in the plasma\'s heading or description.'


def is_metabolised(tracer: str) -> bool:
    return bool(_METABOLISED.search(tracer))


def metabolite_warnings(samples: BloodSamples, tracer: str) -> list[str]:
    """Refuse uncorrected plasma of a tracer that is known to have metabolites, and warn where that is unknown."""
    if samples.is_parent or tracer == FDG:
        return []
    if is_metabolised(tracer):
        raise Refusal(f"This tracer has metabolites in plasma, and the blood is not corrected for them. {_REMEDY}")
    if _STABLE.search(tracer):
        return []
    return [f"The blood is not corrected for metabolites. If this tracer has any, Ki is too low. {_REMEDY}"]
