"""One ablation: sweep, choose on rows of its own, and compare with the baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from sgs.base.errors import InputError
from sgs.evaluation.ablation.choice import Ranking
from sgs.evaluation.ablation.config import Ablation
from sgs.evaluation.ablation.grid import Grid
from sgs.evaluation.ablation.sweep import Sweep
from sgs.evaluation.ablation.tables import choose_table_rows
from sgs.evaluation.ablation.tuning import Tuner
from sgs.evaluation.metrics.paired import Comparison, compare_systems
from sgs.evaluation.metrics.specs import METRIC_SPECS
from sgs.evaluation.metrics.values import Metrics
from sgs.fusion.setting import FusionSetting

CHOSEN, CROSS_VALIDATED, REFITTED = "Chosen", "Cross-validated", "Chosen, in sample"


@dataclass(frozen=True)
class Study:
    config: Ablation
    grid: Grid
    tested: Sequence[Metrics]  # Each of the grid's rules on the reported rows.
    tuned: Sequence[Metrics] | None  # The same on the tuning rows; None if cross-validated.
    ranking: Ranking  # On the rows that chose.
    results: Sequence[Comparison]  # The references, and last the chosen setting.
    chosen: FusionSetting
    fold_choices: Sequence[FusionSetting]
    tables: Mapping[str, Sequence[Comparison]]  # Each starts with the baseline.
    table_settings: Mapping[str, Mapping[str, FusionSetting]]
    notes: Sequence[str]

    @classmethod
    def run(cls, grid: Grid, tuner: Tuner) -> Self:
        config, tune = tuner.config.ablation, None if tuner.fold_rows else tuner.tune
        baseline, *_ = trials = tuner.measure_settings(grid.settings, "Sweeping")
        ranking = Ranking.build([trial.tuned for trial in trials], config)
        if not ranking.terms:
            raise InputError(
                f"The rows to tune on define none of {', '.join(config.objective)}. Add labels for "
                "them, or change `ablation.objective`."
            )
        choice = tuner.choose_trial(baseline, trials)
        systems = dict(zip(grid.names, map(tuner.evaluate_setting, grid.settings), strict=False))
        systems[CHOSEN if tune else CROSS_VALIDATED] = choice.row_metrics
        if not tune:
            systems[REFITTED] = tuner.test.evaluate_setting(choice.setting)
        rows = choose_table_rows(tuner, baseline, trials)
        # One bootstrap serves every table. The prefix keeps equal row names apart.
        table_systems = {
            f"{t}\n{name}": row.row_metrics for t in rows for name, row in rows[t].items()
        }
        compared = compare_systems(
            systems | table_systems, tuner.groups, config.resamples, config.seed
        )
        by_name = {comparison.name: comparison for comparison in compared}
        results = compared[: len(systems)]
        tables = {
            table: [compared[0], *(replace(by_name[f"{table}\n{n}"], name=n) for n in rows[table])]
            for table in rows
        }
        settings = {t: {name: row.setting for name, row in rows[t].items()} for t in rows}
        notes = [*_describe_method(config, grid, ranking, tune, len(choice.by_fold)), *grid.notes]
        if "rules" in rows and "logistic" not in rows["rules"]:
            notes.append("There are too few tuning rows to fit `logistic`, so its row is omitted.")
        if not tuner.tune.baseline.scene.any():
            notes.append(
                "The tuning rows have no scene mismatch, as in DGM4's own validation split, so "
                "they show what SGS costs but not what it is for, and tend to switch it off. Add "
                "a file that has some to `ablation.tune_file`: DGM4+, or one from `sgs "
                "swap_scenes`."
            )
        tested, tuned = [t.tested for t in trials], [t.tuned for t in trials] if tune else None
        chosen = choice.setting, choice.by_fold
        return cls(config, grid, tested, tuned, ranking, results, *chosen, tables, settings, notes)

    @property
    def headline(self) -> Comparison:
        """The result to quote: the chosen setting's, on rows that had no part in choosing it."""
        return self.results[-2 if self.tuned is None else -1]


def _describe_method(
    config: Ablation, grid: Grid, ranking: Ranking, tune: Sweep | None, folds: int
) -> list[str]:
    terms = [n if METRIC_SPECS[n].higher_is_better else f"100 − {n}" for n in ranking.terms]
    objective = terms[0] if len(terms) == 1 else f"mean of {', '.join(terms)}"
    notes = [
        f"The chosen setting has the highest {objective} among the {ranking.allowed.sum():,} of "
        f"{len(grid.settings):,} settings with at most {ranking.cap:.2f}% false alarms on the "
        f"tuning rows ({grid.names[0]}: {ranking.false_alarms[0]:.2f}%)."
    ]
    if not ranking.allowed.any():
        notes = [
            f"No setting keeps false alarms within {ranking.cap:.2f}%, so the one with the fewest "
            f"is chosen (the detector has {ranking.false_alarms[0]:.2f}%). "
            "Raise `ablation.max_false_alarms`."
        ]
    if undefined := [name for name in config.objective if name not in ranking.terms]:
        notes.append(
            f"The tuning rows or the detector do not define {', '.join(undefined)}; the objective "
            "omits it."
        )
    if tune:
        notes.append(
            f"It was chosen on {len(tune.baseline.fake):,} rows of `ablation.tune_file`, which "
            "share no id or image with the reported ones."
        )
    else:
        notes.append(
            f"With no `ablation.tune_file`, the choice is cross-validated in {folds} folds by id: "
            f"'{CROSS_VALIDATED}' grades each fold with the setting chosen on the others, and is "
            f"the row to quote. '{REFITTED}' is chosen on all the rows, so its figures, which "
            "`test` repeats, are optimistic."
        )
    return notes
