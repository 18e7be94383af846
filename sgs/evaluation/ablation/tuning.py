"""Fit and choose settings on tuning rows, and evaluate them on rows that neither step used."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sgs.base.files import hash_file
from sgs.base.progress import show_progress_bar
from sgs.config.fusion import TARGETS
from sgs.detectors.factory import build_detector
from sgs.evaluation.ablation.choice import Ranking, assign_folds
from sgs.evaluation.ablation.config import AblationConfig
from sgs.evaluation.ablation.sweep import Sweep
from sgs.evaluation.metrics.row_metrics import RowMetrics
from sgs.evaluation.metrics.specs import METRIC_SPECS, RUN_METRICS
from sgs.evaluation.metrics.values import Metrics, compute_metrics
from sgs.evaluation.results.slices import compute_slice_metrics
from sgs.fusion.logistic import LogisticModel, fit_logistic_model
from sgs.fusion.outputs import IndexArray
from sgs.fusion.setting import FusionSetting, get_calibration_file

THREADED_ROWS = 10_000
# The type metrics are omitted: they are the slowest, and fusion does not change them.
SWEPT_METRICS = [n for t in TARGETS for n in RUN_METRICS if METRIC_SPECS[n].output == t]


@dataclass(frozen=True)
class Trial:
    """A setting's metrics. Under cross-validation, the tuning rows are the reported ones."""

    setting: FusionSetting
    tested: Metrics  # On the reported rows, out of sample.
    tuned: Metrics  # On all the tuning rows.
    by_fold: Sequence[Metrics]  # For each fold, on the other folds' rows.


@dataclass(frozen=True)
class Choice:
    setting: FusionSetting  # Chosen and fitted on all the tuning rows.
    by_fold: Sequence[FusionSetting]
    row_metrics: RowMetrics  # On the reported rows, out of sample.


class Tuner:
    """Tunes on `tune` or, without it, cross-validates on `test` by its `groups`."""

    def __init__(
        self,
        config: AblationConfig,
        detector_name: str | None,
        test: Sweep,
        groups: IndexArray,
        tune: Sweep | None,
    ) -> None:
        self.config, self.detector_name = config, detector_name
        self.test, self.tune, self.groups = test, tune or test, groups
        folds = np.zeros(0, dtype=np.intp) if tune else assign_folds(groups, config.ablation)
        self.fold_rows = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
        self.other_rows = [np.flatnonzero(folds != fold) for fold in np.unique(folds)]
        self._models: dict[Any, LogisticModel] = {}

    def measure_settings(self, settings: Sequence[FusionSetting], title: str) -> list[Trial]:
        trials = []
        # NumPy releases the GIL on large arrays.
        threads = 2 if len(self.groups) > THREADED_ROWS else 1
        progress = show_progress_bar(title, len(settings), unit="settings")
        with progress as advance_progress, ThreadPoolExecutor(threads) as pool:
            for trial in pool.map(self._measure_setting, settings):
                trials.append(trial)
                advance_progress(1)
        return trials

    def choose_trial(self, baseline: Trial, trials: Sequence[Trial]) -> Choice:
        """Choose among `trials`, under the false-alarm cap that `baseline` sets."""

        def find_best(metrics: Sequence[Metrics]) -> FusionSetting:
            return trials[Ranking.build(metrics, self.config.ablation).find_best(1) - 1].setting

        setting = find_best([trial.tuned for trial in (baseline, *trials)])
        folds = zip(*(trial.by_fold for trial in (baseline, *trials)), strict=True)
        by_fold = list(map(find_best, folds))
        row_metrics = self._pool_folds(by_fold) if by_fold else self.evaluate_setting(setting)
        return Choice(self.fit_setting(setting), by_fold, row_metrics)

    def evaluate_setting(self, setting: FusionSetting) -> RowMetrics:
        """Evaluate `setting` on the reported rows. A `logistic` rule is fitted on other rows."""
        if self.fold_rows and self._needs_fitting(setting):
            return self._pool_folds([setting] * len(self.fold_rows))
        return self.test.evaluate_setting(self.fit_setting(setting))

    def fit_setting(self, setting: FusionSetting, fold: int | None = None) -> FusionSetting:
        """Fit the rule of `setting` on all the tuning rows, or on the rows outside `fold`."""
        if not self._needs_fitting(setting):
            return setting
        names = list(setting.get_weights())
        if (key := (setting.calibration, fold, *names)) not in self._models:
            path = get_calibration_file(self.config.model_copy(update={"fusion": setting.config}))
            rows = slice(None) if fold is None else self.other_rows[fold]
            self._models[key] = fit_logistic_model(
                names,
                *self.tune.get_fit_inputs(setting, rows),
                detector=str(self.detector_name),
                calibration=hash_file(path) if path else None,
                detector_identities=self._detector_identities,
            )
        return replace(setting, model=self._models[key])

    @cached_property
    def _detector_identities(self) -> list[str]:
        detector = build_detector(self.config)
        return [detector.compute_identity()] if detector else []

    def _needs_fitting(self, setting: FusionSetting) -> bool:
        return setting.needs_fitting and self.test.has_detector

    def _measure_setting(self, setting: FusionSetting) -> Trial:
        row_metrics = self.tune.evaluate_setting(self.fit_setting(setting))
        tuned = self._compute_metrics(self.tune, row_metrics)
        if not self.fold_rows:
            tested = self._compute_metrics(self.test, self.evaluate_setting(setting))
            return Trial(setting, tested, tuned, [])
        pooled, by_fold = row_metrics, []
        for fold, rows in enumerate(self.fold_rows):
            if self._needs_fitting(setting):
                row_metrics = self.test.evaluate_setting(self.fit_setting(setting, fold))
                pooled = pooled.replace_rows(rows, row_metrics.select(rows))
            by_fold.append(self._compute_metrics(self.test, row_metrics, self.other_rows[fold]))
        tested = tuned if pooled is row_metrics else self._compute_metrics(self.test, pooled)
        return Trial(setting, tested, tuned, by_fold)

    def _compute_metrics(
        self, sweep: Sweep, row_metrics: RowMetrics, rows: IndexArray | None = None
    ) -> Metrics:
        """Return SWEPT_METRICS and the objective's typed terms, on `rows` of `sweep` or on all."""
        row_metrics = row_metrics if rows is None else row_metrics.select(rows)
        metrics = compute_metrics(row_metrics, SWEPT_METRICS)
        for term, (name, fake_cls) in self.config.ablation.typed_terms.items():
            metrics[term] = None
            if (is_type := sweep.class_rows.get(fake_cls)) is not None:
                selection = is_type if rows is None else is_type[rows], ~row_metrics.fake
                metrics[term] = compute_slice_metrics(row_metrics, *selection, [name])[name]
        return metrics

    def _pool_folds(self, settings: Sequence[FusionSetting]) -> RowMetrics:
        """Evaluate each fold's rows with that fold's entry in `settings`."""
        pooled = self.test.baseline
        for fold, (setting, rows) in enumerate(zip(settings, self.fold_rows, strict=True)):
            row_metrics = self.test.evaluate_setting(self.fit_setting(setting, fold))
            pooled = pooled.replace_rows(rows, row_metrics.select(rows))
        return pooled
