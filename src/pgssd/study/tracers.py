"""Tracers and their nuclides, as headers, sidecars and people spell them."""

import math
import re
import unicodedata
from typing import NamedTuple

from pgssd.errors import Refusal

FDG = "FDG"
F18_HALF_LIFE_MIN = 109.77
MAX_NAME_LENGTH = 64


class Nuclide(NamedTuple):
    symbol: str
    mass: int
    element: str
    half_life_min: float

    def __str__(self) -> str:
        """As PET-BIDS writes it."""
        return f"{self.symbol}{self.mass}"


FLUORINE_18 = Nuclide("F", 18, "Fluorine", F18_HALF_LIFE_MIN)
_NUCLIDES = (
    FLUORINE_18,
    Nuclide("C", 11, "Carbon", 20.36),
    Nuclide("N", 13, "Nitrogen", 9.965),
    Nuclide("O", 15, "Oxygen", 2.037),
    Nuclide("Sc", 44, "Scandium", 240.0),
    Nuclide("Mn", 52, "Manganese", 8051.0),
    Nuclide("Cu", 61, "Copper", 200.3),
    Nuclide("Cu", 62, "Copper", 9.67),
    Nuclide("Cu", 64, "Copper", 762.1),
    Nuclide("Ga", 68, "Gallium", 67.71),
    Nuclide("Br", 76, "Bromine", 972.0),
    Nuclide("Rb", 82, "Rubidium", 1.2575),
    Nuclide("Y", 86, "Yttrium", 884.4),
    Nuclide("Zr", 89, "Zirconium", 4704.6),
    Nuclide("I", 124, "Iodine", 6013.4),
)
_SAME_HALF_LIFE = 0.012
"""Scanners' tables differ by this much: gallium-68 has anything from 67.6 to 68.3 min."""

_FLUORO, _DEOXY, _GLUCOSE = (
    r"fl(?:uo|ou|u)(?:r(?:ine|o)?)?",
    r"de[sz]?o(?:x|ss|ks)[yi]",
    r"gl[uy][ck]o[sz](?:io|um|e|a)?",
)
_REMARKS = (
    r"solution|injection|injectable|intravenous|iv|usp|bolus|infusion|tracer|dynamic|brain|wholebody|wb"
    r"|petnet|pet|ct|mri?|glucotrace|gluscan|metatrace|steripet|flucis|efdege"
)
_PARTS_OF_FDG = re.compile(rf"{_REMARKS}|fdg|{_FLUORO}|{_DEOXY}|{_GLUCOSE}|18|2|f|d")
_AMOUNT = re.compile(r"\b[\d.,]{1,9} ?(?:[mg]bq|mci)(?:/ml)?\b")
_FLUORINATED_SUGAR = re.compile(rf"fdg|{_FLUORO}[\W\d]*{_DEOXY}", re.IGNORECASE)
_OTHER_FLUORINATED = re.compile(
    r"dcfpyl|psma\W*1007|f(luoro)?\W*(l\W*)?dopa|miso|fluoride|fluorothym|fluciclov|florbeta|flutemet|flortauc"
    r"|fdgal|(?<!\d)[346]\W*(18f\W*)?fdg|(?<![a-z])(fet|flt|fes|naf|fdm|fds)(?![a-z])",
    re.IGNORECASE,
)
_OTHER = re.compile(rf"psma|dota|dopa|fapi|cholin|galact|mannos|sorbit|{_OTHER_FLUORINATED.pattern}", re.IGNORECASE)
_REVERSIBLE = re.compile(
    r"raclopride|fallypride|flumazenil|florbeta|flutemet|flortauc|pittsburgh|cimbi|carfentanil|water"
    r"|(?<![a-z])(pib|dasb|fet|ucb\W*j|pbr28|mk\W*6240|h2o)(?![a-z])",
    re.IGNORECASE,
)


def names_fdg(name: str) -> bool:
    """Whether a name spells FDG and nothing else. One more syllable or locant makes another tracer: FDGal, 6-FDG."""
    letters = re.sub(r"[^a-z0-9]", "", _AMOUNT.sub("", unicodedata.normalize("NFKD", name).lower()))
    in_full = all(re.search(part, letters) for part in (f"{_FLUORO}|18f|f18", _DEOXY, _GLUCOSE))
    return ("fdg" in letters or in_full) and not _PARTS_OF_FDG.sub("", letters)


def names_another(name: str) -> bool:
    """Whether a name is that of a well-known tracer other than FDG."""
    return bool(_OTHER.search(name))


def is_reversible(name: str) -> bool:
    """Whether a name is that of a well-known tracer that tissue does not trap."""
    return bool(_REVERSIBLE.search(name))


def nuclide_in(text: str) -> Nuclide | None:
    """The one nuclide in a text such as F18, [⁶⁸Ga]PSMA-11 or ^11^Carbon, or that a tracer such as NaF must have."""
    text, found = unicodedata.normalize("NFKC", text), []
    for one in _NUCLIDES:
        element = f"(?:{one.element}|{one.symbol})"
        spellings = rf"(?<!\d){one.mass}[\W_]*{element}(?![a-z])|(?<![a-z]){element}[\W_]*{one.mass}(?!\d)"
        found += [one] * bool(re.search(spellings, text, re.IGNORECASE))
    if not found and (_FLUORINATED_SUGAR.search(text) or _OTHER_FLUORINATED.search(text) or names_fdg(text)):
        return FLUORINE_18
    return found[0] if len(found) == 1 else None


def nuclide_with(half_life_min: float) -> Nuclide | None:
    same = (one for one in _NUCLIDES if math.isclose(one.half_life_min, half_life_min, rel_tol=_SAME_HALF_LIFE))
    return next(same, None)


def tracer_name(name: str) -> str:
    """What a study calls its tracer: `FDG` however that is spelt, and any other by its own name, on one line."""
    if names_fdg(name):
        return FDG
    return " ".join("".join(char if char.isprintable() else " " for char in name).split())[:MAX_NAME_LENGTH]


def require_own_nuclide(name: str, half_life_min: float) -> None:
    """Refuse a name that means another nuclide. The refusal does not quote it, since refusals reach logs."""
    named = nuclide_in(name)
    if named and nuclide_with(half_life_min) != named:
        raise Refusal(
            f"The tracer's name means {named}, with a half-life of {named.half_life_min:.4g} min, but the images have "
            f"a nuclide with {half_life_min:.4g} min. If the name is wrong, give the right one with --tracer. If the "
            "nuclide is, decay was corrected wrongly: reconstruct the study again."
        )


def renaming_warnings(stated: str, tracer: str) -> tuple[str, ...]:
    """A site's standing option must not turn another tracer into FDG unnoticed."""
    if tracer == FDG and names_another(stated):
        return ("The images name a tracer other than FDG, and it is taken for FDG as asked. Check which was injected.",)
    return ()
