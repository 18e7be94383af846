"""Select the rows that the report shows, and build their cards."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from sgs.base.errors import InputError
from sgs.base.store import Row
from sgs.base.text import escape_csv_cell
from sgs.data.images import decode_record_image
from sgs.data.masks import unpack_mask
from sgs.data.predictions import SYSTEMS
from sgs.data.slices import OUTLET, list_slice_values
from sgs.evaluation.results.evaluation import Evaluation
from sgs.fusion.outputs import BoolArray
from sgs.report.explanation import (
    Explanation,
    ExplanationContext,
    LegendEntry,
    explain_row,
    list_legend_entries,
)
from sgs.report.outcomes import (
    classify_outcomes,
    interleave_queues,
    sort_by_confidence,
    sort_by_suspicion,
)
from sgs.report.overlay import draw_mask_overlay, encode_jpeg_url, shrink_image

# Together these limits keep any report under 15 MB.
MAX_CARDS = 160
THUMBNAIL_SIZE = (360, 270)
MAX_THUMBNAIL_BYTES = 40_000
MAX_CSV_CHARACTERS = 2000  # In one cell.

CONFIDENT_CARD_COUNT = 10  # Of the misses, and of the false alarms.
MAX_UNINFORMATIVE_CARDS = 24  # Of the outcome Right, and of Error, unless every row fits.


@dataclass(frozen=True)
class Card:
    outcomes: Sequence[str]
    outlet: str
    row: Row  # As in the predictions file.
    has_score: bool
    explanation: Explanation
    image_url: str | None
    csv_line: str


@dataclass(frozen=True)
class Gallery:
    totals: Mapping[str, int]  # The run's row count for each outcome that occurs.
    cards: Sequence[Card]  # By descending suspicion.
    legend: Sequence[LegendEntry]
    csv_header: str

    def count_cards(self, outcome: str) -> int:
        return sum(outcome in card.outcomes for card in self.cards)


def build_gallery(evaluation: Evaluation) -> Gallery:
    masks = {name: mask for name, mask in classify_outcomes(evaluation).items() if mask.any()}
    context = ExplanationContext.from_evaluation(evaluation)
    outlets, indices = (
        list_slice_values(evaluation.records, OUTLET),
        _select_rows(evaluation, masks),
    )
    scores = evaluation.row_metrics[evaluation.final_system].scores
    fields = _list_csv_fields(evaluation)
    with ThreadPoolExecutor(4) as pool:
        urls = list(pool.map(lambda index: _render_thumbnail(evaluation, index), indices))
    cards = []
    for index, url in zip(indices, urls, strict=True):
        row, outlet = evaluation.get_row(index), outlets[index]
        outcomes = [name for name, mask in masks.items() if mask[index]]
        line = _format_csv_line([*map(row.get, fields), outlet, ", ".join(outcomes)])
        has_score = not np.isnan(scores[index])
        cards.append(Card(outcomes, outlet, row, has_score, explain_row(row, context), url, line))
    has_mask = any(card.row["subject_box"] for card in cards)
    legend = list_legend_entries([card.explanation for card in cards], has_mask)
    totals = {name: int(mask.sum()) for name, mask in masks.items()}
    return Gallery(totals, cards, legend, _format_csv_line([*fields, "outlet", "outcome"]))


def _select_rows(evaluation: Evaluation, masks: Mapping[str, BoolArray]) -> list[int]:
    """Return up to MAX_CARDS row indices, by descending suspicion. `masks` is keyed by outcome.

    The most confident misses and false alarms are always selected. The other rows are taken
    round-robin: the most suspect unlabelled rows, and a random sample of each outcome and class.
    """
    ranking, row_count = sort_by_suspicion(evaluation), len(evaluation.records)
    is_assigned = evaluation.is_scored & ~evaluation.is_in_metrics
    queues = [ranking[is_assigned[ranking]][:MAX_CARDS].tolist()]
    random, confident = np.random.default_rng(0), []
    for name, mask in masks.items():
        if name in ("Missed", "False alarm"):
            confident += sort_by_confidence(evaluation, np.flatnonzero(mask))[:CONFIDENT_CARD_COUNT]
        by_class: dict[str | None, list[int]] = {}
        for index in random.permutation(np.flatnonzero(mask & ~is_assigned)).tolist():
            by_class.setdefault(evaluation.records[index].fake_cls, []).append(index)
        is_assigned |= mask
        is_limited = name in ("Right", "Error") and row_count > MAX_CARDS
        limit = MAX_UNINFORMATIVE_CARDS if is_limited else MAX_CARDS
        queues.append(interleave_queues(queue[:limit] for queue in by_class.values())[:limit])
    selected = list(dict.fromkeys([*confident, *interleave_queues(queues)]))[:MAX_CARDS]
    indices: list[int] = ranking[np.isin(ranking, selected)].tolist()
    return indices


def _list_csv_fields(evaluation: Evaluation) -> list[str]:
    """Return the fields of the predictions that the gallery exports."""
    systems = [s for s in SYSTEMS if set(evaluation.columns[f"{s}_flag"]) != {None}]
    results = [f"{system}_{name}" for system in systems for name in ("score", "flag")]
    cues = [f"cue_{name}" for name in evaluation.cues]
    return ["row", "id", "image", "text", "fake_cls", *results, *cues, "error"]


def _format_csv_line(cells: Iterable[object]) -> str:
    """Return one CSV line, in which a spreadsheet reads no text as a formula."""

    def format_text(text: str) -> str:
        ellipsis = "…" if len(text) > MAX_CSV_CHARACTERS else ""
        return escape_csv_cell(text[:MAX_CSV_CHARACTERS] + ellipsis)

    writer = csv.writer(file := io.StringIO(), quoting=csv.QUOTE_STRINGS)
    writer.writerow(format_text(cell) if isinstance(cell, str) else cell for cell in cells)
    return file.getvalue()


def _render_thumbnail(evaluation: Evaluation, index: int) -> str | None:
    try:
        image = decode_record_image(evaluation.records[index]).image
    except InputError:
        return None
    mask = unpack_mask(evaluation.subjects[index])
    overlay = draw_mask_overlay(shrink_image(image, THUMBNAIL_SIZE), mask)
    return encode_jpeg_url(overlay, MAX_THUMBNAIL_BYTES)
