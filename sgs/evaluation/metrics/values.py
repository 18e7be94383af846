"""Compute metrics in percent, on the rows as they are or under weights."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgs.evaluation.metrics.curves import RocRanking, ScoreArray
from sgs.evaluation.metrics.row_metrics import RowMetrics
from sgs.evaluation.metrics.specs import METRIC_SPECS, RUN_METRICS
from sgs.evaluation.metrics.statistics import RankedRows, SumStatistic, WeightedRows
from sgs.fusion.outputs import BoolArray, Float32Array, Float64Array, IndexArray

type Metrics = dict[str, float | None]
"""By metric, its value in percent; None where it is undefined."""


class WeightedMetrics:
    """Measures one system's rows under any weights of their `groups` (N,).

    Without `groups`, all rows are one group, whose weight must be 1.
    """

    def __init__(
        self,
        row_metrics: RowMetrics,
        names: Iterable[str],
        groups: IndexArray | None = None,
        baseline: RowMetrics | None = None,
    ) -> None:
        self.names, provided = list(names), {"binary", *row_metrics.provided}
        self.rows = RankedRows(row_metrics, groups, baseline or row_metrics)
        self.statistics = {
            name: METRIC_SPECS[name].statistic
            for name in self.names
            if METRIC_SPECS[name].output in provided
        }
        # Metrics with the same terms share their sums, and one matrix product weighs all of them.
        by_terms = {s.terms: s for s in self.statistics.values() if isinstance(s, SumStatistic)}
        sums = [statistic.compute_sums(row_metrics, groups) for statistic in by_terms.values()]
        ends = np.cumsum([0, *map(len, sums)]).tolist()
        self.slices = dict(zip(by_terms, map(slice, ends, ends[1:]), strict=True))
        self.sums = np.concatenate(sums) if sums else None

    def compute_values(self, weights: Float32Array) -> dict[str, Float64Array]:
        """Return each metric's value (B,) under `weights` (G, B); NaN where it is undefined."""
        values = {name: np.full(weights.shape[1], np.nan) for name in self.names}
        weighted = WeightedRows(self.rows, weights)
        sums = np.empty(0) if self.sums is None else self.sums @ weights
        with np.errstate(invalid="ignore", divide="ignore"):
            for name, statistic in self.statistics.items():
                if isinstance(statistic, SumStatistic):
                    values[name] = 100 * statistic.formula(*sums[self.slices[statistic.terms]])
                else:
                    values[name] = 100 * statistic.formula(weighted)
        return values


def compute_metrics(
    row_metrics: RowMetrics, names: Iterable[str] = RUN_METRICS, baseline: RowMetrics | None = None
) -> Metrics:
    measure = WeightedMetrics(row_metrics, names, baseline=baseline)
    values = measure.compute_values(np.ones((1, 1), dtype=np.float32))
    return {name: _convert_to_optional(value) for name, value in values.items()}


def count_metric_rows(row_metrics: RowMetrics) -> dict[str, int]:
    """Return the number of rows that each metric is computed from."""
    return {name: int(METRIC_SPECS[name].rows(row_metrics).sum()) for name in RUN_METRICS}


def compute_auc(scores: ScoreArray, fake: BoolArray) -> float | None:
    """Return the AUC in percent, or None for one class. A NaN score ranks lowest."""
    with np.errstate(invalid="ignore"):
        return _convert_to_optional(100 * RocRanking(scores, fake).compute_curves().compute_area())


def compute_mean_percent(values: NDArray[Any]) -> float | None:
    return 100 * float(values.mean(dtype=np.float64)) if len(values) else None


def _convert_to_optional(values: Float64Array) -> float | None:
    return None if np.isnan(values[0]) else float(values[0])
