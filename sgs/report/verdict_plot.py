"""One verdict as a figure: its overlay, the detector's attention map and the explanation."""

from matplotlib.figure import Figure
from PIL.Image import Image

from sgs.fusion.outputs import Float32Array
from sgs.report.canvas import FLAG_COLOUR, MUTED_COLOUR, TEXT_COLOUR, Canvas
from sgs.report.explanation import Explanation, list_legend_entries
from sgs.report.marks import truncate_words
from sgs.report.overlay import draw_attention_overlay, shrink_image

# Lengths are in points.
IMAGE_WIDTH, TABLE_WIDTH, GAP = 250, 390, 10
LABEL_WIDTH, VALUE_WIDTH = 128, 44
FONT_SIZE = 9.5
DPI = 150
MAX_CAPTION_CHARACTERS = 700


def draw_verdict_figure(
    explanation: Explanation,
    image: Image,
    overlay: Image,
    has_mask: bool,
    attention: Float32Array | None,
) -> Figure:
    """Draw the figure. The table is beside the overlay if `attention` is None, else below it."""
    width = IMAGE_WIDTH + GAP + (GAP + TABLE_WIDTH if attention is None else IMAGE_WIDTH)
    canvas = Canvas(width, FONT_SIZE, DPI)
    colour = FLAG_COLOUR if explanation.is_flagged else TEXT_COLOUR
    y = canvas.draw_text(explanation.headline, 0, 0, width, colour=colour, is_bold=True, scale=1.5)
    top = canvas.draw_text(explanation.reason, 0, y, width, scale=1.1) + GAP / 2
    height = IMAGE_WIDTH * min(max(image.height / image.width, 0.3), 1.3)
    y = canvas.draw_image(overlay, (0, top, IMAGE_WIDTH, height), explanation) + GAP / 2
    right = IMAGE_WIDTH + GAP
    if attention is not None:
        heat_map = draw_attention_overlay(shrink_image(image, overlay.size), attention)
        canvas.draw_image(heat_map, (right, top, IMAGE_WIDTH, height))
        title = f"{explanation.owner_names['hammer']}'s attention (Grad-CAM)"
        canvas.draw_text(title, right, y, IMAGE_WIDTH)
    legend = list_legend_entries([explanation], has_mask)
    y = max(canvas.draw_legend(legend, y, IMAGE_WIDTH), y + FONT_SIZE) + GAP
    if attention is None:
        y = max(y, _draw_table(canvas, explanation, right + GAP, top) + GAP)
    words = truncate_words(explanation.words, MAX_CAPTION_CHARACTERS)
    y = canvas.draw_words(words, 0, y, width, scale=1.15) if words else y - GAP
    if attention is not None:
        y = _draw_table(canvas, explanation, 0, y + GAP)
    return canvas.finish_figure(y, GAP)


def _draw_table(canvas: Canvas, explanation: Explanation, left: float, y: float) -> float:
    x = left + LABEL_WIDTH
    width = canvas.width - x

    def draw_label(label: str) -> float:
        return canvas.draw_text(label, left, y, LABEL_WIDTH - GAP / 2, colour=MUTED_COLOUR)

    for findings in filter(None, (explanation.scores, explanation.cues)):
        for finding in findings:
            colour = FLAG_COLOUR if finding.is_suspect else TEXT_COLOUR
            value = finding.format_value()
            y = max(
                draw_label(finding.label),
                canvas.draw_text(value, x, y, VALUE_WIDTH, colour=colour, is_bold=True),
                canvas.draw_text(
                    finding.comment, x + VALUE_WIDTH, y, width - VALUE_WIDTH, colour=colour
                ),
            )
        y += GAP / 2
    for label, text in explanation.details.items():
        y = max(draw_label(label), canvas.draw_text(text, x, y, width))
    return y
