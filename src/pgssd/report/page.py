"""An A4 page, on which things are placed in millimetres from the top left."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Any
from unicodedata import east_asian_width

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.patches import Rectangle
from matplotlib.textpath import text_to_path

WIDTH, HEIGHT = 210.0, 297.0
LEFT, RIGHT, TOP, BOTTOM = 12.0, 198.0, 24.0, 284.0
LINE = 3.4
BLUE, ORANGE, GREY, PALE = "#0b62a4", "#d55e00", "#666666", "#f0f0f0"

_FONTS, _FONT_PT = ["DejaVu Sans", "Noto Sans CJK JP"], 7.0
"""A character comes from the first font that has it. The second covers Chinese and Korean too."""

_CHARACTER_MM = 1.36

fontManager.addfont(str(files("noto_cjk_sans_jp_regular") / "NotoSansCJKjp-Regular.otf"))
fontManager.ttflist.append(
    replace(fontManager.ttflist[-1], weight=700)
)  # it has no bold, and matplotlib would complain

STYLE: dict[Any, Any] = {
    "font.family": _FONTS,
    "font.size": _FONT_PT,
    "text.parse_math": False,
    "axes.titlesize": _FONT_PT,
    "axes.titlepad": 3,
    "axes.labelpad": 2,
    "axes.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.major.size": 2,
    "ytick.major.size": 2,
    "lines.linewidth": 1,
    "lines.markersize": 3,
    "legend.frameon": False,
    "image.interpolation": "none",
}


@cache
def _glyphs() -> frozenset[int]:
    return frozenset().union(*(get_font(findfont(font)).get_charmap() for font in _FONTS))


def legible(text: str) -> str:
    """Anyone's text on one line, with a question mark for each character that the fonts lack."""
    text = text.replace("\N{IDEOGRAPHIC SPACE}", " ")
    return "".join(char if char.isprintable() and ord(char) in _glyphs() else "?" for char in text)


def shorten(text: str, width: float) -> str:
    """Text cut to a width."""
    shown, font = legible(text)[: int(2 * width)], FontProperties(family=_FONTS, size=_FONT_PT)
    while text_to_path.get_text_width_height_descent(shown, font, ismath=False)[0] > width * 72 / 25.4:
        shown = shown[:-2] + "…"
    return shown


def wrap(text: str, width: float) -> list[str]:
    """Lines of at most a width. An East Asian character takes the room of two others."""
    padded = "".join(char + "\0" * (east_asian_width(char) in "WF") for char in legible(text))
    lines = textwrap.wrap(padded, int(width / _CHARACTER_MM), break_on_hyphens=False)
    return [line.replace("\0", "") for line in lines]


class Page:
    def __init__(self) -> None:
        self.figure = Figure(figsize=(WIDTH / 25.4, HEIGHT / 25.4))

    def text(self, x: float, y: float, text: str, **style: Any) -> None:
        """One line, with its baseline at `y`."""
        self.figure.text(x / WIDTH, 1 - y / HEIGHT, legible(text), **style)

    def lines(self, x: float, y: float, lines: Sequence[str], **style: Any) -> float:
        """Lines from `y` down. Returns where the next would stand."""
        for index, line in enumerate(lines):
            self.text(x, y + index * LINE, line, **style)
        return y + len(lines) * LINE

    def heading(self, x: float, y: float, text: str) -> None:
        self.text(x, y, text, size=8.5, weight="bold")

    def caption(self, x: float, y: float, width: float, text: str) -> float:
        return self.lines(x, y, wrap(text, width), color=GREY)

    def fill(self, x: float, y: float, width: float, height: float, colour: str) -> None:
        left, bottom, *size = _place(x, y, width, height)
        self.figure.add_artist(Rectangle((left, bottom), size[0], size[1], color=colour, linewidth=0, zorder=-1))

    def axes(self, x: float, y: float, width: float, height: float) -> Axes:
        return self.figure.add_axes(_place(x, y, width, height))


def _place(x: float, y: float, width: float, height: float) -> tuple[float, float, float, float]:
    return x / WIDTH, 1 - (y + height) / HEIGHT, width / WIDTH, height / HEIGHT
