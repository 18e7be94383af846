"""The metrics that rank rows by score: points of the ROC curve, and average precision.

Each class sorts the rows once, and then measures them under any weights. `weights` (G, B) has B
weightings of the G groups that `groups` (N,) assigns. Without `groups`, every row counts once.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgs.fusion.outputs import BoolArray, Float32Array, Float64Array, IndexArray

SEGMENT_LENGTH = 16

type ScoreArray = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class RocCurves:
    """B curves with V vertices each, as the weight of the rows at or above each threshold."""

    false_positives: ScoreArray  # (V, B)
    true_positives: ScoreArray  # (V, B)

    def compute_area(self) -> Float64Array:
        """Return the AUC, from 0 to 1. It is NaN where one class has no weight."""
        x, y = self.false_positives, self.true_positives
        doubled = (np.diff(x, axis=0) * (y[1:] + y[:-1])).sum(axis=0, dtype=np.float64)
        area: Float64Array = doubled / 2 / x[-1] / y[-1]
        return area

    def compute_equal_error_rate(self) -> Float64Array:
        """Return the false-positive rate at the point where it equals the miss rate."""
        x, y = self.false_positives, self.true_positives
        rate: Float64Array = _interpolate_columns(x[-1], x + y * (x[-1] / y[-1]), x) / x[-1]
        return np.where(y[-1] > 0, rate, np.nan)

    def compute_recall(self, false_positive_weight: Float64Array) -> Float64Array:
        """Return the highest recall at which the false positives have the given weight (B,)."""
        x, y = self.false_positives, self.true_positives
        recall: Float64Array = _interpolate_columns(false_positive_weight, x, y) / y[-1]
        return np.where(x[-1] > 0, recall, np.nan)


class RocRanking:
    """Rows in descending order of score. A NaN score ranks lowest."""

    def __init__(self, scores: ScoreArray, fake: BoolArray, groups: IndexArray | None = None):
        order = np.argsort(keys := _get_sort_keys(scores))
        keys, fake = keys.take(order), fake.take(order)
        row_counts = np.flatnonzero(np.append(keys[1:] != keys[:-1], len(keys) > 0)) + 1
        true_positives = np.append(0, np.cumsum(fake).take(row_counts - 1))
        vertices = np.stack([np.append(0, row_counts) - true_positives, true_positives])
        # A vertex inside a horizontal or a vertical segment adds nothing under any weights.
        is_corner = np.ones(len(true_positives), dtype=bool)
        is_corner[1:-1] = np.logical_and(*(vertices[:, 2:] != vertices[:, :-2]))
        self.vertices = vertices.compress(is_corner, axis=1)
        self.groups = None if groups is None else (groups[order[~fake]], groups[order[fake]])

    def compute_curves(self, weights: Float32Array | None = None) -> RocCurves:
        if self.groups is None or weights is None:
            return RocCurves(*self.vertices[:, :, None].astype(np.float64))
        return RocCurves(
            *(
                _accumulate_rows(weights.take(groups, axis=0)).take(vertices, axis=0)
                for groups, vertices in zip(self.groups, self.vertices, strict=True)
            )
        )


class PrecisionRanking:
    """Rows in descending order of one type's logit."""

    def __init__(self, logits: ScoreArray, positive: BoolArray, groups: IndexArray | None = None):
        # Ties rank negatives first, so that the order of the records cannot matter.
        order = np.lexsort((positive, -logits))
        self.positive_indices = np.flatnonzero(positive[order])
        self.groups = None if groups is None else groups[order]

    def compute_average_precision(self, weights: Float32Array | None = None) -> Float64Array:
        """Return the average precision, from 0 to 1. It is NaN where no positive has weight."""
        ranks: NDArray[Any] = self.positive_indices[:, None] + 1.0
        positives = np.ones_like(ranks)
        if self.groups is not None and weights is not None:
            ranked = weights.take(self.groups, axis=0)
            ranks = _accumulate_rows(ranked).take(self.positive_indices + 1, axis=0)
            positives = ranked.take(self.positive_indices, axis=0)
        # The copies of a row are tied, and all get the precision of the last copy.
        hits = _accumulate_rows(positives)
        precisions = hits[1:] / np.maximum(ranks, 1)
        mean: Float64Array = (precisions * positives).sum(axis=0, dtype=np.float64) / hits[-1]
        return mean


def compute_auc_influence(scores: ScoreArray, fake: BoolArray) -> Float64Array:
    """Return, for each row, how many rows of the other class it is ranked correctly against."""
    return np.where(fake, _count_lower(scores, ~fake), fake.sum() - _count_lower(scores, fake))


def compute_recall_influence(scores: ScoreArray, fake: BoolArray, rank: int) -> Float64Array:
    """Return how much each row raises the ROC curve at the threshold that flags `rank` rows.

    A flagged fake raises the curve and a flagged pristine row lowers it. Their weights have the
    ratio of the curve's slope, which the rows near the threshold estimate.
    """
    keys = _get_sort_keys(scores)
    ranked, radius = np.sort(keys), round(len(keys) ** 0.5)
    low, threshold, high = ranked.take([rank - 1 - radius, rank - 1, rank + radius], mode="clip")
    is_near = (low <= keys) & (keys <= high)
    weights = np.where(fake, (is_near & ~fake).sum() + 0.5, -(is_near & fake).sum() - 0.5)
    influence: Float64Array = weights * (keys <= threshold)
    return influence


def compute_precision_influence(logits: ScoreArray, positive: BoolArray) -> Float64Array:
    """Return the derivative of the average precision by each row's weight, up to a constant."""
    keys = _get_sort_keys(logits)
    positive_keys = np.sort(keys[positive])
    ranks = np.searchsorted(np.sort(keys), keys, side="right")
    precisions = np.searchsorted(positive_keys, keys, side="right") / ranks
    order = np.flatnonzero(positive)[np.argsort(keys[positive])]
    # A row also changes the precision of every positive row that it outranks or ties with.
    terms = np.stack([1 / ranks[order], precisions[order] / ranks[order]])
    suffix_sums = np.pad(np.cumsum(terms[:, ::-1], axis=1), [(0, 0), (1, 0)])[:, ::-1]
    gain, loss = suffix_sums[:, np.searchsorted(positive_keys, keys)]
    influence: Float64Array = (positive * (precisions + gain) - loss) / max(len(order), 1)
    return influence


def align_scores(first: ScoreArray, second: ScoreArray) -> ScoreArray:
    """Concatenate two systems' scores (N,) on one scale, so that a row's two can be swapped.

    Systems that agree on most rows share a scale already. Otherwise, ranks replace the scores.
    """
    if 2 * np.count_nonzero(_get_sort_keys(first) == _get_sort_keys(second)) < len(first):
        every_row = np.ones(len(first), dtype=bool)
        first, second = _count_lower(first, every_row), _count_lower(second, every_row)
    return np.concatenate([first, second])


def _get_sort_keys(scores: ScoreArray) -> ScoreArray:
    return np.where(np.isnan(scores), np.inf, -scores)


def _count_lower(scores: ScoreArray, among: BoolArray) -> Float64Array:
    """Return, for each row, how many rows of `among` have a lower score. A tie counts half."""
    _, levels = np.unique(-_get_sort_keys(scores), return_inverse=True)
    counts = np.bincount(levels, among)
    return (np.cumsum(counts) - counts / 2)[levels]


def _interpolate_columns(points: ScoreArray, x: ScoreArray, y: ScoreArray) -> Float64Array:
    """Apply `np.interp` to each column of `x` and `y` (V, B), at that column's point (B,)."""
    start = (np.count_nonzero(x <= points.astype(x.dtype), axis=0) - 1).clip(0)
    rows, columns = np.stack([start, (start + 1).clip(max=len(x) - 1)]), np.arange(x.shape[1])
    (x0, x1), (y0, y1) = x[rows, columns].astype(np.float64), y[rows, columns]
    values: Float64Array = y0 + np.where(x1 > x0, (points - x0) / (x1 - x0), 0) * (y1 - y0)
    return values


def _accumulate_rows(weights: ScoreArray) -> ScoreArray:
    """Return the cumulative sums (N + 1, B), from 0. They are integers, and exact in float32."""
    length, width = len(weights) + 1, weights.shape[1]
    padded = np.zeros((-(-length // SEGMENT_LENGTH) * SEGMENT_LENGTH, width), weights.dtype)
    padded[1:length] = weights
    # `np.cumsum` is not vectorized across columns; a triangular product within segments is.
    triangle = np.tri(SEGMENT_LENGTH, dtype=weights.dtype)
    sums: ScoreArray = triangle @ padded.reshape(-1, SEGMENT_LENGTH, width)
    sums[1:] += np.cumsum(sums[:-1, -1], axis=0)[:, None]
    return sums.reshape(-1, width)[:length]
