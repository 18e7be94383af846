"""The geometry of the report's charts. Templates draw it as SVG, in a square of side 100."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgs.evaluation.metrics.curves import RocRanking
from sgs.evaluation.metrics.grades import Grades
from sgs.evaluation.metrics.values import compute_auc, compute_mean_percent
from sgs.fusion.arrays import BoolArray, Float64Array

BINS = 40
RESOLUTION = 5  # A curve's coordinates are rounded to 1 / RESOLUTION.
MAX_MAGNITUDE = 1e300  # An axis's length and its ticks must not overflow.


@dataclass(frozen=True)
class Curve:
    system: str
    points: str
    area: float | None
    operating_point: tuple[
        float | None, float | None
    ]  # Its false-alarm and detection rates, in percent.


@dataclass(frozen=True)
class Histogram:
    outlines: Mapping[str, str]  # By class.
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    threshold: float | None


def build_roc_curves(systems: Mapping[str, Grades]) -> list[Curve]:
    """Omit a system whose rows are all of one class."""
    curves = []
    for system, grades in systems.items():
        if grades.fake.all() or not grades.fake.any():
            continue
        vertices = RocRanking(grades.scores, grades.fake).vertices.T
        points = (vertices / vertices[-1] * 100 * RESOLUTION).round() / RESOLUTION
        is_distinct = np.append(True, np.diff(points, axis=0).any(axis=1))
        operating_point = (
            compute_mean_percent(grades.flags[~grades.fake]),
            compute_mean_percent(grades.flags[grades.fake]),
        )
        area = compute_auc(grades.scores, grades.fake)
        curves.append(Curve(system, _format_points(*points[is_distinct].T), area, operating_point))
    return curves


def build_histogram(
    scores: NDArray[np.floating[Any]],
    classes: Mapping[str, BoolArray],
    threshold: float,
    span: tuple[float, float] | None = None,
) -> Histogram | None:
    """Bin each class's share of its own rows; None if no row has a score.

    Without a `span`, the top and bottom 0.5% of the scores go into the outermost bins.
    """
    scored = np.isfinite(scores)
    if not scored.any():
        return None
    values = scores.astype(np.float64).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    line = min(max(threshold, -MAX_MAGNITUDE), MAX_MAGNITUDE) if math.isfinite(threshold) else None
    if span is None:
        extremes = np.quantile(values[scored], [0.005, 0.995]).tolist()
        extremes += [] if line is None else [line]
        span = min(extremes), max(extremes)
    x_ticks = _compute_ticks(*span)
    low, high = x_ticks[0], x_ticks[-1]
    shares = {
        name: np.histogram(values[rows & scored].clip(low, high), BINS, (low, high))[0] / rows.sum()
        for name, rows in classes.items()
        if rows.any()
    }
    y_ticks = _compute_ticks(0, 100 * max(share.max() for share in shares.values()))
    x = np.linspace(0, 100, BINS + 1).repeat(2)
    return Histogram(
        {
            name: _format_points(x, np.pad(share.repeat(2), 1) * 100 * 100 / y_ticks[-1])
            for name, share in shares.items()
        },
        [(100 * (tick - low) / (high - low), f"{tick:g}") for tick in x_ticks],
        [(100 * tick / y_ticks[-1], f"{tick:g}") for tick in y_ticks],
        None if line is None else 100 * (line - low) / (high - low),
    )


def _compute_ticks(low: float, high: float) -> list[float]:
    """Return a few evenly spaced round numbers that enclose `low` to `high`."""
    if math.isclose(
        low, high, rel_tol=1e-6, abs_tol=1 / MAX_MAGNITUDE
    ):  # Too close to bin or to label.
        high = low + max(1, abs(low))
    min_step = (high - low) / 5
    power = 10.0 ** math.floor(math.log10(min_step))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= min_step)
    return [step * count for count in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _format_points(x: Float64Array, y: Float64Array) -> str:
    return " ".join(f"{a:.4g},{b:.4g}" for a, b in zip(x.tolist(), y.tolist(), strict=True))
