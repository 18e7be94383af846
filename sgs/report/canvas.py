"""Lay out images, boxes and wrapped text on a Matplotlib figure, in points from its top left."""

import io
import textwrap
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke
from matplotlib.textpath import text_to_path
from PIL.Image import Image

from sgs.base.text import escape_controls
from sgs.report.explanation import Explanation, LegendEntry
from sgs.report.marks import BoxMark, WordMark
from sgs.report.overlay import COLOURS

POINTS_PER_INCH = 72
LINE_HEIGHT = 1.4  # Relative to the font size.
TEXT_COLOUR, MUTED_COLOUR, FLAG_COLOUR = "#1c1f23", "#5b636d", "#b3261e"
HIGHLIGHT_OPACITY = 0.3
SAVE_STYLE: Any = {
    "pdf.fonttype": 42,  # Publishers reject the default Type 3 fonts.
    "text.hinting": "no_hinting",  # Text is measured without hinting.
    "svg.fonttype": "none",
    "image.composite_image": False,
}


class ExplanationFigure(Figure):
    """Saves its text as text, and displays in a notebook without pyplot."""

    def savefig(self, *args: Any, **options: Any) -> None:
        with mpl.rc_context(SAVE_STYLE):
            super().savefig(*args, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png", dpi=100)
        return buffer.getvalue()


class Canvas:
    """Each `draw_` method returns the y coordinate of the bottom of what it drew."""

    def __init__(self, width: float, font_size: float, dpi: int) -> None:
        self.width, self.font_size = width, font_size
        self._figure = ExplanationFigure(dpi=dpi, facecolor="white")
        self._figure.set_layout_engine("none")
        self._axes = self._figure.add_axes((0, 0, 1, 1))
        self._axes.set_axis_off()

    def finish_figure(self, height: float, margin: float) -> Figure:
        self._axes.set(xlim=(-margin, self.width + margin), ylim=(height + margin, -margin))
        self._figure.set_size_inches(
            (self.width + 2 * margin) / POINTS_PER_INCH, (height + 2 * margin) / POINTS_PER_INCH
        )
        return self._figure

    def draw_image(
        self,
        image: Image,
        frame: tuple[float, float, float, float],
        explanation: Explanation | None = None,
    ) -> float:
        """Fit `image`, with the boxes of `explanation`, in `frame`: (x, y, width, height)."""
        left, top, max_width, max_height = frame
        size = np.array(image.size) * min(max_width / image.width, max_height / image.height)
        origin = np.array([left + (max_width - size[0]) / 2, top + (max_height - size[1]) / 2])
        (x0, y0), (x1, y1) = origin.tolist(), (origin + size).tolist()
        self._axes.imshow(image, extent=(x0, x1, y1, y0), origin="upper", aspect="auto")
        if explanation and explanation.image_size:
            for owner, corners in explanation.boxes:
                relative = (np.reshape(corners, (2, 2)) / explanation.image_size).clip(0, 1)
                self._draw_box(BoxMark(owner, (origin + relative * size).ravel().tolist()))
        return top + max_height

    def draw_text(
        self, text: str, x: float, y: float, width: float, *, colour: str = TEXT_COLOUR, **font: Any
    ) -> float:
        return self.draw_words(map(WordMark, text.split()), x, y, width, colour=colour, **font)

    def draw_words(
        self,
        words: Iterable[WordMark],
        x: float,
        y: float,
        width: float,
        *,
        colour: str = TEXT_COLOUR,
        is_bold: bool = False,
        scale: float = 1,
    ) -> float:
        """Wrap `words` to `width`, and mark each in its owners' colours."""
        font = _get_font(self.font_size * scale, is_bold)
        size, space = font.get_size_in_points(), _measure_space(font)
        for line in _wrap_words(words, width, font):
            left = x
            for owners, group in groupby(line, key=lambda word: word.owners):
                text = " ".join(word.text for word in group)
                length = _measure_text(text, font)
                self._mark_span(owners, left, y, length, size)
                self._axes.text(
                    left, y + size, text, color=colour, font=font, parse_math=False, usetex=False
                )
                left += length + space
            y += LINE_HEIGHT * size
        return y

    def draw_legend(self, entries: Iterable[LegendEntry], y: float, width: float) -> float:
        size = self.font_size
        font, x, bottom = _get_font(size, False), 0.0, y
        for kind, owner, label in entries:
            length = 2.1 * size + _measure_text(escape_controls(label), font)
            if x and x + length > width:
                x, y = 0, bottom
            corners = x + 1, y + 0.2 * size, x + 1.7 * size, y + 1.15 * size
            if kind == "box":
                self._draw_box(BoxMark(owner, corners))
            else:
                self._mark_span([owner], x + 1, y, 1.5 * size, size)
            bottom = self.draw_text(label, x + 2.1 * size, y, width)
            x += length + size
        return bottom

    def _draw_box(self, box: BoxMark) -> None:
        line_width = self.font_size * (0.3 if box.owner == "fused" else 0.17)
        halo = withStroke(linewidth=line_width + 0.7, foreground="white", alpha=0.7)
        for polyline in box.list_polylines():
            line = Line2D(
                *np.transpose(polyline),
                color=COLOURS[box.owner],
                linewidth=line_width,
                linestyle=(0, (2.5, 2)) if box.owner == "truth" else "-",
                solid_joinstyle="miter",
                path_effects=[halo],
                clip_on=False,
                gid=f"{box.owner}-box-{len(self._axes.lines)}",
            )
            self._axes.add_line(line)

    def _mark_span(
        self, owners: Sequence[str], x: float, y: float, length: float, size: float
    ) -> None:
        """Underline labelled words. Each other owner fills an equal band behind the text."""
        fills = [owner for owner in owners if owner != "truth"]
        height = 1.15 * size / max(len(fills), 1)
        for index, owner in enumerate(fills):
            origin = x - 0.1 * size, y + 0.1 * size + index * height
            style: Any = {"facecolor": COLOURS[owner], "alpha": HIGHLIGHT_OPACITY, "linewidth": 0}
            self._axes.add_patch(Rectangle(origin, length + 0.2 * size, height, **style))
        if "truth" in owners:
            style = {"facecolor": COLOURS["truth"], "linewidth": 0}
            self._axes.add_patch(Rectangle((x, y + 1.25 * size), length, 0.14 * size, **style))


def _wrap_words(
    words: Iterable[WordMark], width: float, font: FontProperties
) -> list[list[WordMark]]:
    lines: list[list[WordMark]] = []
    x = width
    for word in words:
        text = escape_controls(word.text)
        parts = [text]
        if _measure_text(text, font) > width:  # A glyph is at most about one em wide.
            parts = textwrap.wrap(text, max(1, int(width / font.get_size_in_points())))
        for part in parts:
            length = _measure_text(part, font)
            if x + length > width or not lines:
                lines.append([])
                x = 0
            lines[-1].append(WordMark(part, word.owners))
            x += length + _measure_space(font)
    return lines


def _get_font(size: float, is_bold: bool) -> FontProperties:
    return FontProperties(size=size, weight="bold" if is_bold else "normal")


@lru_cache(4096)
def _measure_text(text: str, font: FontProperties) -> float:
    return float(text_to_path.get_text_width_height_descent(text, font, ismath=False)[0])


def _measure_space(font: FontProperties) -> float:
    return _measure_text("n n", font) - _measure_text("nn", font)
