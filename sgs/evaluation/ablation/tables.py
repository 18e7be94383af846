"""The rows of the three ablation tables. Each row is the best setting under one constraint."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations

from sgs.base.errors import InputError
from sgs.config.fusion import TARGETS, Target
from sgs.evaluation.ablation.config import get_term_spec
from sgs.evaluation.ablation.tuning import Choice, Trial, Tuner
from sgs.evaluation.metrics.values import Metrics
from sgs.fusion.setting import FusionSetting
from sgs.plugins import FUSION_RULES

BINARY_WEIGHTS = (0.1, 0.25, 0.5, 1.0, 2.0)  # Evaluated for each rule, with its start's own.
ALL_CUES = "All cues, tuned"


def choose_table_rows(
    tuner: Tuner, baseline: Trial, trials: Sequence[Trial]
) -> dict[str, dict[str, Choice]]:
    """Return the rows of the tables `cues` and, with a detector, `targets` and `rules`."""
    active = [trial for trial in trials if trial.setting.get_weights()]
    tables = {"cues": dict(_constrain_cues(active))}
    if active and tuner.test.has_detector:
        tables["targets"] = dict(_constrain_targets(baseline, active))
        tables["rules"] = dict(_constrain_rules(tuner, baseline, active))
    return {
        table: {name: tuner.choose_trial(baseline, kept) for name, kept in rows.items() if kept}
        for table, rows in tables.items()
    }


def get_full_row_names(configured: FusionSetting) -> dict[str, str]:
    """Return the name of each table's row that removes and replaces nothing."""
    return {"cues": ALL_CUES, "targets": " + ".join(TARGETS), "rules": configured.config.rule}


def _constrain_cues(trials: Sequence[Trial]) -> Iterator[tuple[str, list[Trial]]]:
    weighted = [set(trial.setting.get_weights()) for trial in trials]
    cues = (
        [cue for cue in trials[0].setting.kinds if any(cue in w for w in weighted)]
        if trials
        else []
    )
    # The suffix distinguishes these rows from the grid's untuned reference settings.
    rows = {f"Only {cue}, tuned": {cue} for cue in cues}
    rows |= {f"Without {cue}, tuned": set(cues) - {cue} for cue in cues if len(cues) > 2}
    rows |= {ALL_CUES: set(cues)} if len(cues) > 1 else {}
    for name, enabled in rows.items():
        yield name, [trial for trial, own in zip(trials, weighted, strict=True) if own == enabled]


def _constrain_targets(
    baseline: Trial, trials: Sequence[Trial]
) -> Iterator[tuple[str, list[Trial]]]:
    # Each metric depends on one output, so a subset of targets needs no new evaluation.
    trials = [trial for trial in trials if trial.setting.config.cascade == "flag"]
    for targets in (part for count in (1, 2, 3) for part in combinations(TARGETS, count)):
        kept = [trial for trial in trials if set(targets) <= set(trial.setting.config.targets)]
        yield " + ".join(targets), [_restrict_trial(baseline, trial, targets) for trial in kept]


def _restrict_trial(baseline: Trial, trial: Trial, targets: tuple[Target, ...]) -> Trial:
    def merge_metrics(alone: Metrics, fused: Metrics) -> Metrics:
        return {k: (fused if get_term_spec(k).output in targets else alone)[k] for k in fused}

    return replace(
        trial,
        setting=trial.setting.replace_keys(targets=targets),
        tested=merge_metrics(baseline.tested, trial.tested),
        tuned=merge_metrics(baseline.tuned, trial.tuned),
        by_fold=list(map(merge_metrics, baseline.by_fold, trial.by_fold)),
    )


def _constrain_rules(
    tuner: Tuner, baseline: Trial, trials: Sequence[Trial]
) -> Iterator[tuple[str, list[Trial]]]:
    """Yield each rule's trials: the same starting settings with each of BINARY_WEIGHTS.

    Under cross-validation, a start chosen on some folds would leak into the others' results, so
    the start is the first trial: the configured setting.
    """
    starts: list[FusionSetting] = [trials[0].setting]
    if not tuner.fold_rows:
        starts.append(tuner.choose_trial(baseline, trials).setting)
    for rule in dict.fromkeys([*FUSION_RULES, *(trial.setting.config.rule for trial in trials)]):
        settings = [
            start.replace_keys(rule=rule, binary_weight=weight)
            for start in starts
            for weight in dict.fromkeys([start.config.binary_weight, *BINARY_WEIGHTS])
        ]
        # If there are too few rows to fit `logistic`, omit only its row.
        with suppress(InputError):
            yield rule, tuner.measure_settings(settings, f"Tuning {rule}")
