"""What the headings of a blood table mean."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pgssd.errors import Refusal
from pgssd.kinetics.blood.table import Table

_MINUTES = {"ms|msec": 1 / 60000, "s|secs?|seconds?": 1 / 60, "mins?|minutes?|minuten": 1.0, "h|hrs?|hours?": 60.0}
_BECQUERELS = {"bq": 1.0, "kbq": 1e3, "mbq": 1e6, "nci": 37.0, "uci": 37e3, "μci": 37e3, "mci": 37e6}
ACTIVITY_UNIT = re.compile(r"\b([kmnuμ]? ?(?:bq|ci)) ?(?:per )?(?:1 )?(m ?l|cc|ccm|cm(?: 3)?|l)\b(?: 1\b)?")
_NUCLIDE = re.compile(r"\b(18 ?f|f ?18|11 ?c|c ?11|68 ?ga|ga ?68|64 ?cu|cu ?64|89 ?zr|zr ?89)\b")
_REPLICATE = re.compile(r"\b(plasma|blood|sample|tube|time|t) \d\b")
_RESCALED = r"\d+|x|bq|[km]bq|[mnuμ]ci|kg|suv|normali[sz]ed|log|ln|thousands?|millions?|dilut\w+"
_WHOLE_BLOOD = "blood|wholeblood|wb"
_OTHER_QUANTITY = (
    r"sd|std|se|error|uncertainty|glucose|sugar|insulin|volume|vol|weight|mass|hct|ha?ematocrit|ratio|fractions?|"
    r"id|no|nr|number|tube|comments?|notes?|remarks?"
)


def words_of(text: str) -> str:
    """Lower-case words and numbers, each after one space."""
    text = re.sub(r"(?<=[a-z]{4})(?=[A-Z])", " ", text.replace("\N{MULTIPLICATION SIGN}", " x "))
    return _NUCLIDE.sub("tracer", " ".join(re.findall(r"[^\W\d_¹²³]+|\d+", text.casefold())))


def unit_bq_ml(unit: re.Match[str]) -> float | None:
    """Letter case is ignored: nobody reports blood in millibecquerels."""
    return _BECQUERELS.get(unit[1].replace(" ", ""), 0.0) / (1000 if unit[2] == "l" else 1) or None


@dataclass(frozen=True)
class Heading:
    """A column's position, and its name and unit as words."""

    column: int
    words: str

    @classmethod
    def of(cls, column: int, text: str) -> "Heading":
        return cls(column, _REPLICATE.sub(r"\1", words_of(text[:200].replace("%", " percent "))))

    def says(self, pattern: str) -> bool:
        return bool(re.search(rf"\b({pattern})\b", self.words))

    @property
    def is_time(self) -> bool:
        named = self.says("times?|timestamp|datetime|t|clock|zeit|temps") or self.words in ("minutes", "seconds")
        other = self.says("count|counted|counting|duration|injection time|reference")
        return named and not other and not ACTIVITY_UNIT.search(self.words)

    @property
    def is_parent_fraction(self) -> bool:
        return self.says("parent|unchanged|intact|unmetaboli[sz]ed") and not self.says("bq|ci|[kmnuμ](bq|ci)|sd|std|se")

    @property
    def is_plasma(self) -> bool:
        return self.says("plasma|cp|aif|pbif")

    @property
    def is_whole_blood(self) -> bool:
        return self.says(_WHOLE_BLOOD) and not self.is_plasma

    @property
    def is_activity(self) -> bool:
        if self.is_time or self.is_parent_fraction or self.says("sd|std|se|error|uncertainty"):
            return False
        named = self.is_plasma or self.is_whole_blood
        return bool(ACTIVITY_UNIT.search(self.words)) or (named and not self.says(_OTHER_QUANTITY))

    @property
    def minutes(self) -> float | None:
        """The unit of time, in minutes. A number beside it, as in `0.1 s`, makes it unknown."""
        units = [minutes for names, minutes in _MINUTES.items() if self.says(names)]
        return units[0] if len(units) == 1 and not self.says(r"0*[1-9]\d*") else None

    @property
    def bq_ml(self) -> float | None:
        """The unit of activity, in Bq/ml. A factor or a second unit beside it makes it unknown."""
        units = {unit_bq_ml(unit) for unit in ACTIVITY_UNIT.finditer(self.words)}
        rest = re.sub(r"\b(t|time|to) 0\b", "", ACTIVITY_UNIT.sub("", self.words))
        return units.pop() if len(units) == 1 and not Heading(0, rest).says(_RESCALED) else None

    def numbers(self, table: Table, rows: Sequence[int]) -> list[float]:
        """The values below the heading, whose unit a cell may repeat."""
        return table.numbers(rows, self.column, self._has_unit)

    def _has_unit(self, text: str) -> bool:
        other = Heading.of(0, text)
        return bool(other.minutes or other.bq_ml) and (other.minutes, other.bq_ml) == (self.minutes, self.bq_ml)


def only_one(rivals: Sequence[Heading], quantity: str) -> Heading | None:
    if len(rivals) > 1:
        raise Refusal(
            f"Columns {rivals[0].column + 1} and {rivals[1].column + 1} compete as the {quantity}. Keep one of them."
        )
    return next(iter(rivals), None)
