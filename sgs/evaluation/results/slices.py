"""Metrics and paired comparisons on slices: the rows that share a value in one column."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from sgs.data.groups import assign_record_groups
from sgs.data.record import Record
from sgs.data.slices import list_slice_values
from sgs.evaluation.metrics.paired import Comparison, compare_systems
from sgs.evaluation.metrics.row_metrics import RowMetrics
from sgs.evaluation.metrics.specs import HEADINGS, METRIC_SPECS, RUN_METRICS
from sgs.evaluation.metrics.values import Metrics, compute_metrics
from sgs.fusion.outputs import BoolArray

# These need both classes, so a slice with no pristine row is ranked against all the pristine rows.
RANKING_METRICS = ("AUC_cls", "EER_cls")


class SliceComparison(NamedTuple):
    row_count: int
    results: Sequence[Comparison]


@dataclass(frozen=True)
class PairedRows:
    """Several systems' results on the same `records`. The first system is the baseline."""

    systems: Mapping[str, RowMetrics]
    records: Sequence[Record]
    image_hashes: Sequence[str | None]
    resamples: int = 1000
    seed: int = 0

    def compare_rows(self, rows: BoolArray) -> list[Comparison]:
        """Compare the systems on `rows`, exactly as a run on only those rows does."""
        records, hashes = compress(self.records, rows), compress(self.image_hashes, rows)
        groups = assign_record_groups(list(records), list(hashes))
        systems = {name: row_metrics.select(rows) for name, row_metrics in self.systems.items()}
        return compare_systems(systems, groups, self.resamples, self.seed)

    def compare_slices(
        self, columns: Sequence[str], is_included: BoolArray
    ) -> dict[str, dict[str, SliceComparison]]:
        """Compare the systems on the included rows of each value of each of `columns`."""
        overall = self.compare_rows(is_included) if columns else []
        return {
            column: {
                value: self._compare_slice(rows, is_included, overall)
                for value, rows in find_slice_rows(self.records, column, is_included).items()
            }
            for column in columns
        }

    def _compare_slice(
        self, rows: BoolArray, is_included: BoolArray, overall: Sequence[Comparison]
    ) -> SliceComparison:
        """Compare the systems on `rows`. `overall` is their comparison on `is_included`.

        A metric whose rows are all in the slice, such as the false-alarm rate in the slice of
        pristine rows, is copied from `overall`, so that one difference never has two p-values.
        """
        results = self.compare_rows(rows)
        metric_rows = {
            name: is_included
            & np.any([METRIC_SPECS[name].rows(s) for s in self.systems.values()], axis=0)
            for name in HEADINGS
        }
        is_pristine = metric_rows["false_alarm_rate"]
        if is_pristine.any() and not is_pristine[rows].any():
            results = _copy_metrics(results, self.compare_rows(rows | is_pristine), RANKING_METRICS)
        contained = [name for name in HEADINGS if rows[metric_rows[name]].all()]
        results = _copy_metrics(results, overall, contained)
        for name in ("scene_recall", "false_alarm_rate"):
            if np.array_equal(rows, metric_rows[name]):
                results = [_copy_test_to_accuracy(result, name) for result in results]
        return SliceComparison(int(rows.sum()), results)


def find_slice_rows(
    records: Sequence[Record], column: str, is_included: BoolArray
) -> dict[str, BoolArray]:
    """Return the included rows of each non-empty value of `column`, sorted by value."""
    values = list_slice_values(records, column)
    indices = {value: index for index, value in enumerate(sorted(set(values)))}
    codes = np.array([indices[value] for value in values])
    slices = {value: is_included & (codes == index) for value, index in indices.items() if value}
    return {value: rows for value, rows in slices.items() if rows.any()}


def compute_slice_metrics(
    row_metrics: RowMetrics,
    rows: BoolArray,
    is_pristine: BoolArray,
    names: Iterable[str] = RUN_METRICS,
) -> Metrics:
    """Return the metrics of `rows`. Without a pristine row, RANKING_METRICS add `is_pristine`."""
    metrics = compute_metrics(row_metrics.select(rows), names)
    ranking_names = [name for name in RANKING_METRICS if name in metrics]
    if ranking_names and not is_pristine[rows].any():
        metrics |= compute_metrics(row_metrics.select(rows | is_pristine), ranking_names)
    return metrics


def _copy_metrics(
    results: Sequence[Comparison], sources: Sequence[Comparison], names: Sequence[str]
) -> list[Comparison]:
    """Return `results` with the values, intervals and p-values of `sources` for `names`."""

    def merge_fields(result: Comparison, source: Comparison) -> dict[str, Any]:
        return {
            field: {**getattr(result, field), **{n: getattr(source, field)[n] for n in names}}
            for field in ("metrics", "differences", "intervals", "raw_p_values", "p_values")
        }

    return [replace(r, **merge_fields(r, s)) for r, s in zip(results, sources, strict=True)]


def _copy_test_to_accuracy(result: Comparison, name: str) -> Comparison:
    """Give accuracy the interval and p-values of `name`, which determines it on these rows."""
    interval = result.intervals[name]
    if interval and not METRIC_SPECS[name].higher_is_better:
        interval = -interval[1], -interval[0]
    return replace(
        result,
        intervals={**result.intervals, "ACC_cls": interval},
        raw_p_values=result.raw_p_values | {"ACC_cls": result.raw_p_values[name]},
        p_values=result.p_values | {"ACC_cls": result.p_values[name]},
    )
