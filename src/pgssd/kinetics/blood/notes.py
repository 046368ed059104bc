"""What the text in a blood file says about decay, metabolites and units.

Any text that touches on these must be one of a few known statements. All else stops the job, since a guess that is
wrong changes Ki by 10% or more.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from pgssd.errors import Refusal
from pgssd.kinetics.blood.columns import ACTIVITY_UNIT, Heading, unit_bq_ml, words_of
from pgssd.kinetics.blood.table import Table

_DECAY = re.compile(
    r"decay|zerfall|d[eé]croissance|decadimento|decaimiento|verval|sönderfall|henfald|\bn?dc\b|\bref(erence)? time|"
    r"\b(back|un|not |non ) ?corr|\b(corr\w*|referred|referenced|calculated) (back|to|at)\b|"
    r"\bcorr\w* for (\w+ )?(half|physical)|\bno correction"
)
_OTHER_CORRECTION = re.compile(
    r"\b(un|not |non )?corrected for (background|dispersion|delay|dead ?time|metabolites?)( and (?!decay)\w+)?\b|"
    r"\b(not |non )?(background|dispersion|delay|dead ?time|metabolite) corrected( and)?\b"
)
_FILLER = re.compile(
    r"\b(all|the|these|above|below|values?|data|samples?|counts|(radio)?activit(y|ies)|concentrations?|plasma|whole|"
    r"blood|arterial|venous|parent|total|cp|aif|wb|are|is|was|were|has|have|been|already|for|of|in|note|nb|tracer|fdg|"
    r"radioactive|physical|nuclide|isotope|status)\b"
)
_TO_INJECTION = r"( (back )?(to|at) (time )?(injection( time)?( \d+){0,3}|(t|time) (0|zero)|t 0 injection))?"
_STATEMENTS = {
    "corrected": re.compile(
        rf"(decay corr(ected|ection)?|corrected decay|corrected(?= (back )?to))( yes| y| true| on| applied| done)?"
        rf"{_TO_INJECTION}|zerfallskorrigiert"
    ),
    "uncorrected": re.compile(
        r"(raw )?((not|non|no|without) decay corr(ected|ection)?( applied)?|(un|not )corrected decay|"
        r"decay (un|not )corrected|decay corr(ected|ection)? (no|n|none|false|off|not (applied|done|performed)))|"
        r"nicht zerfallskorrigiert"
    ),
}
_HEDGE = re.compile(r"\b(no|not|non|without|never|nicht|should|must|need\w*|to|if|except|only|before|after|later)\b")
_ANSWER = re.compile(r"yes|y|true|no|n|none|false|on|off|0|1", re.IGNORECASE)
_METABOLITES_CORRECTED = r"metabolites? correct|corrected for (\w+ )?metabolites"
_PARENT = re.compile(
    r"metabolite corrected|corrected for (\w+ )?metabolites|\b(parent|unchanged|intact|unmetaboli[sz]ed)\b"
)
_ALL_IN_PLASMA = re.compile(
    r"\b(not|non|no|without|before) metabolite correct|\b(un|not (been )?)corrected for (\w+ )?metabolites|"
    r"metabolite (uncorrected|correct\w+ (no|none|false|not))\b|\b(including|plus|parent and) (\w+ )?metabolites"
)
_RESCALING = re.compile(
    r"\b(x|times) 10+\b(?! ml| g| rpm| min| s\b)|\b(multipl|divid|dilut)\w*|\bin thousands\b|"
    r"\b(per|[kmnuμ]?bq|[mnuμ]ci) (?!1 ml)(\d+ )+(ml|ul|μl|cc)\b"
)


@dataclass(frozen=True)
class Note:
    """A piece of text, and where it stands."""

    place: str
    text: str


def notes_of(table: Table, rows: Iterable[int], sheet: str = "") -> Iterator[Note]:
    """The text of some rows. A label's answer may stand beside it or below it."""
    for row in rows:
        cells = []
        for column, cell in enumerate(table.rows[row]):
            below = table.cell(row + 1, column) if row + 1 < len(table.rows) else ""
            is_asked = _ANSWER.fullmatch(below) and _DECAY.search(cell.lower()) and table.cell(row + 1, 0)[:1].isalpha()
            cells.append(f"{cell} {below}" if is_asked else cell)
        if re.search(r"[^\W\d_e]{2}", text := (" " if table.delimiter == " " else ", ").join(filter(None, cells))):
            yield Note(f"line {table.line(row)}{sheet}", text[:2000])


def mentions_decay(text: str) -> bool:
    return bool(_DECAY.search(_OTHER_CORRECTION.sub("", words_of(text))))


def decay_statement(text: str) -> str | None:
    """`corrected`, corrected to `injection` in so many words, `uncorrected`, or nothing unless it is certain."""
    clauses = re.split(r"[,;:.(\[]|\s-\s", text)
    while clauses and not (mentions_decay(clauses[0]) or _HEDGE.search(words := words_of(clauses[0]))):
        if re.search(r"\bcorr", words):
            break
        del clauses[0]
    words = _OTHER_CORRECTION.sub("", ACTIVITY_UNIT.sub("", words_of(" ".join(clauses))))
    words = " ".join(_FILLER.sub("", words).split())
    state = next((state for state, pattern in _STATEMENTS.items() if pattern.fullmatch(words)), None)
    return "injection" if state == "corrected" and "injection" in words else state


def stated_decay(notes: Iterable[Note]) -> str:
    """The decay state on which all the notes agree. Without a word on it, blood is `corrected` to its time zero."""
    places: dict[str, str] = {}
    remedy = (
        "Give --blood-decay corrected if the values are corrected to the time of injection, or --blood-decay "
        "uncorrected if they are as drawn. Values corrected to any other time must first be corrected to injection."
    )
    for note in notes:
        if mentions_decay(note.text):
            if (state := decay_statement(note.text)) is None:
                raise Refusal(f"The text in {note.place} leaves open whether decay is corrected to injection. {remedy}")
            places.setdefault(state, note.place)
    if "injection" in places:
        places.pop("corrected", None)
    if len(places) > 1:
        raise Refusal(f"The texts in {' and in '.join(places.values())} disagree on the decay correction. {remedy}")
    return next(iter(places), "corrected")


def says_parent(own: Iterable[Note], others: Iterable[Note]) -> bool:
    """Whether the plasma is said to be corrected for metabolites, by its `own` heading and description or by others."""
    states = set()
    mentions = [note for note in own if re.search(r"metabol|\b(parent|unchanged|intact)\b", words_of(note.text))]
    for note in (*mentions, *(each for each in others if re.search(_METABOLITES_CORRECTED, words_of(each.text)))):
        words = words_of(note.text)
        if _ALL_IN_PLASMA.search(words):
            states.add(False)
        elif _PARENT.search(words) and not re.search(r"\b(no|not|should|must|need\w*|to be|if|total)\b", words):
            states.add(True)
        else:
            states |= {True, False}
        if len(states) > 1:
            raise Refusal(
                f'The text in {note.place} leaves open whether the plasma is corrected for metabolites. Write "not '
                'metabolite-corrected" or "metabolite-corrected", in one place.'
            )
    return True in states


def check_units(notes: Iterable[Note], columns: Sequence[Heading]) -> None:
    """Stop at text that gives the activity another unit than its heading does, or a factor."""
    units = {each.bq_ml for each in columns}
    for note in notes:
        words = words_of(note.text)
        named = [unit for unit in ACTIVITY_UNIT.finditer(words) if not words[: unit.start()].rstrip()[-1:].isdigit()]
        if _RESCALING.search(words) or not {unit_bq_ml(unit) for unit in named} <= units:
            raise Refusal(
                f"The text in {note.place} may change the unit of activity. Give the values in the unit of their "
                "heading, and delete that text."
            )
