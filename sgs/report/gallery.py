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
from sgs.evaluation.inference.items import Item
from sgs.evaluation.results.evaluation import Evaluation
from sgs.evaluation.results.predictions import build_prediction_rows
from sgs.fusion.arrays import BoolArray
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


def build_gallery(evaluation: Evaluation, outlets: Sequence[str]) -> Gallery:
    groups, context = _group_rows(evaluation), ExplanationContext.from_evaluation(evaluation)
    indices = _sample_rows(groups, evaluation.items)
    items = [evaluation.items[index] for index in indices]
    with ThreadPoolExecutor(4) as pool:
        urls = list(pool.map(lambda item: _render_thumbnail(evaluation, item), items))
    cards = [
        Card(
            [name for name, rows in groups.items() if rows[index]],
            outlets[index],
            row,
            explain_row(row, context),
            url,
        )
        for index, row, url in zip(
            indices, build_prediction_rows(evaluation, indices), urls, strict=True
        )
    ]
    has_mask = any(card.row["subject_box"] for card in cards)
    legend = list_legend_entries([card.explanation for card in cards], has_mask)
    return Gallery({name: int(rows.sum()) for name, rows in groups.items()}, cards, legend)


def _group_rows(evaluation: Evaluation) -> dict[str, BoolArray]:
    """Return the rows of each outcome that occurs."""
    grades, labels = evaluation.grades, evaluation.labels
    groups = classify_outcomes(
        is_fake=labels.fake,
        is_labelled=labels.known,
        has_error=np.isin(np.arange(len(evaluation.items)), list(evaluation.errors)),
        flags=list(grades.values())[-1].flags,
        detector_flags=grades["hammer"].flags if {"hammer", "fused"} <= grades.keys() else None,
    )
    return {name: rows for name, rows in groups.items() if rows.any()}


def _sample_rows(groups: Mapping[str, BoolArray], items: Sequence[Item]) -> list[int]:
    """Sample round-robin over the outcomes, and over each outcome's classes."""
    random = np.random.default_rng(0)
    queues, is_assigned = [], np.zeros(len(items), dtype=bool)
    for name, rows in groups.items():
        by_class: dict[str | None, list[int]] = {}
        for row in random.permutation(np.flatnonzero(rows & ~is_assigned)).tolist():
            by_class.setdefault(items[row].record.fake_cls, []).append(row)
        is_assigned |= rows
        limit = MAX_RIGHT_CARDS if name == "Right" and len(items) > MAX_CARDS else MAX_CARDS
        queues.append(_interleave_queues([queue[:limit] for queue in by_class.values()])[:limit])
    sampled = set(_interleave_queues(queues)[:MAX_CARDS])
    return [row for row in chain.from_iterable(queues) if row in sampled]


def _interleave_queues(queues: Sequence[Sequence[int]]) -> list[int]:
    return [row for row in chain.from_iterable(zip_longest(*queues)) if row is not None]


def _render_thumbnail(evaluation: Evaluation, item: Item) -> str | None:
    try:
        image = decode_record_image(item.record).image
    except InputError:
        return None
    mask = unpack_mask(evaluation.inference.get_subject(item))
    overlay = draw_mask_overlay(shrink_image(image, THUMBNAIL_SIZE), mask)
    return encode_jpeg_url(overlay, MAX_THUMBNAIL_BYTES)
