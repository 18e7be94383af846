"""Run one ablation: sweep the settings, choose one on the tuning rows, and compare the results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from sgs.base.errors import InputError
from sgs.evaluation.ablation.choice import Ranking
from sgs.evaluation.ablation.config import Ablation, get_term_spec
from sgs.evaluation.ablation.grid import CONFIGURED, Grid
from sgs.evaluation.ablation.sweep import Sweep
from sgs.evaluation.ablation.tables import choose_table_rows, get_full_row_names
from sgs.evaluation.ablation.tuning import Tuner
from sgs.evaluation.metrics.paired import Comparison, compare_systems
from sgs.evaluation.metrics.row_metrics import RowMetrics
from sgs.evaluation.metrics.values import Metrics
from sgs.fusion.setting import FusionSetting

CHOSEN, CROSS_VALIDATED, REFITTED = "Chosen", "Cross-validated", "Chosen, in sample"
VERSUS_FULL = "_vs_full"

type Systems = Mapping[str, RowMetrics]


@dataclass(frozen=True)
class Study:
    config: Ablation
    grid: Grid
    tested: Sequence[Metrics]  # Each of the grid's settings on the reported rows.
    tuned: Sequence[Metrics] | None  # The same on the tuning rows; None if cross-validated.
    ranking: Ranking  # On the tuning rows.
    results: Sequence[Comparison]  # The references, and last the chosen setting.
    chosen: FusionSetting
    fold_choices: Sequence[FusionSetting]
    # Each starts with the baseline or, if its name ends in VERSUS_FULL, with the full setting.
    tables: Mapping[str, Sequence[Comparison]]
    table_settings: Mapping[str, Mapping[str, FusionSetting]]
    notes: Sequence[str]
    headline_row_metrics: RowMetrics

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
        tuned_systems = {t: {name: row.row_metrics for name, row in rows[t].items()} for t in rows}
        full_systems = _list_full_comparisons(grid, systems, tuned_systems)
        results, tables = _compare_tables(systems, tuned_systems, full_systems, tuner)
        settings = {t: {name: row.setting for name, row in rows[t].items()} for t in rows}
        notes = [*_describe_method(config, grid, ranking, tune, len(choice.by_fold)), *grid.notes]
        if "rules" in rows and "logistic" not in rows["rules"]:
            notes.append("There are too few tuning rows to fit `logistic`, so its row is omitted.")
        if not tuner.tune.baseline.scene.any():
            notes.append(
                "The tuning rows have no scene mismatch, as in DGM4's own validation split, so "
                "they measure only the cost of SGS, and tend to choose the detector alone. Add "
                "a file that has some to `ablation.tune_file`: DGM4+, or one from `sgs "
                "swap_scenes`."
            )
        tested, tuned = [t.tested for t in trials], [t.tuned for t in trials] if tune else None
        chosen = choice.setting, choice.by_fold
        return cls(
            config,
            grid,
            tested,
            tuned,
            ranking,
            results,
            *chosen,
            tables,
            settings,
            notes,
            choice.row_metrics,
        )

    @property
    def headline(self) -> Comparison:
        """The result to quote: the chosen setting's, on rows that were not used to choose it."""
        return self.results[-2 if self.tuned is None else -1]


def _compare_tables(
    systems: Systems,
    tables: Mapping[str, Systems],
    full_tables: Mapping[str, Systems],
    tuner: Tuner,
) -> tuple[list[Comparison], dict[str, list[Comparison]]]:
    """Return the comparisons of `systems`, and those of each table, from one bootstrap.

    The baseline of `tables` is the first of `systems`; each of `full_tables` starts with its own.
    """
    all_tables, config = {**tables, **full_tables}, tuner.config.ablation
    # The prefix distinguishes rows with equal names.
    keys = {table: [f"{table}\n{name}" for name in rows] for table, rows in all_tables.items()}
    all_systems = dict(systems)
    for table, rows in all_tables.items():
        all_systems |= zip(keys[table], rows.values(), strict=True)
    baselines = {key: keys[table][0] for table in full_tables for key in keys[table]}
    compared = compare_systems(all_systems, tuner.groups, config.resamples, config.seed, baselines)
    by_key = {result.name: result for result in compared}
    return compared[: len(systems)], {
        table: [compared[0]] * (table in tables)
        + [replace(by_key[key], name=name) for key, name in zip(keys[table], rows, strict=True)]
        for table, rows in all_tables.items()
    }


def _list_full_comparisons(
    grid: Grid, systems: Systems, tuned_tables: Mapping[str, Systems]
) -> dict[str, Systems]:
    """Return each table's systems with its full setting first, and without the detector alone.

    The table `configured` has the grid's reference settings. A table is omitted if it has no full
    setting, or no other row.
    """
    configured = grid.settings[grid.names.index(CONFIGURED)]
    tables = dict(tuned_tables)
    if configured.get_weights():
        tables["configured"] = {name: systems[name] for name in grid.names[1:]}
    full_names = get_full_row_names(configured) | {"configured": CONFIGURED}
    return {
        name + VERSUS_FULL: {full_names[name]: table[full_names[name]], **table}
        for name, table in tables.items()
        if full_names[name] in table and len(table) > 1
    }


def _describe_method(
    config: Ablation, grid: Grid, ranking: Ranking, tune: Sweep | None, fold_count: int
) -> list[str]:
    terms = [n if get_term_spec(n).higher_is_better else f"100 − {n}" for n in ranking.terms]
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
            f"With no `ablation.tune_file`, the choice is cross-validated in {fold_count} folds by "
            f"id: '{CROSS_VALIDATED}' evaluates each fold with the setting chosen on the others, "
            f"and is the row to quote. '{REFITTED}' is chosen on all the rows, so its figures, "
            "which `test` repeats, are optimistic."
        )
    return notes
