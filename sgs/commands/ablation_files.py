"""The tables and the config that an ablation writes."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from ruamel.yaml import YAML

from sgs.base.files import write_atomically, write_text
from sgs.evaluation.ablation.grid import export_setting
from sgs.evaluation.ablation.study import VERSUS_FULL, Study
from sgs.evaluation.metrics.specs import HEADINGS, METRIC_SPECS, STANDARD_METRICS
from sgs.evaluation.results.run_directory import RunDirectory
from sgs.evaluation.results.slices import PairedRows
from sgs.fusion.setting import FusionSetting
from sgs.report.table_files import write_csv, write_paper_table, write_results, write_slice_tables
from sgs.report.tables import flatten_setting

VERSION = 1
TITLES = {
    "cues": "Ablation of the cues; each row is the best setting with those cues.",
    "targets": "Ablation of the fused outputs; each row is the best setting for those outputs.",
    "rules": "Fusion rules, each with its own tuned weight.",
    "configured": "Ablation of the cues; the other keys keep their configured values.",
}


def write_study(
    run: RunDirectory,
    study: Study,
    paired: PairedRows,
    chosen_config: Mapping[str, Any],
    summary: Mapping[str, Any],
) -> None:
    """Write the tables, the configs and `ablation.json` of `study` into the directory `run`.

    `paired` has the baseline and the headline result. `summary` is the chosen setting's, and
    supplies the hashes and versions.
    """
    notes = [*study.notes, *summary["notes"]]
    directory, row_count = run.path, summary["rows"]["in_metrics"]
    write_results(directory, study.results, row_count, notes)
    write_csv(directory / "sweep.csv", _build_sweep_rows(study))
    _, headline = paired.systems
    results = [study.results[0], replace(study.headline, name=headline)]
    write_paper_table(run.get_path("table", ""), results, row_count, notes)
    slices = paired.compare_slices(chosen_config.get("slices", ()), np.ones(row_count, dtype=bool))
    write_slice_tables(run.get_path("table", ""), slices, row_count, notes)
    for name, rows in study.tables.items():
        extra = (key for key in HEADINGS if name == "rules" or not METRIC_SPECS[key].needs_baseline)
        keys = list(dict.fromkeys([*STANDARD_METRICS, *extra]))
        title = TITLES[name.removesuffix(VERSUS_FULL)]
        write_paper_table(directory / f"{name}_table", rows, row_count, notes, keys, title=title)
    _write_config(directory / "chosen.yaml", chosen_config, study.chosen)
    if logistic := study.table_settings.get("rules", {}).get("logistic"):
        _write_config(directory / "logistic.yaml", chosen_config, logistic)
    record = {
        "version": VERSION,
        "units": "percent",
        "ablation": study.config.model_dump(mode="json"),
        "chosen": export_setting(study.chosen),
        "chosen_by_fold": list(map(export_setting, study.fold_choices)),
        "table_settings": {
            table: {name: export_setting(setting) for name, setting in settings.items()}
            for table, settings in study.table_settings.items()
        },
        "results": study.results,
        "notes": notes,
        **{key: summary[key] for key in ("rows", "config", "hashes", "versions")},
    }
    text = orjson.dumps(record, default=str, option=orjson.OPT_INDENT_2).decode()
    write_text(directory / "ablation.json", text + "\n")


def _write_config(path: Path, config: Mapping[str, Any], setting: FusionSetting) -> None:
    """Write a config that makes `test` repeat `setting`, with its fitted rule beside it."""
    fusion = export_setting(setting)
    if setting.model is not None:
        setting.model.save(path.with_suffix(".json"))
        fusion["rule_file"] = str(path.with_suffix(".json"))
    with write_atomically(path) as partial:
        YAML().dump({**config, "fusion": fusion}, partial)


def _build_sweep_rows(study: Study) -> list[dict[str, Any]]:
    names, ranking = study.grid.names, study.ranking
    chosen, allowed = ranking.find_best(), ranking.allowed.tolist()
    return [
        {
            "name": names[index] if index < len(names) else "",
            **_build_setting_columns(setting),
            "chosen": index == chosen,
            "within_cap": allowed[index],
            "tune_objective": float(ranking.objective[index]),
            **study.tested[index],
            **{f"tune_{k}": v for k, v in (study.tuned[index] if study.tuned else {}).items()},
        }
        for index, setting in enumerate(study.grid.settings)
    ]


def _build_setting_columns(setting: FusionSetting) -> dict[str, Any]:
    """Return the keys of `setting`. `false_alarm_rate` gets a prefix, as it is also a metric."""
    return {
        f"fusion.{key}" if key == "false_alarm_rate" else key: value
        for key, value in flatten_setting(export_setting(setting)).items()
    }
