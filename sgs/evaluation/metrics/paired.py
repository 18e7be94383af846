"""Differences from a baseline on the same rows, with bootstrap intervals and p-values."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import batched, chain

import numpy as np
from threadpoolctl import threadpool_limits

from sgs.evaluation.metrics.permutation import adjust_p_values, compute_sign_flip_p_value
from sgs.evaluation.metrics.row_metrics import RowMetrics
from sgs.evaluation.metrics.specs import HEADINGS, METRIC_SPECS, RUN_METRICS, Output
from sgs.evaluation.metrics.values import Metrics, WeightedMetrics, compute_metrics
from sgs.fusion.outputs import Float32Array, Float64Array, IndexArray

CONFIDENCE = 95
SIGNIFICANCE = (100 - CONFIDENCE) / 100
BLOCK_SIZE = 32  # Resamples at a time, so that the arrays stay in the processor's cache.
BLOCKS_IN_MEMORY = 4  # All the resamples of 500,000 rows would take 0.7 GB.

type Interval = tuple[float, float]


@dataclass(frozen=True)
class Comparison:
    """Metrics are in percent; differences are this system's minus the baseline's, in points.

    It depends only on the two systems, so every table shows the same p-values.
    """

    name: str
    metrics: Metrics
    differences: Metrics
    intervals: Mapping[str, Interval | None]  # Of the differences that are tested.
    fixed: int  # Verdicts that the baseline has wrong and this system right.
    broken: int
    news_items: int  # How many were resampled.
    raw_p_values: Metrics = field(default_factory=dict)
    p_values: Metrics = field(default_factory=dict)  # Holm-adjusted over this system's metrics.


def compare_systems(
    systems: Mapping[str, RowMetrics],
    groups: IndexArray,
    resamples: int = 1000,
    seed: int = 0,
    baselines: Mapping[str, str] | None = None,
) -> list[Comparison]:
    """Compare each system with the first. `groups` (N,) is from `assign_groups`.

    `baselines` names another baseline for some systems, so that several tables can share one
    bootstrap; such a baseline must map to itself. Those systems get no interval for a metric that
    `needs_baseline`.
    """
    group_count, indices = int(groups.max()) + 1, {name: i for i, name in enumerate(systems)}
    names = list(dict.fromkeys([*RUN_METRICS, *HEADINGS]))
    baseline_names = [(baselines or {}).get(name, next(iter(systems))) for name in systems]
    metrics = [
        compute_metrics(row_metrics, names, systems[baseline_name])
        for row_metrics, baseline_name in zip(systems.values(), baseline_names, strict=True)
    ]
    # A single news item resamples only to itself, which would look like certainty.
    is_tested = group_count > 1 and len(systems) > 1
    blocks = draw_resamples(group_count, resamples, seed)
    samples = resample_metrics(list(systems.values()), groups, blocks) if is_tested else []
    comparisons = []
    for index, (name, row_metrics) in enumerate(systems.items()):
        baseline, base = systems[baseline_names[index]], indices[baseline_names[index]]
        differences = {
            key: None if value is None or (other := metrics[base][key]) is None else value - other
            for key, value in metrics[index].items()
        }
        tested = [key for key in HEADINGS if is_tested and differences[key] is not None]
        raw = _compute_p_values(baseline, row_metrics, groups, tested)
        unchanged = dict.fromkeys(HEADINGS) | dict.fromkeys(tested, 1.0)
        intervals = dict.fromkeys(HEADINGS) | {
            key: _compute_interval(samples[index][key] - samples[base][key], raw.get(key, 1))
            for key in tested
            if base == 0 or not METRIC_SPECS[key].needs_baseline
        }
        is_right, was_right = row_metrics.flags == row_metrics.fake, baseline.flags == baseline.fake
        counts = int((is_right & ~was_right).sum()), int((was_right & ~is_right).sum()), group_count
        p_values = unchanged | raw, unchanged | adjust_p_values(raw)
        comparisons.append(
            Comparison(name, metrics[index], differences, intervals, *counts, *p_values)
        )
    return comparisons


def draw_resamples(group_count: int, resamples: int, seed: int) -> Iterator[Float32Array]:
    """Yield blocks (G, B) of bootstrap weights: how often each resample draws each group."""
    random = np.random.default_rng(seed)
    for start in range(0, resamples, BLOCK_SIZE):
        draws = random.integers(group_count, size=(min(BLOCK_SIZE, resamples - start), group_count))
        counts = [np.bincount(drawn, minlength=group_count) for drawn in draws]
        yield np.stack(counts, axis=1, dtype=np.float32)


def resample_metrics(
    systems: Sequence[RowMetrics], groups: IndexArray, blocks: Iterable[Float32Array]
) -> list[dict[str, Float64Array]]:
    """Return each system's tested metrics under every weighting. Equal outputs share the work."""
    digests = list(map(_hash_outputs, systems))
    columns = {key: [d[METRIC_SPECS[key].output] for d in digests] for key in HEADINGS}
    # For each system and metric, the index of the first system with the same output.
    owners = [{key: c.index(c[i]) for key, c in columns.items()} for i in range(len(systems))]
    measures = [
        WeightedMetrics(row_metrics, [k for k in HEADINGS if owners[i][k] == i], groups, systems[0])
        for i, row_metrics in enumerate(systems)
    ]

    def measure_block(weights: Float32Array) -> list[dict[str, Float64Array]]:
        return [measure.compute_values(weights) for measure in measures]

    # The products are too small for BLAS's threads; NumPy releases the GIL for ours.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(2) as pool:
        parts = (pool.map(measure_block, part) for part in batched(blocks, BLOCKS_IN_MEMORY))
        measured = list(chain.from_iterable(parts))
    return [
        {key: np.concatenate([block[owner[key]][key] for block in measured]) for key in HEADINGS}
        for owner in owners
    ]


def _hash_outputs(row_metrics: RowMetrics) -> dict[Output, bytes | None]:
    arrays = {
        "binary": (row_metrics.scores, row_metrics.flags),
        "types": (row_metrics.type_logits,),
        "box": (row_metrics.iou, row_metrics.box_given),
        "tokens": (row_metrics.pieces,),
    }
    return {
        output: hashlib.sha256(b"".join(array.tobytes() for array in arrays[output])).digest()
        if output == "binary" or output in row_metrics.provided
        else None
        for output in {spec.output for spec in METRIC_SPECS.values()}
    }


def _compute_p_values(
    baseline: RowMetrics, row_metrics: RowMetrics, groups: IndexArray, names: Iterable[str]
) -> dict[str, float]:
    """Return the p-values of the metrics among `names` in which some news item differs."""
    before, after, p_values = _hash_outputs(baseline), _hash_outputs(row_metrics), {}
    for name in names:
        spec = METRIC_SPECS[name]
        if before[spec.output] != after[spec.output]:
            with np.errstate(invalid="ignore", divide="ignore"):
                changes = spec.statistic.compute_changes(baseline, row_metrics, groups)
            if changes.any():
                p_values[name] = compute_sign_flip_p_value(changes)
    return p_values


def _compute_interval(differences: Float64Array, p_value: float) -> Interval | None:
    """Return the percentile interval of the resampled `differences`, without their NaNs.

    The bootstrap is overconfident when few news items change, so the interval is extended to 0
    wherever the permutation test does not reject 0.
    """
    if len(differences := differences[~np.isnan(differences)]) < 2:
        return None
    low, high = np.percentile(differences, [50 - CONFIDENCE / 2, 50 + CONFIDENCE / 2]).tolist()
    return (low, high) if p_value < SIGNIFICANCE else (min(low, 0.0), max(high, 0.0))
