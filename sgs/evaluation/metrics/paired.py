"""Differences from a baseline on the same rows, with bootstrap intervals and p-values."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import batched, chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from sgs.evaluation.metrics.grades import Grades
from sgs.evaluation.metrics.resampling import (
    RatioMetrics,
    RocMetrics,
    Samples,
    TypeMetrics,
    draw_counts,
)
from sgs.evaluation.metrics.values import STANDARD_METRICS, Metrics, compute_metrics
from sgs.fusion.arrays import Float32Array, Float64Array, IndexArray

COMPARED = (*STANDARD_METRICS, "scene_recall", "false_alarm_rate", "matched_recall")
"""`matched_recall` is the share of fakes caught at the baseline's false-alarm rate."""
SUMMARY_METRICS = ("AUC_cls", "ACC_cls", "scene_recall", "false_alarm_rate", "IOU_score", "F1_tok")
CONFIDENCE = 95
BLOCKS_IN_MEMORY = 4  # All the resamples of 500,000 rows would take 0.7 GB.

type Interval = tuple[float, float]


@dataclass(frozen=True)
class Comparison:
    """Metrics are in percent; differences are this system's minus the baseline's, in points."""

    name: str
    metrics: Metrics
    differences: Metrics
    intervals: Mapping[str, Interval | None]  # Of the differences in COMPARED.
    fixed: int  # Verdicts that the baseline has wrong and this system right.
    broken: int
    news_items: int  # How many were resampled.
    raw_p_values: Metrics = field(default_factory=dict)
    p_values: Metrics = field(default_factory=dict)  # Holm-adjusted, within one table.


def compare_systems(
    systems: Mapping[str, Grades], groups: IndexArray, resamples: int = 1000, seed: int = 0
) -> list[Comparison]:
    """Compare each system with the first. `groups` (N,) is from `assign_groups`."""
    baseline = next(iter(systems.values()))
    metrics = [compute_metrics(grades) for grades in systems.values()]
    group_count = int(groups.max()) + 1
    # The first block is the rows as they are, which gives `matched_recall` its estimate.
    blocks = chain(
        [np.ones((group_count, 1), np.float32)], draw_counts(group_count, resamples, seed)
    )
    samples = resample_metrics(list(systems.values()), groups, blocks)
    for values, sample in zip(metrics, samples, strict=True):
        recall = float(sample["matched_recall"][0])
        values["matched_recall"] = None if np.isnan(recall) else recall
    comparisons = []
    for (name, grades), values, sample in zip(systems.items(), metrics, samples, strict=True):
        differences = {key: _subtract_optional(values[key], metrics[0][key]) for key in values}
        intervals: dict[str, Interval | None] = dict.fromkeys(COMPARED)
        p_values: Metrics = dict.fromkeys(COMPARED)
        for key in COMPARED:
            # A single news item resamples only to itself, which would look like certainty.
            if (difference := differences[key]) is not None and group_count > 1:
                changes = (sample[key] - samples[0][key])[1:]
                if len(changes := changes[~np.isnan(changes)]) > 1:
                    intervals[key] = _compute_interval(changes)
                    p_values[key] = _compute_p_value(difference, changes, group_count)
        is_right, was_right = grades.flags == grades.fake, baseline.flags == baseline.fake
        counts = int((is_right & ~was_right).sum()), int((was_right & ~is_right).sum()), group_count
        comparisons.append(Comparison(name, values, differences, intervals, *counts, p_values))
    return adjust_p_values(comparisons, COMPARED)


def resample_metrics(
    systems: Sequence[Grades], groups: IndexArray, blocks: Iterable[Float32Array]
) -> list[Samples]:
    """Systems with equal scores, or equal type logits, share that part of the work."""
    first = systems[0]
    ratios = [RatioMetrics(grades, groups) for grades in systems]
    scores, score_indices = _deduplicate([grades.scores for grades in systems])
    rocs = [RocMetrics(values, first.fake, groups) for values in scores]
    typed = [index for index, grades in enumerate(systems) if "types" in grades.provided]
    logits, logit_indices = _deduplicate([systems[index].type_logits for index in typed])
    # A logit of -inf predicts no type and ranks last, so an untyped row counts in no type metric.
    is_typed = first.is_typed[:, None]
    types = [
        TypeMetrics(np.where(is_typed, values, -np.inf), first.types, groups) for values in logits
    ]

    def measure_block(counts: Float32Array) -> list[Samples]:
        with np.errstate(invalid="ignore", divide="ignore"):
            doubles = counts.astype(np.float64)
            samples = [ratio(doubles) for ratio in ratios]
            by_roc = [roc(counts, samples[0]["false_alarm_rate"]) for roc in rocs]
            by_type = [measure(counts) for measure in types]
        for index, logit_index in zip(typed, logit_indices, strict=True):
            samples[index] |= by_type[logit_index]
        return [own | by_roc[index] for own, index in zip(samples, score_indices, strict=True)]

    # The products are too small for BLAS's threads; NumPy releases the GIL for ours.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(2) as pool:
        measured = (pool.map(measure_block, part) for part in batched(blocks, BLOCKS_IN_MEMORY))
        by_system = zip(*chain.from_iterable(measured), strict=True)
    return [
        {key: np.concatenate([p[key] for p in parts]) for key in parts[0]} for parts in by_system
    ]


def adjust_p_values(comparisons: Sequence[Comparison], keys: Collection[str]) -> list[Comparison]:
    """Apply Holm's correction over one table: these rows and the columns `keys`.

    A cell whose output equals the baseline's in every resample is no test, and is not counted.
    """
    cells = sorted(
        (p_value, row, key)
        for row, comparison in enumerate(comparisons)
        for key, p_value in comparison.raw_p_values.items()
        if key in keys
        and p_value is not None
        and (p_value < 1 or comparison.intervals[key] != (0, 0))
    )
    adjusted = [{k: c.raw_p_values.get(k) for k in keys} for c in comparisons]
    largest = 0.0
    for rank, (p_value, row, key) in enumerate(cells):
        largest = adjusted[row][key] = min(max(largest, (len(cells) - rank) * p_value), 1)
    return [replace(c, p_values=p) for c, p in zip(comparisons, adjusted, strict=True)]


def _deduplicate(arrays: Sequence[NDArray[Any]]) -> tuple[list[NDArray[Any]], list[int]]:
    """Return the distinct arrays, and each array's index among them."""
    keys = [array.tobytes() for array in arrays]
    distinct = dict(zip(keys, arrays, strict=True))
    return list(distinct.values()), list(map(list(distinct).index, keys))


def _compute_interval(changes: Float64Array) -> Interval:
    low, high = np.percentile(changes, [50 - CONFIDENCE / 2, 50 + CONFIDENCE / 2])
    return float(low), float(high)


def _compute_p_value(difference: float, changes: Float64Array, group_count: int) -> float:
    """A two-sided t-test with the bootstrap's standard error.

    Counting resamples instead gives no p below 1 / resamples, too coarse for Holm's correction.
    """
    from scipy.special import stdtr

    error = float(changes.std(ddof=1)) * (group_count / (group_count - 1)) ** 0.5
    if error < 1e-9:  # Every news item changes alike, so this is a sign test.
        return 1.0 if abs(difference) < 1e-9 else 0.5 ** (group_count - 1)
    return float(2 * stdtr(group_count - 1, -abs(difference) / error))


def _subtract_optional(value: float | None, other: float | None) -> float | None:
    return None if value is None or other is None else value - other
