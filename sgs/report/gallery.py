"""Sample the rows that the report shows, and build their cards."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, zip_longest

import numpy as np

from sgs.base.errors import InputError
from sgs.base.store import Row
from sgs.data.images import decode_record_image
from sgs.data.masks import unpack_mask
from sgs.data.record import Record
from sgs.evaluation.results.evaluation import Evaluation
from sgs.evaluation.results.summary import find_outlets
from sgs.fusion.outputs import BoolArray
from sgs.report.explanation import (
    Explanation,
    ExplanationContext,
    LegendEntry,
    explain_row,
    list_legend_entries,
)
from sgs.report.outcomes import classify_outcomes
from sgs.report.overlay import draw_mask_overlay, encode_jpeg_url, shrink_image

# Together these keep any report under 15 MB.
MAX_CARDS = 160
THUMBNAIL_SIZE = (360, 270)
MAX_THUMBNAIL_BYTES = 40_000
MAX_RIGHT_CARDS = 24  # Rows that every system classifies correctly are the least informative.


@dataclass(frozen=True)
class Card:
    outcomes: Sequence[str]
    outlet: str
    row: Row  # As in the predictions file.
    explanation: Explanation
    image_url: str | None


@dataclass(frozen=True)
class Gallery:
    totals: Mapping[str, int]  # The run's row count for each outcome that occurs.
    cards: Sequence[Card]
    legend: Sequence[LegendEntry]

    def count_cards(self, outcome: str) -> int:
        return sum(outcome in card.outcomes for card in self.cards)


def build_gallery(evaluation: Evaluation) -> Gallery:
    groups = {name: rows for name, rows in classify_outcomes(evaluation).items() if rows.any()}
    context, outlets = (
        ExplanationContext.from_evaluation(evaluation),
        find_outlets(evaluation.records),
    )
    indices = _sample_rows(groups, evaluation.records)
    with ThreadPoolExecutor(4) as pool:
        urls = list(pool.map(lambda index: _render_thumbnail(evaluation, index), indices))
    cards = [
        Card(
            [name for name, rows in groups.items() if rows[index]],
            outlets[index],
            row,
            explain_row(row, context),
            url,
        )
        for index, row, url in zip(indices, map(evaluation.get_row, indices), urls, strict=True)
    ]
    has_mask = any(card.row["subject_box"] for card in cards)
    legend = list_legend_entries([card.explanation for card in cards], has_mask)
    return Gallery({name: int(rows.sum()) for name, rows in groups.items()}, cards, legend)


def _sample_rows(groups: Mapping[str, BoolArray], records: Sequence[Record]) -> list[int]:
    """Sample round-robin over the outcomes, and over each outcome's classes."""
    random = np.random.default_rng(0)
    queues, is_assigned = [], np.zeros(len(records), dtype=bool)
    for name, rows in groups.items():
        by_class: dict[str | None, list[int]] = {}
        for row in random.permutation(np.flatnonzero(rows & ~is_assigned)).tolist():
            by_class.setdefault(records[row].fake_cls, []).append(row)
        is_assigned |= rows
        limit = MAX_RIGHT_CARDS if name == "Right" and len(records) > MAX_CARDS else MAX_CARDS
        queues.append(_interleave_queues([queue[:limit] for queue in by_class.values()])[:limit])
    sampled = set(_interleave_queues(queues)[:MAX_CARDS])
    return [row for row in chain.from_iterable(queues) if row in sampled]


def _interleave_queues(queues: Sequence[Sequence[int]]) -> list[int]:
    return [row for row in chain.from_iterable(zip_longest(*queues)) if row is not None]


def _render_thumbnail(evaluation: Evaluation, index: int) -> str | None:
    try:
        image = decode_record_image(evaluation.records[index]).image
    except InputError:
        return None
    mask = unpack_mask(evaluation.subjects[index])
    overlay = draw_mask_overlay(shrink_image(image, THUMBNAIL_SIZE), mask)
    return encode_jpeg_url(overlay, MAX_THUMBNAIL_BYTES)
