"""The tables and the config that an ablation writes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import orjson
from ruamel.yaml import YAML

from sgs.base.files import write_atomically, write_text
from sgs.evaluation.ablation.grid import export_setting
from sgs.evaluation.ablation.study import Study
from sgs.evaluation.metrics.specs import HEADINGS, METRIC_SPECS, STANDARD_METRICS
from sgs.evaluation.results.run_directory import RunDirectory
from sgs.fusion.setting import FusionSetting
from sgs.report.table_files import write_csv, write_paper_table, write_results
from sgs.report.tables import flatten_setting

VERSION = 1


def write_study(
    run: RunDirectory, study: Study, chosen_config: Mapping[str, Any], summary: Mapping[str, Any]
) -> None:
    """`summary` is that of the chosen setting, for the hashes and versions behind the figures."""
    notes = [*study.notes, *summary["notes"]]
    directory, row_count = run.path, summary["rows"]["in_metrics"]
    write_results(directory, study.results, row_count, notes)
    write_csv(directory / "sweep.csv", _build_sweep_rows(study))
    write_paper_table(
        run.get_path("table", ""), [study.results[0], study.headline], row_count, notes
    )
    for name, rows in study.tables.items():
        extra = (key for key in HEADINGS if name == "rules" or not METRIC_SPECS[key].needs_baseline)
        keys = list(dict.fromkeys([*STANDARD_METRICS, *extra]))
        write_paper_table(directory / f"{name}_table", rows, row_count, notes, keys)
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
    """`false_alarm_rate` is a metric too, so the rate that a setting asks for gets its full key."""
    return {
        f"fusion.{key}" if key == "false_alarm_rate" else key: value
        for key, value in flatten_setting(export_setting(setting)).items()
    }
