"""Evaluate records under a grid of perturbations, and compare each result with the unperturbed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sgs.config import DataConfig, parse_config
from sgs.config.perturbation import PERTURBATION_SPECS, Perturbation
from sgs.evaluation.metrics.paired import Comparison, compare_systems
from sgs.evaluation.metrics.row_metrics import RowMetrics
from sgs.evaluation.results.evaluation import Evaluation

BASELINE_NAME = "Unperturbed"
DEFAULT_GRID = (
    "jpeg:90,70,50,30",
    "resize:0.75,0.5,0.25",
    "blur:0.5,1,2,4",
    "noise:5,10,20",
    "crop:0.9,0.7,0.5",
)


def parse_grid(series: Sequence[str]) -> list[Perturbation]:
    """Parse values such as `jpeg:90,30` into distinct perturbations, by kind and weakest first."""
    perturbations = set()
    for text in series:
        kind, _, strengths = text.partition(":")
        for strength in strengths.split(","):
            config = parse_config(DataConfig, {"perturb": f"{kind}:{strength}"}, origin="--perturb")
            perturbations.add(config.perturb)
    return sorted(filter(None, perturbations), key=_get_sort_key)


def _get_sort_key(perturbation: Perturbation) -> tuple[int, float]:
    sign = -1 if PERTURBATION_SPECS[perturbation.kind].is_decreasing else 1
    return list(PERTURBATION_SPECS).index(perturbation.kind), sign * perturbation.strength


@dataclass(frozen=True)
class RobustnessStudy:
    """For each system, `results` has the unperturbed run and then one entry a perturbation."""

    perturbations: Sequence[Perturbation]
    results: Mapping[str, Sequence[Comparison]]
    titles: Mapping[str, str]  # By system.
    row_count: int
    notes: Sequence[str]

    @classmethod
    def build(
        cls, baseline: Evaluation, perturbed: Mapping[Perturbation, Mapping[str, RowMetrics]]
    ) -> Self:
        """`perturbed` has the `Evaluation.row_metrics` of each perturbation."""
        rows, notes = baseline.is_in_metrics, list(baseline.provenance.notes)
        runs = {BASELINE_NAME: baseline.row_metrics} | {str(p): r for p, r in perturbed.items()}
        # The cascade leaves the detector without metrics in any run where it skips a row.
        systems = [s for s in baseline.row_metrics if all(s in run for run in runs.values())]
        results, groups, excluded_count = {}, baseline.assign_groups(rows), 0
        for system in systems:
            selected = {name: run[system].select(rows) for name, run in runs.items()}
            # Paired box metrics need the same annotated rows in every run.
            has_no_iou = np.isnan(np.stack([row_metrics.iou for row_metrics in selected.values()]))
            is_excluded = has_no_iou.any(axis=0)
            excluded_count = max(excluded_count, int((is_excluded & ~has_no_iou[0]).sum()))
            for row_metrics in selected.values():
                row_metrics.iou[is_excluded] = np.nan
                row_metrics.box_expected[is_excluded] = False
            results[system] = compare_systems(selected, groups)
        if excluded_count:
            notes.append(
                f"{excluded_count:,} rows are left out of the box metrics in every row of the "
                "table, because a crop removes more than half of their box."
            )
        name = baseline.provenance.detector
        titles = {"hammer": str(name), "scene": "Scene alone", "fused": f"{name} + SGS"}
        if method_name := baseline.provenance.config.get("method_name"):
            titles[baseline.final_system] = method_name
        return cls(list(perturbed), results, titles, int(rows.sum()), notes)
