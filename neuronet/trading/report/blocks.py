"""What the page is made of: sections of paragraphs, tables and charts."""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.text import Text

Report = Mapping[str, Any]  # what report.json holds, or a part of it

BLUE, ORANGE, GREEN, RED, GREY, PURPLE = "#1f63b8", "#d9822b", "#1e8a5a", "#c8372d", "#7b8490", "#7d55c7"
_WIDTH = 10.5  # inches, which fill the page at the charts' own size of text

_STYLE: Any = {
    "axes.prop_cycle": f"cycler(color={[BLUE, ORANGE, GREEN, PURPLE, RED, GREY]})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#b8bfc8",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#eceff2",
    "font.size": 9,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "xtick.color": "#566070",
    "ytick.color": "#566070",
    "svg.hashsalt": "neuronet",  # the same chart gives the same bytes
}


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    caption: str = ""
    folded: bool = False  # shows only the caption until it is clicked


@dataclass(frozen=True)
class Section:
    """A text is a paragraph. Tables that follow each other stand side by side where they fit."""

    title: str
    blocks: Sequence[str | Table | Figure]


def figure(rows: int = 1, columns: int = 1, height: float = 3.0, **options: Any) -> tuple[Figure, Any]:
    """A chart as wide as the page, and its axes as `Figure.subplots` gives them. Its label is its alt text."""
    with matplotlib.rc_context(_STYLE):
        chart = Figure((_WIDTH, height), layout="constrained")
        return chart, chart.subplots(rows, columns, **options)


def legend(axes: Any) -> None:
    """In a row above the plot, where it hides nothing."""
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=8, frameon=False, borderaxespad=0, fontsize=9)


def image_address(chart: Figure) -> str:
    """The chart as an SVG image inside an address. In an `img` it can neither run a script nor clash with another."""
    svg = io.BytesIO()
    with matplotlib.rc_context(_STYLE):
        for axes in chart.axes:
            if title := axes.get_title():
                axes.set_title("", loc="center")
                axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
        for text in chart.findobj(Text):
            text.set_parse_math(False)  # a dollar sign in a name is a dollar sign
        chart.savefig(svg, format="svg", dpi=150, metadata={"Date": None, "Creator": None, "Type": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def cell(value: object) -> str:
    if value is None or (isinstance(value, Real) and math.isnan(value)):
        return "\N{EN DASH}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Real):
        return f"{value:,.0f}" if abs(float(value)) >= 10_000 else f"{value:.4g}"
    if isinstance(value, list | tuple):
        return ", ".join(map(cell, value)) or "none"
    return str(value)


def label(key: object) -> str:
    return str(key).replace("_", " ")
