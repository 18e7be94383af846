"""Several rows of a run as a grid for a paper."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from statistics import median

from matplotlib.figure import Figure
from PIL.Image import Image

from sgs.report.canvas import FLAG_COLOUR, MUTED_COLOUR, POINTS_PER_INCH, TEXT_COLOUR, Canvas
from sgs.report.explanation import Explanation, Finding, list_legend_entries
from sgs.report.marks import truncate_words

# Lengths are in points.
GAP, MARGIN = 8, 2
FONT_SIZE = 6.5
MIN_PANEL_WIDTH = 60
DPI = 300
MAX_CAPTION_CHARACTERS = 300


@dataclass(frozen=True)
class Panel:
    title: str
    explanation: Explanation
    overlay: Image
    has_mask: bool


def compute_panel_width(width_inches: float, column_count: int) -> float:
    return (width_inches * POINTS_PER_INCH - 2 * MARGIN + GAP) / column_count - GAP


def draw_samples_figure(panels: Sequence[Panel], column_count: int, width_inches: float) -> Figure:
    canvas = Canvas(width_inches * POINTS_PER_INCH - 2 * MARGIN, FONT_SIZE, DPI)
    width, y = compute_panel_width(width_inches, column_count), 0.0
    for grid_row in batched(panels, column_count):
        cells = [(index * (width + GAP), panel) for index, panel in enumerate(grid_row)]
        aspect = median(panel.overlay.height / panel.overlay.width for panel in grid_row)
        height = width * min(max(aspect, 0.5), 1.25)
        # Each band starts at one y in every column, so that the scores line up.
        y = max(canvas.draw_text(p.title, x, y, width, is_bold=True) for x, p in cells) + 2
        y = max(
            canvas.draw_image(p.overlay, (x, y, width, height), p.explanation) for x, p in cells
        )
        captions = [
            (x, truncate_words(panel.explanation.words, MAX_CAPTION_CHARACTERS))
            for x, panel in cells
        ]
        y = max(canvas.draw_words(words, x, y + 3, width) for x, words in captions)
        y = max(_draw_findings(canvas, p.explanation, x, y + 3, width) for x, p in cells) + GAP
    legend = list_legend_entries([p.explanation for p in panels], any(p.has_mask for p in panels))
    return canvas.finish_figure(canvas.draw_legend(legend, y, canvas.width), MARGIN)


def _draw_findings(
    canvas: Canvas, explanation: Explanation, x: float, y: float, width: float
) -> float:
    """Draw the headline, every score, and the cue that the headline states."""
    y = canvas.draw_text(explanation.headline, x, y, width, is_bold=True)
    for score in explanation.scores:
        colour = FLAG_COLOUR if score.is_suspect else TEXT_COLOUR
        y = canvas.draw_text(_format_score(score), x, y, width, colour=colour)
    for cue in (cue for cue in explanation.cues if cue.key == f"cue_{explanation.cause}"):
        y = canvas.draw_text(f"{cue.label} is {cue.comment}", x, y, width, colour=MUTED_COLOUR)
    return y


def _format_score(score: Finding) -> str:
    if score.value is None:
        return f"{score.label} {score.comment}"
    text = f"{score.label} {score.format_value()}"
    if score.threshold is None:
        return text
    return f"{text} {'>' if score.is_suspect else '≤'} {score.threshold:z.2f}"
