"""The two kinds of statistic behind the metrics: functions of sums, and functions of ranks.

Each gives a value under any weights of the rows, and each news item's share of the difference
between two systems, which the permutation test uses.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgs.evaluation.metrics.curves import (
    PrecisionRanking,
    RocCurves,
    RocRanking,
    ScoreArray,
    align_scores,
    compute_auc_influence,
    compute_precision_influence,
    compute_recall_influence,
)
from sgs.evaluation.metrics.row_metrics import RowMetrics
from sgs.fusion.outputs import BoolArray, Float32Array, Float64Array, IndexArray


@dataclass(frozen=True)
class SumStatistic:
    """A `formula` of the sums over rows of some `terms`, such as a ratio of two counts."""

    terms: Callable[[RowMetrics], Sequence[NDArray[Any]]]
    formula: Callable[..., Float64Array] = np.divide

    def compute_sums(self, row_metrics: RowMetrics, groups: IndexArray | None) -> Float64Array:
        """Return each term's sum (K, G) in each group. Without `groups`, all rows are one group."""
        terms = self.terms(row_metrics)
        if groups is not None:
            return np.stack([np.bincount(groups, term.astype(np.float64)) for term in terms])
        # Counting is many times faster than summing, and a sweep does it for every setting.
        sums = [np.count_nonzero(t) if t.dtype == bool else t.sum(dtype=np.float64) for t in terms]
        return np.array(sums, dtype=np.float64)[:, None]

    def compute_changes(
        self, first: RowMetrics, second: RowMetrics, groups: IndexArray
    ) -> Float64Array:
        """Return the change (G,) from replacing one group's rows of `first` by those of `second`.

        The other groups stay at the mean of both systems, so swapping any of them has no effect.
        """
        before, after = self.compute_sums(first, groups), self.compute_sums(second, groups)
        mean, step = (before + after).sum(axis=1, keepdims=True) / 2, (after - before) / 2
        return np.nan_to_num(self.formula(*mean + step) - self.formula(*mean - step))


class RankedRows:
    """One system's rows, sorted on first use. `baseline` is the system that it is compared with."""

    def __init__(
        self, row_metrics: RowMetrics, groups: IndexArray | None, baseline: RowMetrics
    ) -> None:
        self.row_metrics, self.groups, self.baseline = row_metrics, groups, baseline

    @cached_property
    def roc(self) -> RocRanking:
        return RocRanking(self.row_metrics.scores, self.row_metrics.fake, self.groups)

    @cached_property
    def types(self) -> list[PrecisionRanking]:
        rows = self.row_metrics.is_typed
        groups = None if self.groups is None else self.groups[rows]
        columns = zip(
            self.row_metrics.type_logits[rows].T, self.row_metrics.types[rows].T, strict=True
        )
        return [PrecisionRanking(logits, positive, groups) for logits, positive in columns]

    @cached_property
    def baseline_false_alarms(self) -> Float64Array:
        """The number (1, G) of the baseline's false alarms in each group."""
        return SumStatistic(lambda r: [r.flags & ~r.fake]).compute_sums(self.baseline, self.groups)


@dataclass(frozen=True)
class WeightedRows:
    """`rows` under B `weights` (G, B). The metrics of the ROC curve share `curves`."""

    rows: RankedRows
    weights: Float32Array

    @cached_property
    def curves(self) -> RocCurves:
        return self.rows.roc.compute_curves(self.weights)


@dataclass(frozen=True)
class RankStatistic:
    """A statistic of the rows' order.

    `influence` takes two systems, and returns the effect (2N,) on the statistic of each row of
    both systems pooled, up to a factor.
    """

    formula: Callable[[WeightedRows], Float64Array]
    influence: Callable[[RowMetrics, RowMetrics], Float64Array]

    def compute_changes(
        self, first: RowMetrics, second: RowMetrics, groups: IndexArray
    ) -> Float64Array:
        """Return each group's share (G,) of the difference, up to a factor."""
        before, after = np.split(self.influence(first, second), 2)
        return np.bincount(groups, after - before).astype(np.float64)


def _pool_scores(first: RowMetrics, second: RowMetrics) -> tuple[ScoreArray, BoolArray]:
    return align_scores(first.scores, second.scores), np.tile(first.fake, 2)


def _compute_equal_error_influence(first: RowMetrics, second: RowMetrics) -> Float64Array:
    scores, fake = _pool_scores(first, second)
    rate = RocRanking(scores, fake).compute_curves().compute_equal_error_rate()[0]
    rank = round(rate * (~fake).sum() + (1 - rate) * fake.sum())
    return -compute_recall_influence(scores, fake, rank)


def _compute_matched_recall(weighted: WeightedRows) -> Float64Array:
    false_alarms = weighted.rows.baseline_false_alarms @ weighted.weights
    return weighted.curves.compute_recall(false_alarms[0])


def _compute_matched_recall_influence(first: RowMetrics, second: RowMetrics) -> Float64Array:
    scores, fake = _pool_scores(first, second)
    false_alarms = 2.0 * np.count_nonzero(first.flags & ~first.fake)
    recall = RocRanking(scores, fake).compute_curves().compute_recall(np.array([false_alarms]))[0]
    return compute_recall_influence(scores, fake, round(false_alarms + recall * fake.sum()))


def _compute_mean_average_precision(weighted: WeightedRows) -> Float64Array:
    """Average over the types that occur. It is NaN if every row has all of those types."""
    rankings = weighted.rows.types
    precisions = np.array([r.compute_average_precision(weighted.weights) for r in rankings])
    row_count = np.count_nonzero(weighted.rows.row_metrics.is_typed)
    is_defined = any(0 < len(ranking.positive_indices) < row_count for ranking in rankings)
    means: Float64Array = np.nansum(precisions, axis=0) / np.isfinite(precisions).sum(axis=0)
    return means if is_defined else means * np.nan


def _compute_average_precision_influence(first: RowMetrics, second: RowMetrics) -> Float64Array:
    rows, influence = first.is_typed, np.zeros(2 * len(first.fake))
    for index, positive in enumerate(first.types[rows].T):
        logits = align_scores(first.type_logits[rows, index], second.type_logits[rows, index])
        influence[np.tile(rows, 2)] += compute_precision_influence(logits, np.tile(positive, 2))
    return influence


AREA_UNDER_CURVE = RankStatistic(
    lambda weighted: weighted.curves.compute_area(),
    lambda first, second: compute_auc_influence(*_pool_scores(first, second)),
)
EQUAL_ERROR_RATE = RankStatistic(
    lambda weighted: weighted.curves.compute_equal_error_rate(), _compute_equal_error_influence
)
MATCHED_RECALL = RankStatistic(_compute_matched_recall, _compute_matched_recall_influence)
MEAN_AVERAGE_PRECISION = RankStatistic(
    _compute_mean_average_precision, _compute_average_precision_influence
)
